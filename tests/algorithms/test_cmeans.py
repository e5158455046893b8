"""Each kind of c-means against another library, or its equations written out object by object."""

from itertools import product

import numpy as np
import pytest
import skfuzzy
from scipy.cluster.vq import kmeans2

from brainseg_bids.algorithms import cmeans, local_cmeans
from brainseg_bids.algorithms.bias import LegendreBasis
from brainseg_bids.algorithms.cmeans import Initialization
from brainseg_bids.algorithms.mico import solve_mico
from brainseg_bids.algorithms.rough_cmeans import RobustRoughFuzzy, RoughFuzzy

INITIAL_CENTROIDS = np.array([[0.2, 0.1], [0.6, 0.0], [1.1, 0.1]])
ITERATION_COUNT = 3


@pytest.fixture
def x():
    rng = np.random.default_rng(1)
    return (rng.choice([[0.3, 0.1], [0.7, -0.1], [1, 0]], 90) + rng.normal(0, 0.1, (90, 2))).T


@pytest.fixture
def limited_iterations(monkeypatch):
    for module in (cmeans, local_cmeans):
        monkeypatch.setattr(module, "_MAX_ITERATIONS", ITERATION_COUNT)


def compute_squared_distances(point, centroids):
    return np.array([np.sum((point - v) ** 2) for v in centroids])


def compute_memberships(d, m):
    return np.array([1 / sum((distance / other) ** (1 / (m - 1)) for other in d) for distance in d])


def compute_weighted_mean(weighted):
    return sum(w * point for w, point in weighted) / sum(w for w, _ in weighted)


def test_hard_cmeans_is_scipys_kmeans(x):
    expected, _ = kmeans2(x.T, INITIAL_CENTROIDS, iter=50, minit="matrix")
    assert cmeans.fit_hard_cmeans(x, Initialization(INITIAL_CENTROIDS)).centroids == pytest.approx(
        expected
    )


@pytest.mark.parametrize("m", [1.5, 2, 3])
def test_fuzzy_cmeans_is_scikit_fuzzys(x, m):
    centroids, u, *_ = skfuzzy.cmeans(x, 3, m, error=1e-9, maxiter=500, seed=0)
    order = centroids[:, 0].argsort()
    actual = cmeans.fit_fuzzy_cmeans(x, Initialization(INITIAL_CENTROIDS), m).centroids
    assert actual == pytest.approx(centroids[order], abs=1e-3)
    memberships = cmeans.compute_fuzzy_memberships(cmeans.compute_distances(x, actual), m)
    assert memberships == pytest.approx(u[order], abs=1e-2)


def test_an_object_on_a_centroid_belongs_to_it():
    u = cmeans.compute_fuzzy_memberships(
        cmeans.compute_distances(INITIAL_CENTROIDS.T.astype(np.float32), INITIAL_CENTROIDS), 1.1
    )
    assert u == pytest.approx(np.eye(3))


@pytest.mark.usefixtures("limited_iterations")
def test_rough_fuzzy_follows_its_equations(x):
    v, m, omega = INITIAL_CENTROIDS, 1.8, 0.9
    for _ in range(ITERATION_COUNT):
        mu = [compute_memberships(compute_squared_distances(point, v), m) for point in x.T]
        delta = np.mean([sorted(u)[-1] - sorted(u)[-2] for u in mu])
        lower, boundary = [[], [], []], [[], [], []]
        for point, u in zip(x.T, mu, strict=True):
            _, k, i = u.argsort()
            if u[i] - u[k] > delta:
                lower[i].append((1, point))
            else:
                boundary[i].append((u[i] ** m, point))
                boundary[k].append((u[k] ** m, point))
        v = [
            omega * compute_weighted_mean(lower[i])
            + (1 - omega) * compute_weighted_mean(boundary[i])
            for i in range(3)
        ]
    assert RoughFuzzy(m, omega).fit(
        x, Initialization(INITIAL_CENTROIDS)
    ).centroids == pytest.approx(np.array(v))


@pytest.mark.usefixtures("limited_iterations")
@pytest.mark.parametrize("update_eta", [False, True])
def test_robust_rough_fuzzy_follows_maji_and_roy(x, update_eta):
    v, m1, m2, omega = INITIAL_CENTROIDS, 1.8, 2.3, 0.9
    d = np.array([compute_squared_distances(point, v) for point in x.T])
    eta = np.array([d[d.argmin(axis=1) == i, i].mean() for i in range(3)])
    for _ in range(ITERATION_COUNT):
        d = np.array([compute_squared_distances(point, v) for point in x.T])
        nu = 1 / (1 + (d / eta) ** (1 / (m2 - 1)))
        margins = [sorted(row)[-1] - sorted(row)[-2] for row in nu]
        delta1 = np.mean(margins)
        delta2 = np.mean(
            [max(row) for row, margin in zip(nu, margins, strict=True) if margin <= delta1]
        )
        lower, boundary = [[], [], []], [[], [], []]
        for j, point in enumerate(x.T):
            _, k, i = nu[j].argsort()
            if margins[j] > delta1:
                lower[i].append((nu[j, i] ** m2, point))
            elif nu[j, i] > delta2:
                for n in (i, k):
                    boundary[n].append((compute_memberships(d[j], m1)[n] ** m1, point))
        v = [
            omega * compute_weighted_mean(lower[i])
            + (1 - omega) * compute_weighted_mean(boundary[i])
            for i in range(3)
        ]
        if update_eta:
            eta = (nu**m2 * d).sum(axis=0) / (nu**m2).sum(axis=0)
    model = RobustRoughFuzzy(m1, m2, omega, update_eta)
    assert model.fit(x, Initialization(INITIAL_CENTROIDS)).centroids == pytest.approx(np.array(v))
    if not update_eta:
        assert model.assign(d.T).is_uncertain.tolist() == [margin <= delta1 for margin in margins]


def test_the_ceiling_keeps_a_scarce_cluster_dark():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(0.2, 0.03, 5), rng.uniform(0.4, 0.8, 600), rng.normal(1, 0.03, 400)][None]
    first = np.array([[0.4], [0.7], [1.0]])
    assert cmeans.fit_hard_cmeans(x, Initialization(first)).centroids[0, 0] > 0.45
    bounded = cmeans.fit_hard_cmeans(x, Initialization(first, np.array([0.2])))
    assert bounded.centroids[0] == pytest.approx(0.2)


@pytest.mark.slow
@pytest.mark.usefixtures("limited_iterations")
@pytest.mark.parametrize("name", ["flicm", "lmklfcm"])
def test_local_cmeans_follow_their_equations(x, name):
    mask = np.arange(100).reshape(4, 5, 5) % 10 > 0
    positions, m, beta = np.argwhere(mask), 1.8, 0.05
    v = INITIAL_CENTROIDS
    u = [compute_memberships(compute_squared_distances(point, v), 2) for point in x.T]
    for _ in range(ITERATION_COUNT):
        d, new = [compute_squared_distances(point, v) for point in x.T], []
        for i, position in enumerate(positions):
            window = np.flatnonzero(np.abs(positions - position).max(axis=1) <= 1)
            if name == "flicm":
                g = sum(
                    (1 - u[j]) ** m * d[j] / (1 + np.linalg.norm(positions[j] - position))
                    for j in window
                    if j != i
                )
                new.append(compute_memberships(d[i] + g, m))
            else:
                unnormalized = np.mean([u[j] for j in window], axis=0) * np.exp(-d[i] / beta)
                new.append(unnormalized / unnormalized.sum())
        u, power = new, m if name == "flicm" else 1
        v = [
            compute_weighted_mean([(u[j][k] ** power, x[:, j]) for j in range(90)])
            for k in range(3)
        ]
    neighborhood = local_cmeans.Neighborhood(mask, thread_count=1)
    fit, actual = getattr(local_cmeans, f"fit_{name}")(
        x,
        np.ones(90, bool),
        Initialization(INITIAL_CENTROIDS),
        neighborhood,
        m if name == "flicm" else beta,
    )
    assert fit.centroids == pytest.approx(np.array(v), abs=1e-5)
    assert actual == pytest.approx(np.array(u).T, abs=1e-5)


def test_mico_recovers_a_known_field_and_levels():
    shape, levels = (12, 12, 12), np.array([0.3, 0.7, 1.0])
    a, b, c = np.array(list(product(np.linspace(-1, 1, 12), repeat=3))).T
    field = 1 + 0.15 * a - 0.1 * b * c
    image = field * np.random.default_rng(0).choice(levels, field.size)
    basis = LegendreBasis(shape, 2).evaluate_at(np.arange(field.size))
    fit, coefficients = solve_mico(image, np.array([[0.2], [0.6], [1.1]]), basis, 2)
    assert fit.centroids.ravel() == pytest.approx(levels, abs=1e-3)
    assert coefficients @ basis == pytest.approx(field, abs=1e-3)
    assert (np.diff(fit.objective) <= 1e-12).all()


def test_fractions_undo_a_linear_mix():
    fractions = np.array([[1, 0, 0], [0.7, 0.3, 0], [0.2, 0.8, 0], [0, 0.6, 0.4], [0, 0.1, 0.9]]).T
    centroids = np.array([[0.3], [0.7], [1.0]])
    actual = cmeans.compute_volume_fractions(
        centroids.T @ fractions, centroids, fractions.argmax(axis=0)
    )
    assert actual == pytest.approx(fractions, abs=1e-6)

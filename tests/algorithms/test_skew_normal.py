"""The default method's mathematics, against SciPy and against known answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

from brainseg_bids.algorithms import kl_fcm
from brainseg_bids.algorithms.bias import LegendreBasis, fit_mixture_field
from brainseg_bids.algorithms.skew_normal import SkewNormal
from brainseg_bids.algorithms.tissue_model import TissueModel
from brainseg_bids.algorithms.unmixing import unmix_fractions
from brainseg_bids.settings.fit import FitSettings

SHAPE = (30, 34, 28)
PAIR = SkewNormal(np.array([5.0, 9]), np.array([1.5, -1]), np.array([[0.5, 0.2], [0.2, 0.4]]))


def make_univariate(location, skew, variance):
    return SkewNormal(np.array([location]), np.array([skew]), np.array([[variance]]))


def draw_samples(density, n, rng):
    noise = rng.multivariate_normal(np.zeros(len(density.skew)), density.noise, n).T
    return np.outer(density.skew, np.abs(rng.normal(size=n))) + noise


@pytest.mark.parametrize("skew", [-3.0, 0.0, 0.7])
def test_distance_is_scipys_even_in_the_far_tails(skew):
    x = np.linspace(-40, 40, 81)
    expected = stats.skewnorm(skew / 0.5, 0, np.hypot(skew, 0.5)).logpdf(x)
    np.testing.assert_allclose(
        -make_univariate(0, skew, 0.25).compute_negative_log_density(x[None]), expected, rtol=1e-9
    )


def test_two_channels_match_the_integral_over_the_latent_variable():
    residual = np.array([[1.2], [-0.3]])

    def moment(power):
        def joint(t):
            noise = stats.multivariate_normal(PAIR.skew * t, PAIR.noise)
            return t**power * stats.halfnorm.pdf(t) * noise.pdf(residual[:, 0])

        return integrate.quad(joint, 0, 10)[0]

    assert np.exp(-PAIR.compute_negative_log_density(residual)) == pytest.approx([moment(0)])
    expected = [moment(1) / moment(0), moment(2) / moment(0)]
    assert np.ravel(PAIR.compute_latent_moments(residual)) == pytest.approx(expected)


def test_memberships_minimise_the_papers_energy():
    classes = [
        make_univariate(1, 0.3, 0.2),
        make_univariate(2, -0.2, 0.3),
        make_univariate(3, 0.1, 0.1),
    ]
    prior, x, settings = np.array([0.2, 0.7, 0.1]), 1.4, FitSettings(beta=5, varsigma=0.9)
    distances = np.array(
        [c.compute_negative_log_density(np.array([x - c.location]))[0] for c in classes]
    )
    weight = 5 / (1 + np.exp(-10 * (0.7 - 0.9)))
    best = optimize.minimize(
        lambda u: u @ distances + weight * u @ np.log(u / prior),
        prior,
        bounds=[(1e-12, 1)] * 3,
        constraints={"type": "eq", "fun": lambda u: u.sum() - 1},
        tol=1e-12,
    )
    ones = np.ones((1, 1))
    u, energy = kl_fcm.compute_memberships(x * ones, ones, prior[:, None], classes, settings)
    assert u[:, 0] == pytest.approx(best.x, abs=1e-4)
    assert energy[0] == pytest.approx(best.fun, abs=1e-6)


def test_the_joint_fit_recovers_densities_and_each_channels_field(monkeypatch):
    # A scan's fit stops once its labels are settled, long before the skews are
    monkeypatch.setattr(kl_fcm, "_TOLERANCE", 0)
    monkeypatch.setattr(kl_fcm, "_MAX_ITERATIONS", 60)
    rng = np.random.default_rng(0)
    basis = LegendreBasis(SHAPE, 4).evaluate_at(np.arange(np.prod(SHAPE)))
    assert len(basis) == 35
    coefficients = np.hstack([np.ones((2, 1)), rng.normal(0, 0.02, (2, 34))])
    fields = coefficients @ basis
    fields /= fields.mean(axis=1, keepdims=True)
    truth = [PAIR, SkewNormal(np.array([16.0, 18]), np.array([-2.0, 0.8]), 0.3 * np.eye(2))]
    labels = rng.integers(2, size=basis.shape[1])
    options = [fields * c.location[:, None] + draw_samples(c, len(labels), rng) for c in truth]
    x = np.choose(labels, options)
    known = np.eye(2)[labels].T
    start = np.array([fit_mixture_field(c, known, basis, np.ones(len(c)))[0] for c in x])
    start[:, 1] += 0.01

    fit = kl_fcm.fit_kl_fcm(x, 0.1 + 0.8 * known, known, basis, start, FitSettings(field="joint"))
    assert np.std(fit.field_coefficients @ basis / fields) < 0.004
    assert np.all(np.diff(fit.energies) < 1e-6)
    for actual, true in zip(fit.classes, truth, strict=True):
        np.testing.assert_allclose(actual.location, true.location, atol=0.1)
        np.testing.assert_allclose(actual.skew, true.skew, atol=0.15)
        np.testing.assert_allclose(actual.noise, true.noise, atol=0.08)


def test_a_lesion_does_not_bend_the_robust_field():
    rng = np.random.default_rng(1)
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n) for n in SHAPE), indexing="ij")
    field = (1 + 0.3 * np.exp(-((x - 0.5) ** 2 + y**2) / 2) - 0.1 * z).ravel()
    probabilities = rng.dirichlet([0.2] * 3, len(field)).T
    image = field * ([0.3, 0.7, 1.0] @ probabilities) + rng.normal(0, 0.02, len(field))
    image[((x + 0.3) ** 2 + y**2 + z**2 < 0.15).ravel()] *= 0.4
    basis = LegendreBasis(SHAPE, 4).evaluate_at(np.arange(len(field)))
    coefficients, means = fit_mixture_field(image, probabilities, basis, np.ones(len(field)))
    assert np.std(LegendreBasis(SHAPE, 4).compute_field(coefficients).ravel() / field) < 0.004
    assert means / means[2] == pytest.approx([0.3, 0.7, 1.0], abs=0.005)


@pytest.mark.parametrize("channels", [1, 2])
def test_unmixing_without_noise_finds_the_true_fractions(channels):
    pure = np.array([[0.3, 0.7, 1.0], [2.6, 1.4, 1.0]])[:channels]
    true = np.array([[0.0], [0.25], [0.75]] if channels == 1 else [[0.2], [0.3], [0.5]])
    guess = (true > 0) / np.count_nonzero(true)
    noise = 1e-12 * np.eye(channels)[..., None]
    np.testing.assert_allclose(
        unmix_fractions(pure @ true, guess, guess, pure, noise, 0.3), true, atol=1e-5
    )


@given(
    seed=st.integers(0, 1000),
    channels=st.integers(1, 3),
    noise=st.sampled_from([0, 0.03, 0.5]),
    scale=st.sampled_from([1e-3, 1, 1e5]),
    absent=st.sets(st.sampled_from([1, 2, 4, 5, 6])),
    settings=st.sampled_from(
        [FitSettings(), FitSettings(prior="flat"), FitSettings(beta=50, field="joint")]
    ),
)
def test_fractions_are_finite_and_sum_to_one(seed, channels, noise, scale, absent, settings):
    rng = np.random.default_rng(seed)
    prior = rng.dirichlet([0.05] * 8, 2000).T
    prior[list(absent)] = 0
    prior = (prior + 1e-9 * prior.any(axis=1, keepdims=True)) / (prior.sum(axis=0) + 1e-8)
    clean = rng.uniform(0.2, 1, (channels, 8)) @ prior
    x = scale * np.abs(clean + rng.normal(0, noise, clean.shape))
    x[0, :3] = 0, 0, 50 * scale
    basis = LegendreBasis(SHAPE, 2).evaluate_at(rng.integers(np.prod(SHAPE), size=2000))
    model = TissueModel.from_samples(x, prior, np.ones(2000), basis, settings)
    fractions = model.compute_fractions(
        np.float32(x), np.ones_like(x, np.float32), np.uint8(np.ceil(255 * prior))
    )
    assert fractions.min() >= 0
    np.testing.assert_allclose(fractions.sum(axis=0), 1, atol=1e-5)

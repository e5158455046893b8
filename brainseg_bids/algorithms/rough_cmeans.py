"""Rough-fuzzy c-means: each cluster has a lower approximation and a boundary region.

Arrays have the shapes given in ``cmeans``.
"""

from dataclasses import dataclass

import numpy as np

from brainseg_bids.algorithms.cmeans import (
    Assignment,
    Initialization,
    Partition,
    compute_distances,
    compute_fuzzy_memberships,
    compute_weighted_means,
    encode_one_hot,
    iterate_until_converged,
)

_MIN_SCALE = 1e-9


def _find_top_two(memberships: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each voxel's highest and second highest membership."""
    first, second = memberships[0], np.zeros_like(memberships[0])
    for row in memberships[1:]:
        first, second = np.maximum(first, row), np.maximum(second, np.minimum(first, row))
    return first, second


def _blend_centroids(
    x: np.ndarray, lower: np.ndarray, boundary: np.ndarray, omega: float, previous: np.ndarray
) -> np.ndarray:
    """Combine both regions' means (Eq. 24). If one region is empty, use the other's mean."""
    lower_means = compute_weighted_means(x, lower, compute_weighted_means(x, boundary, previous))
    return omega * lower_means + (1 - omega) * compute_weighted_means(x, boundary, lower_means)


@dataclass
class RoughFuzzy:
    """RFCM. The lower approximation holds the voxels with an above-average membership margin."""

    fuzzifier: float
    omega: float
    delta: float = 0.0

    def fit(self, x: np.ndarray, initialization: Initialization) -> Partition:
        """Fit the centroids to ``x`` (feature, voxel), and set ``delta``."""

        def step(centroids: np.ndarray) -> tuple[np.ndarray, float]:
            d = compute_distances(x, centroids)
            mu = compute_fuzzy_memberships(d, self.fuzzifier)
            first, second = _find_top_two(mu)
            self.delta = float(np.mean(first - second))
            in_lower = first - second > self.delta
            lower = (mu == first) & in_lower
            boundary = mu**self.fuzzifier * ((mu >= second) & ~in_lower)
            cost = self.omega * lower * d + (1 - self.omega) * boundary * d
            centroids = _blend_centroids(x, lower, boundary, self.omega, centroids)
            return centroids, cost.sum(axis=0).mean()

        return iterate_until_converged(step, initialization)

    def assign(self, d: np.ndarray) -> Assignment:
        """Assign voxels by their squared distances ``d`` (cluster, voxel)."""
        first, second = _find_top_two(compute_fuzzy_memberships(d, self.fuzzifier))
        return Assignment(d.argmin(axis=0), first - second <= self.delta)


@dataclass
class RobustRoughFuzzy:
    """rRFCM (Maji and Roy, Eq. 16 to 26): a possibilistic lower approximation, fuzzy boundary."""

    fuzzifier: float
    possibilistic_fuzzifier: float
    omega: float
    update_eta: bool
    eta: np.ndarray | float = 1.0
    delta: float = 0.0

    def _compute_possibilities(self, d: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return 1 / (1 + (d / self.eta) ** (1 / (self.possibilistic_fuzzifier - 1)))

    def _update_scales(self, d: np.ndarray, weights: np.ndarray) -> None:
        spread = (weights * d).sum(axis=1) / np.maximum(weights.sum(axis=1), _MIN_SCALE)
        self.eta = np.maximum(spread, _MIN_SCALE).astype(d.dtype)[:, None]

    def fit(self, x: np.ndarray, initialization: Initialization) -> Partition:
        """Fit the centroids to ``x`` (feature, voxel), and set ``delta`` and ``eta``."""

        def step(centroids: np.ndarray) -> tuple[np.ndarray, float]:
            d = compute_distances(x, centroids)
            nu = self._compute_possibilities(d)
            first, second = _find_top_two(nu)
            self.delta = float(np.mean(first - second))
            in_lower = first - second > self.delta
            in_boundary = ~in_lower & (first > first[~in_lower].mean())
            lower, typicality = (nu == first) & in_lower, nu**self.possibilistic_fuzzifier
            boundary = compute_fuzzy_memberships(d, self.fuzzifier) ** self.fuzzifier
            boundary *= (nu >= second) & in_boundary
            lower_cost = lower * (
                typicality * d + self.eta * (1 - nu) ** self.possibilistic_fuzzifier
            )
            cost = self.omega * lower_cost + (1 - self.omega) * boundary * d
            if self.update_eta:
                self._update_scales(d, typicality)
            centroids = _blend_centroids(x, lower * typicality, boundary, self.omega, centroids)
            return centroids, cost.sum(axis=0).mean()

        d = compute_distances(x, initialization.centroids)
        self._update_scales(d, encode_one_hot(d.argmin(axis=0), len(d)))
        return iterate_until_converged(step, initialization)

    def assign(self, d: np.ndarray) -> Assignment:
        """Assign voxels. One outside every lower approximation gets the nearest cluster."""
        nu = self._compute_possibilities(d)
        first, second = _find_top_two(nu)
        in_lower = first - second > self.delta
        return Assignment(np.where(in_lower, nu.argmax(axis=0), d.argmin(axis=0)), ~in_lower)

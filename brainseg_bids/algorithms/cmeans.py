"""Hard and fuzzy c-means, and the functions that all c-means variants use.

Feature vectors ``x`` have shape (feature, voxel), centroids (cluster, feature), and distances and
memberships (cluster, voxel). Distances are squared. ``x`` should be of the order of 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_MAX_ITERATIONS = 100
_TOLERANCE = 1e-4
_EPSILON = 1e-12
# Below one half, so that the largest fraction agrees with the label
_MAX_NEIGHBOR_FRACTION = 0.49
# Intensity quantiles of the first and last initial centroid
_INITIAL_QUANTILES = (0.05, 0.85)


class Initialization(NamedTuple):
    """Initial centroids in ascending intensity, and an upper bound for the darkest centroid."""

    centroids: np.ndarray
    ceiling: np.ndarray | None = None

    def clip_centroids(self, centroids: np.ndarray) -> np.ndarray:
        """Move the darkest centroid back to ``ceiling`` if it has passed it."""
        if self.ceiling is None:
            return centroids
        direction = centroids[-1] - self.ceiling
        projection = (centroids[0] - self.ceiling) @ direction
        excess = max(0, projection) / (direction @ direction + _EPSILON)
        return np.vstack([centroids[0] - excess * direction, centroids[1:]])


class Partition(NamedTuple):
    """Final centroids, and the objective's mean over the voxels at each iteration."""

    centroids: np.ndarray
    objective: list[float]


class Assignment(NamedTuple):
    """Each voxel's cluster index, and whether that assignment is uncertain."""

    labels: np.ndarray
    is_uncertain: np.ndarray


def compute_distances(x: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return squared Euclidean distances from ``x`` to ``centroids``, as (cluster, voxel)."""
    return np.stack([np.square(x - v[:, None]).sum(axis=0) for v in centroids.astype(x.dtype)])


def compute_fuzzy_memberships(d: np.ndarray, fuzzifier: float) -> np.ndarray:
    """Convert squared distances ``d`` (cluster, voxel) to memberships that sum to 1 per voxel."""
    d = d + _EPSILON
    similarity = (d.min(axis=0) / d) ** (1 / (fuzzifier - 1))
    return similarity / similarity.sum(axis=0)


def compute_weighted_means(x: np.ndarray, weights: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Return each cluster's weighted mean of ``x``, or its row of ``fallback`` if it is empty."""
    totals = weights.sum(axis=1, keepdims=True, dtype=float)
    return np.divide(weights @ x.T, totals, out=fallback.astype(float), where=totals > 0)


def encode_one_hot(labels: np.ndarray, cluster_count: int) -> np.ndarray:
    """Convert ``labels`` (voxel,) to a boolean array of shape (cluster, voxel)."""
    return labels == np.arange(cluster_count)[:, None]


def iterate_until_converged(
    step: Callable[[np.ndarray], tuple[np.ndarray, float]], initialization: Initialization
) -> Partition:
    """Repeat ``step``, which maps centroids to new centroids and the objective, to convergence."""
    centroids, objective = initialization.centroids, []
    for _ in range(_MAX_ITERATIONS):
        previous = centroids
        centroids, value = step(previous)
        centroids = initialization.clip_centroids(centroids)
        objective.append(float(value))
        if np.abs(centroids - previous).max() < _TOLERANCE:
            break
    return Partition(centroids, objective)


def initialize_centroids(x: np.ndarray, intensities: np.ndarray, cluster_count: int) -> np.ndarray:
    """Choose deterministic centroids at evenly spaced intensities.

    Parameters
    ----------
    x
        Feature vectors, shape (feature, voxel).
    intensities
        Shape (voxel,).
    cluster_count
        Number of clusters.

    Returns
    -------
    ndarray
        Shape (cluster, feature), in ascending intensity.
    """
    first, last = np.quantile(intensities, _INITIAL_QUANTILES)
    levels = np.linspace(first, last, cluster_count)
    nearest = np.abs(intensities - levels[:, None]).argmin(axis=0)
    return compute_weighted_means(
        x, encode_one_hot(nearest, cluster_count), np.zeros((cluster_count, len(x)))
    )


def fit_hard_cmeans(x: np.ndarray, initialization: Initialization) -> Partition:
    """Fit k-means with Lloyd's algorithm.

    Parameters
    ----------
    x
        Feature vectors, shape (feature, voxel).
    initialization
        The initial centroids.
    """

    def step(centroids: np.ndarray) -> tuple[np.ndarray, float]:
        d = compute_distances(x, centroids)
        nearest = d.min(axis=0)
        return compute_weighted_means(x, d == nearest, centroids), nearest.mean()

    return iterate_until_converged(step, initialization)


def fit_fuzzy_cmeans(x: np.ndarray, initialization: Initialization, fuzzifier: float) -> Partition:
    """Fit fuzzy c-means.

    Parameters
    ----------
    x
        Feature vectors, shape (feature, voxel).
    initialization
        The initial centroids.
    fuzzifier
        Exponent of the memberships, above 1.
    """

    def step(centroids: np.ndarray) -> tuple[np.ndarray, float]:
        d = compute_distances(x, centroids)
        weights = compute_fuzzy_memberships(d, fuzzifier) ** fuzzifier
        return compute_weighted_means(x, weights, centroids), (weights * d).sum(axis=0).mean()

    return iterate_until_converged(step, initialization)


def compute_volume_fractions(
    x: np.ndarray, centroids: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Model each voxel as a mixture of its cluster and the next darker or brighter one.

    Parameters
    ----------
    x
        Feature vectors, shape (feature, voxel).
    centroids
        Shape (cluster, feature), in ascending intensity.
    labels
        Cluster indices, shape (voxel,).

    Returns
    -------
    ndarray
        Fractions, shape (cluster, voxel). The labeled cluster has the largest.
    """
    centroids = centroids.astype(x.dtype)
    steps = np.diff(centroids, axis=0)
    # Position of each voxel on the segment between consecutive centroids, from 0 to 1
    projection = steps @ x - (steps * centroids[:-1]).sum(axis=1, keepdims=True)
    projection /= np.square(steps).sum(axis=1, keepdims=True) + _EPSILON
    is_member = encode_one_hot(labels, len(centroids))
    fractions = np.zeros(is_member.shape, x.dtype)
    fractions[1:] += projection.clip(0, 1) * is_member[:-1]
    fractions[:-1] += (1 - projection).clip(0, 1) * is_member[1:]
    neighbor_fraction = fractions.sum(axis=0)
    capped = np.minimum(neighbor_fraction, _MAX_NEIGHBOR_FRACTION)
    return fractions * (capped / (neighbor_fraction + _EPSILON)) + is_member * (1 - capped)

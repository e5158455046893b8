"""Fuzzy c-means with spatial regularization: LMKLFCM and FLICM.

Arrays have the shapes given in ``cmeans``, and hold every voxel of a mask in C order.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from brainseg_bids.algorithms.cmeans import (
    Initialization,
    Partition,
    compute_distances,
    compute_fuzzy_memberships,
    compute_weighted_means,
)
from brainseg_bids.compilation import compile_kernel
from brainseg_bids.parallel import map_in_threads, split_into_chunks

_MAX_ITERATIONS = 30
# Of the mean change in a membership
_TOLERANCE = 1e-3
_WINDOW = np.argwhere(np.ones((3, 3, 3))) - 1


@partial(compile_kernel, fastmath=True)
def _sum_windows(
    volume: np.ndarray,
    indices: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    for n in range(len(indices)):
        total = np.float32(0)
        for k in range(len(offsets)):
            total += weights[k] * volume[np.uint64(indices[n] + offsets[k])]
        out[n] = total


class Neighborhood:
    """The 3 × 3 × 3 windows around a mask's voxels. Voxels outside the mask contribute 0."""

    def __init__(self, mask: np.ndarray, thread_count: int) -> None:
        padded = np.pad(mask, 1)
        self._size, self._indices = padded.size, np.flatnonzero(padded)
        self._thread_count = thread_count
        self._offsets = _WINDOW @ [padded[0].size, padded.shape[2], 1]

    def fit_partition(
        self,
        x: np.ndarray,
        is_usable: np.ndarray,
        initialization: Initialization,
        window: np.ndarray,
        compute_terms: Callable[[np.ndarray, np.ndarray], np.ndarray],
        update: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]],
    ) -> tuple[Partition, np.ndarray]:
        """Update memberships and centroids in turn. Return the partition and the memberships.

        ``compute_terms(u, d)`` gives each voxel's term in its neighbors' sums, which ``window``
        weights. ``update(sums, d)`` gives each voxel's new memberships, its weights in the
        centroids, and its cost. Only voxels with ``is_usable`` affect the fit.
        """
        centroids, objective = initialization.centroids, []
        window = window.astype(np.float32)
        u = compute_fuzzy_memberships(compute_distances(x, centroids), 2)
        weights, terms = np.zeros_like(u), np.zeros((len(u), self._size), np.float32)

        def store_terms(chunk: slice) -> None:
            d = compute_distances(x[:, chunk], centroids)
            values = compute_terms(u[:, chunk], d) * is_usable[chunk]
            for volume, row in zip(terms, values, strict=True):
                volume[self._indices[chunk]] = row

        def update_memberships(chunk: slice) -> tuple[float, float]:
            sums = np.empty(u[:, chunk].shape, np.float32)
            for volume, row in zip(terms, sums, strict=True):
                _sum_windows(volume, self._indices[chunk], self._offsets, window, row)
            new, weight, cost = update(sums, compute_distances(x[:, chunk], centroids))
            change = (np.abs(new - u[:, chunk]) * is_usable[chunk]).sum() / len(new)
            u[:, chunk], weights[:, chunk] = new, weight * is_usable[chunk]
            return change, cost @ is_usable[chunk]

        chunks = split_into_chunks(len(is_usable))
        for _ in range(_MAX_ITERATIONS):
            map_in_threads(store_terms, chunks, self._thread_count)
            totals = np.sum(map_in_threads(update_memberships, chunks, self._thread_count), axis=0)
            change, cost = totals / is_usable.sum()
            objective.append(float(cost))
            centroids = initialization.clip_centroids(compute_weighted_means(x, weights, centroids))
            if change < _TOLERANCE:
                break
        return Partition(centroids, objective), u


def fit_lmklfcm(
    x: np.ndarray,
    is_usable: np.ndarray,
    initialization: Initialization,
    neighborhood: Neighborhood,
    beta: float,
) -> tuple[Partition, np.ndarray]:
    """Fit c-means with a KL term, weighted by ``beta``, to the local mean membership.

    See Zhu et al., Eq. 2 to 4. Only voxels with ``is_usable`` affect the fit. Returns the
    partition and the memberships.
    """

    def update(sums: np.ndarray, d: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        local = sums + 1e-12
        nearest = d.min(axis=0)
        # Clipping avoids slow subnormal floats, and does not change the result
        u = local / local.sum(axis=0) * np.exp(((nearest - d) / beta).clip(-40, 0))
        total = u.sum(axis=0)
        u /= total
        return u, u, nearest - beta * np.log(total)

    return neighborhood.fit_partition(
        x, is_usable, initialization, np.ones(len(_WINDOW)), lambda u, d: u, update
    )


def fit_flicm(
    x: np.ndarray,
    is_usable: np.ndarray,
    initialization: Initialization,
    neighborhood: Neighborhood,
    fuzzifier: float,
) -> tuple[Partition, np.ndarray]:
    """Fit FLICM, which adds to each distance those of the neighbors outside the cluster.

    Only voxels with ``is_usable`` affect the fit. Returns the partition and the memberships.
    """

    def update(sums: np.ndarray, d: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        u = compute_fuzzy_memberships(d + sums, fuzzifier)
        return u, u**fuzzifier, (u**fuzzifier * d + sums).sum(axis=0)

    distances = np.linalg.norm(_WINDOW, axis=1)
    window = (distances > 0) / (1 + distances)
    return neighborhood.fit_partition(
        x, is_usable, initialization, window, lambda u, d: (1 - u) ** fuzzifier * d, update
    )

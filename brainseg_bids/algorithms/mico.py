"""MICO (Li, Gore and Davatzikos): c-means and a smooth bias field, in one objective."""

import numpy as np

from brainseg_bids.algorithms.bias import FIELD_RANGE, solve_field
from brainseg_bids.algorithms.cmeans import (
    Initialization,
    Partition,
    compute_fuzzy_memberships,
    iterate_until_converged,
)


def solve_mico(
    x: np.ndarray, initial_centroids: np.ndarray, basis: np.ndarray, fuzzifier: float
) -> tuple[Partition, np.ndarray]:
    """Minimize Σ uᵠ·(x − B·c)² over memberships u, centroids c and the field B in turn.

    Parameters
    ----------
    x
        Intensities, shape (voxel,).
    initial_centroids
        Shape (cluster, 1).
    basis
        Shape (function, voxel). The first function is constant.
    fuzzifier
        The exponent q.

    Returns
    -------
    partition
        The centroids and the objective.
    coefficients
        Of B, shape (function,).
    """
    coefficients = np.eye(len(basis))[0]

    def step(centroids: np.ndarray) -> tuple[np.ndarray, float]:
        field = (coefficients @ basis).clip(*FIELD_RANGE)
        d = np.square(x - field * centroids)
        weights = compute_fuzzy_memberships(d, fuzzifier) ** fuzzifier
        class_means = weights @ (field * x) / (weights @ field**2)
        coefficients[:] = solve_field(basis, class_means**2 @ weights, x * (class_means @ weights))
        return class_means[:, None], (weights * d).sum(axis=0).mean()

    return iterate_until_converged(step, Initialization(initial_centroids)), coefficients

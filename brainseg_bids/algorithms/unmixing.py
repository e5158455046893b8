"""Volume fractions from the linear model x = Σ fraction × class mean + noise."""

import numpy as np


def unmix_fractions(
    x: np.ndarray,
    expected: np.ndarray,
    possible: np.ndarray,
    class_means: np.ndarray,
    noise: np.ndarray,
    prior_variance_scale: float,
) -> np.ndarray:
    """Update prior volume fractions with the intensities, by one Kalman step.

    Parameters
    ----------
    x
        Bias-corrected intensities, shape (channel, voxel).
    expected
        Prior mean of the fractions, shape (class, voxel).
    possible
        Probabilities, shape (class, voxel), whose multinomial covariance is the prior
        covariance. A voxel with a probability of 1 stays pure.
    class_means
        Shape (channel, class).
    noise
        Covariances, shape (channel, channel, voxel).
    prior_variance_scale
        Factor on the prior covariance.

    Returns
    -------
    ndarray
        Fractions that sum to 1, shape (class, voxel).
    """
    deviations = class_means[:, :, None] - (class_means @ possible)[:, None]
    cross_covariance = prior_variance_scale * possible * deviations
    covariance = np.einsum("akn,bkn->abn", cross_covariance, deviations) + noise
    innovation = _solve_systems(covariance, x - class_means @ expected)
    fractions = np.maximum(expected + np.einsum("akn,an->kn", cross_covariance, innovation), 0)
    return fractions / fractions.sum(axis=0)


def _solve_systems(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Solve a small positive definite system per voxel, in place, faster than LAPACK."""
    for row in range(len(vectors)):
        vectors[row] /= matrices[row, row]
        matrices[row] /= matrices[row, row].copy()
        for other in set(range(len(vectors))) - {row}:
            vectors[other] -= matrices[other, row] * vectors[row]
            matrices[other] -= matrices[other, row] * matrices[row]
    return vectors

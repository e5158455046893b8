"""Smooth multiplicative fields, as sums of Legendre polynomials."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import ndimage

from brainseg_bids.image.intensity import apply_cauchy_weights
from brainseg_bids.image.separable import apply_along_axes

# Wider than any coil's sensitivity range. Dividing by smaller values would amplify noise
FIELD_RANGE = (0.1, 10.0)


@dataclass(frozen=True)
class LegendreBasis:
    """Products of polynomials up to a total degree, on a box of voxels: 35 for degree 4."""

    shape: tuple[int, ...]
    degree: int

    @property
    def _terms(self) -> tuple[np.ndarray, ...]:
        return np.nonzero(np.indices((self.degree + 1,) * 3).sum(axis=0) <= self.degree)

    @property
    def _axes(self) -> list[np.ndarray]:
        return [legvander(np.linspace(-1, 1, n), self.degree) for n in self.shape]

    def evaluate_at(self, indices: np.ndarray) -> np.ndarray:
        """Evaluate the basis at flat voxel ``indices``, as (function, voxel)."""
        voxels = np.unravel_index(indices, self.shape)
        x, y, z = (
            axis.T[term].take(voxel, axis=1)
            for axis, term, voxel in zip(self._axes, self._terms, voxels, strict=True)
        )
        return x * y * z

    def compute_field(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the float32 field for ``coefficients``, clipped to ``FIELD_RANGE``."""
        coefficient_cube = np.zeros((self.degree + 1,) * 3, np.float32)
        coefficient_cube[self._terms] = coefficients
        field = apply_along_axes(coefficient_cube, [axis.astype(np.float32) for axis in self._axes])
        return field.clip(*FIELD_RANGE, out=field)


def solve_field(basis: np.ndarray, weights: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Minimize Σ weights·B² − 2·targets·B over the field B.

    Parameters
    ----------
    basis
        Shape (function, voxel).
    weights, targets
        Shape (voxel,).

    Returns
    -------
    ndarray
        Coefficients, shape (function,), scaled so that the mean of B is 1.
    """
    # NumPy computes only one triangle of a matrix times its own transpose
    scaled = basis * np.sqrt(weights)
    coefficients = np.linalg.lstsq(scaled @ scaled.T, basis @ targets, rcond=1e-10)[0]
    return coefficients / (coefficients @ basis.mean(axis=1))


def fit_mixture_field(
    x: np.ndarray,
    probabilities: np.ndarray,
    basis: np.ndarray,
    sample_weights: np.ndarray,
    iteration_count: int = 8,
) -> tuple[np.ndarray, np.ndarray]:
    """Fit x ≈ B · (means @ probabilities) by iteratively reweighted least squares.

    Parameters
    ----------
    x
        Intensities, shape (voxel,).
    probabilities
        Approximate class probabilities, shape (class, voxel).
    basis
        Basis of the field B, shape (function, voxel).
    sample_weights
        Shape (voxel,). Each iteration lowers the weights of outliers further.
    iteration_count
        Number of iterations.

    Returns
    -------
    coefficients
        Of B, shape (function,).
    means
        Class intensities, shape (class,).
    """
    field, weights = np.ones(len(x)), sample_weights
    for _ in range(iteration_count):
        design = probabilities * field
        normal_matrix, moments = (design * weights) @ design.T, design @ (weights * x)
        means = np.linalg.lstsq(normal_matrix, moments, rcond=1e-9)[0]
        predicted = means @ probabilities
        coefficients = solve_field(basis, weights * predicted**2, weights * predicted * x)
        field = (coefficients @ basis).clip(*FIELD_RANGE)
        residual = x / field - predicted
        scale = 3.5 * np.median(np.abs(residual)) + 1e-9
        weights = apply_cauchy_weights(sample_weights, residual, scale)
    return coefficients, means


def extrapolate_bias_field(field: np.ndarray, known_mask: np.ndarray) -> np.ndarray:
    """Replace ``field`` outside ``known_mask``, where a polynomial diverges.

    Each such voxel gets the smoothed value of the nearest known voxel. The arrays are 3D.
    """
    nearest = ndimage.distance_transform_edt(
        ~known_mask, return_distances=False, return_indices=True
    )
    smooth = ndimage.gaussian_filter(field[tuple(nearest)], 1.0, mode="nearest")
    return np.where(known_mask, field, smooth)

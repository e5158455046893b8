"""The small deformations from a subject's mean anatomy to each visit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from brainseg_bids.image.grids import Grid, resample_volume
from brainseg_bids.image.morphology import dilate_mask, scatter_voxels
from brainseg_bids.longitudinal.intensity import IntensityModel, compute_robust_weights
from brainseg_bids.longitudinal.interpolation import interpolate_points
from brainseg_bids.registration.fields import (
    HESSIAN_ELEMENTS,
    SineBasis,
    average_neighbors,
    compute_gradient,
    solve_field_update,
)
from brainseg_bids.registration.groupwise import smooth_for_spacing
from brainseg_bids.registration.volumes import Volume

# Gauss-Newton iterations, by voxel size as a multiple of the template's.
_ITERATIONS = {4: 3, 2: 2, 1: 3}
_SOLVER_ITERATIONS = 16
# The weight of the field's squared first derivatives, against the squared intensity difference in
# units of the brain's mean intensity.
_MEMBRANE_WEIGHT = 0.0003
# Coarse levels only capture large changes. There, residual bias would pass for displacement.
_COARSE_PENALTY_FACTOR = 80
# In larger voxels the cortex is all edge, and a refined bias field would absorb its thinning.
_MAX_BIAS_REFINEMENT_MM = 1.5
# Below this gradient, per mm, a residual is not attributed to the displacement of a boundary.
_MIN_BOUNDARY_GRADIENT = 0.02


class Deformation(NamedTuple):
    """The visits' differences from the mean anatomy, on the template grid.

    Attributes
    ----------
    template : ndarray of shape (x, y, z)
        The mean of the deformed visits, within the support of the comparison.
    displacements : list of ndarray of shape (3, x, y, z)
        In voxels, from each template point to its position in each aligned visit. They sum to 0.
    boundary_shifts : list of ndarray of shape (3, x, y, z)
        Further displacements, in voxels, that are finer than the smooth fields can represent.
    gains : list of ndarray of shape (x, y, z)
        The differential bias fields, by which the visits are divided.
    """

    template: np.ndarray
    displacements: list[np.ndarray]
    boundary_shifts: list[np.ndarray]
    gains: list[np.ndarray]


class _Comparison(NamedTuple):
    mean: np.ndarray
    gradient: np.ndarray
    residuals: np.ndarray
    weights: np.ndarray
    gains: np.ndarray


def estimate_deformation(
    images: Sequence[Volume],
    matrices: Sequence[np.ndarray],
    grid: Grid,
    region: np.ndarray,
    fractions: np.ndarray,
) -> Deformation:
    """Register all visits to their mean at once.

    Parameters
    ----------
    images : sequence of Volume
        Cubic spline coefficients of each visit, scaled to a mean of 1 in the brain.
    matrices : sequence of ndarray of shape (4, 4)
        From RAS points of `grid` to those of each visit.
    grid : Grid
        Isotropic, with a multiple of 8 voxels a side.
    region : ndarray of bool, of shape ``grid.shape``
        The voxels to compare.
    fractions : ndarray of shape (3, *grid.shape)
        The mean GM, WM and CSF fractions.
    """
    coefficients = [np.zeros((3, 1, 1, 1), np.float32) for _ in images]
    for factor, iteration_count in _ITERATIONS.items():
        spacing_mm = factor * float(grid.spacing[0])
        level = grid.rescale(spacing_mm)
        sources = [smooth_for_spacing(i, spacing_mm) if factor > 1 else i for i in images]
        level_region = resample_volume(region.astype(np.float32), grid, level) > 0.9
        level_fractions = resample_volume(fractions, grid, level)
        weight = _MEMBRANE_WEIGHT * (_COARSE_PENALTY_FACTOR if factor > 1 else 1)
        basis = SineBasis(level.shape, spacing_mm, 2 * spacing_mm)
        coefficients = [basis.pad_coefficients(c) for c in coefficients]
        order = 3 if factor == 1 else 1
        # The last level ends with a comparison, whose residuals give the boundary shifts.
        for index in range(iteration_count + (factor == 1)):
            displacements = [basis.evaluate_field(c) / np.float32(spacing_mm) for c in coefficients]
            warped = _warp_images(sources, matrices, level, level_region, displacements, order)
            if index == 0:
                # Coarse edges are collinear with intensity, and would make the iteration diverge.
                model = IntensityModel(
                    warped, level, level_region, level_fractions, use_edges=factor == 1
                )
            if index == 0 or spacing_mm > _MAX_BIAS_REFINEMENT_MM:
                gains = np.ones_like(warped)
            comparison = _compare_images(warped, gains, model, level)
            gains = comparison.gains
            if index < iteration_count:
                coefficients = _update_fields(comparison, coefficients, level, weight)
    shifts = _estimate_boundary_shifts(comparison, spacing_mm)
    return Deformation(comparison.mean, displacements, shifts, list(comparison.gains))


def _warp_images(
    images: Sequence[Volume],
    matrices: Sequence[np.ndarray],
    grid: Grid,
    region: np.ndarray,
    displacements: Sequence[np.ndarray],
    order: int,
) -> np.ndarray:
    """Interpolate each image once, in `region` and the margin that derivatives need."""
    indices = np.flatnonzero(dilate_mask(region, 2))
    points = np.array(np.unravel_index(indices, grid.shape), np.float32)
    warped = np.zeros((len(images), *grid.shape), np.float32)
    for output, image, matrix, field in zip(warped, images, matrices, displacements, strict=True):
        displaced = points + field.reshape(3, -1).take(indices, axis=1)
        output.ravel()[indices] = interpolate_points(image, matrix, grid, displaced, order)
    return warped


def _compare_images(
    images: np.ndarray, gains: np.ndarray, model: IntensityModel, grid: Grid
) -> _Comparison:
    """Return the differences from the mean that bias, contrast and blur do not explain."""
    differences, gains = model.compute_differences(images, gains)
    mean = images.mean(axis=0)
    weights = np.zeros_like(mean)
    weights.ravel()[model.indices] = compute_robust_weights(differences)
    gradient = compute_gradient(mean, grid.spacing[0]) * (weights > 0)
    residuals = scatter_voxels(-differences, model.indices, grid.shape)
    return _Comparison(mean, gradient, residuals, weights, gains)


def _average_blocks(volume: np.ndarray) -> np.ndarray:
    """Return the mean of each block of 2 x 2 x 2 voxels."""
    volume = volume[::2] + volume[1::2]
    volume = volume[:, ::2] + volume[:, 1::2]
    return (volume[..., ::2] + volume[..., 1::2]) / np.float32(8)


def _update_fields(
    comparison: _Comparison, coefficients: list[np.ndarray], grid: Grid, weight: float
) -> list[np.ndarray]:
    """Take a Gauss-Newton step for each visit, at half the resolution of the images."""
    spacing_mm = 2 * float(grid.spacing[0])
    weighted = comparison.gradient * comparison.weights
    hessian = np.stack(
        [_average_blocks(weighted[i] * comparison.gradient[j]) for i, j in HESSIAN_ELEMENTS]
    )
    # Damping by the residual limits each step to about one voxel.
    largest = np.square(comparison.residuals).max(axis=0)
    hessian[:3] += _average_blocks(largest) / np.float32(grid.spacing[0] ** 2)
    basis = SineBasis(hessian.shape[1:], spacing_mm, spacing_mm)
    penalty = weight * basis.squared_wavenumbers

    def solve_visit(index: int) -> np.ndarray:
        force = np.stack([_average_blocks(part * comparison.residuals[index]) for part in weighted])
        return solve_field_update(
            basis, coefficients[index], force, hessian, penalty, _SOLVER_ITERATIONS
        )

    if len(coefficients) == 2:
        # The second visit's problem is the negative of the first's.
        return [first := solve_visit(0), -first]
    updated = np.stack([solve_visit(index) for index in range(len(coefficients))])
    return list(updated - updated.mean(axis=0))


def _estimate_boundary_shifts(comparison: _Comparison, spacing_mm: float) -> list[np.ndarray]:
    """Convert the remaining intensity differences to displacements along the gradient.

    Their divergence, integrated over a tissue, is a boundary shift integral: each residual counts
    by the local slope of that tissue's fraction against intensity.
    """
    energy = average_neighbors(np.square(comparison.gradient).sum(axis=0))
    scale = comparison.weights / ((energy + _MIN_BOUNDARY_GRADIENT**2) * np.float32(spacing_mm))
    return [comparison.gradient * average_neighbors(r * scale) for r in comparison.residuals]

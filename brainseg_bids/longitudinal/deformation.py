"""The small deformations from a subject's mean anatomy to each visit."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from brainseg_bids.image.grids import Grid, resample_volume
from brainseg_bids.image.morphology import dilate_mask, gather_voxels, scatter_voxels
from brainseg_bids.longitudinal.intensity import IntensityModel, compute_robust_weights
from brainseg_bids.longitudinal.interpolation import interpolate_points
from brainseg_bids.parallel import map_in_threads
from brainseg_bids.registration.fields import (
    HESSIAN_ELEMENTS,
    SineBasis,
    average_neighbors,
    compute_field_determinant,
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

# Evaluates a displacement in voxels, so that only the visits in progress hold theirs in memory
type _LazyField = Callable[[], np.ndarray]


class Deformation(NamedTuple):
    """The visits' differences from the mean anatomy, on the template grid.

    Attributes
    ----------
    template : ndarray of shape (x, y, z)
        The mean of the deformed visits, within the support of the comparison.
    volume_ratios : list of ndarray of shape (x, y, z)
        Each visit's volume of each template voxel, over its volume in the template.
    gains : list of ndarray of shape (x, y, z)
        The differential bias fields, by which the visits are divided.
    """

    template: np.ndarray
    volume_ratios: list[np.ndarray]
    gains: list[np.ndarray]


class _Comparison(NamedTuple):
    mean: np.ndarray
    gradient: np.ndarray
    weights: np.ndarray
    # Of shape (visit, len(indices)), which takes a third of the memory of whole volumes
    residuals: np.ndarray
    indices: np.ndarray

    def unmask(self, values: np.ndarray) -> np.ndarray:
        return scatter_voxels(values[None], self.indices, self.mean.shape)[0]


def estimate_deformation(
    images: Sequence[Volume],
    matrices: Sequence[np.ndarray],
    grid: Grid,
    region: np.ndarray,
    fractions: np.ndarray,
    thread_count: int = 1,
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
    thread_count : int
    """
    coefficients = [np.zeros((3, 1, 1, 1), np.float32) for _ in images]
    for factor, iteration_count in _ITERATIONS.items():
        spacing_mm = factor * float(grid.spacing[0])
        level = grid.rescale(spacing_mm)
        smooth = partial(smooth_for_spacing, spacing_mm=spacing_mm)
        sources = map_in_threads(smooth, images, thread_count) if factor > 1 else images
        level_region = resample_volume(region.astype(np.float32), grid, level) > 0.9
        level_fractions = resample_volume(fractions, grid, level)
        weight = _MEMBRANE_WEIGHT * (_COARSE_PENALTY_FACTOR if factor > 1 else 1)
        basis = SineBasis(level.shape, spacing_mm, 2 * spacing_mm)
        coefficients = [basis.pad_coefficients(c) for c in coefficients]
        # The last level ends with a comparison, whose residuals give the boundary shifts.
        for index in range(iteration_count + (factor == 1)):
            fields = [
                partial(basis.evaluate_field, c / np.float32(spacing_mm)) for c in coefficients
            ]
            order = 3 if factor == 1 else 1
            mean, values = _warp_images(
                sources, matrices, level, level_region, fields, order, thread_count
            )
            if index == 0:
                # Coarse edges are collinear with intensity, and would make the iteration diverge.
                model = IntensityModel(
                    mean,
                    level,
                    level_region,
                    level_fractions,
                    use_edges=factor == 1,
                    thread_count=thread_count,
                )
            if index == 0 or spacing_mm > _MAX_BIAS_REFINEMENT_MM:
                gains = [np.ones_like(mean) for _ in images]
            comparison = _compare_images(mean, values, gains, model, level)
            if index < iteration_count:
                coefficients = _update_fields(comparison, coefficients, level, weight, thread_count)
    return Deformation(
        mean, _compute_volume_ratios(comparison, fields, spacing_mm, thread_count), gains
    )


def _warp_images(
    images: Sequence[Volume],
    matrices: Sequence[np.ndarray],
    grid: Grid,
    region: np.ndarray,
    fields: Sequence[_LazyField],
    order: int,
    thread_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate each image once. Return their mean, and their (visit, voxel) values in `region`.

    The mean includes the margin that derivatives need.
    """
    indices = np.flatnonzero(dilate_mask(region, 2))
    points = np.array(np.unravel_index(indices, grid.shape), np.float32)
    values = np.empty((len(images), len(indices)), np.float32)

    def warp_visit(index: int) -> None:
        displaced = gather_voxels(fields[index](), indices)
        displaced += points
        values[index] = interpolate_points(images[index], matrices[index], grid, displaced, order)

    map_in_threads(warp_visit, range(len(images)), thread_count)
    (mean,) = scatter_voxels(values.mean(axis=0, keepdims=True), indices, grid.shape)
    return mean, values.compress(region.take(indices), axis=1)


def _compare_images(
    mean: np.ndarray, values: np.ndarray, gains: list[np.ndarray], model: IntensityModel, grid: Grid
) -> _Comparison:
    """Return the differences from the mean that bias, contrast and blur do not explain."""
    differences = model.compute_differences(mean, values, gains)
    weights = np.zeros_like(mean)
    weights.ravel()[model.indices] = compute_robust_weights(differences)
    gradient = compute_gradient(mean, grid.spacing[0]) * (weights > 0)
    return _Comparison(mean, gradient, weights, -differences, model.indices)


def _average_blocks(volume: np.ndarray) -> np.ndarray:
    """Return the mean of each block of 2 x 2 x 2 voxels."""
    volume = volume[::2] + volume[1::2]
    volume = volume[:, ::2] + volume[:, 1::2]
    return (volume[..., ::2] + volume[..., 1::2]) / np.float32(8)


def _update_fields(
    comparison: _Comparison,
    coefficients: list[np.ndarray],
    grid: Grid,
    weight: float,
    thread_count: int,
) -> list[np.ndarray]:
    """Take a Gauss-Newton step for each visit, at half the resolution of the images."""
    spacing_mm = 2 * float(grid.spacing[0])
    weighted = comparison.gradient * comparison.weights

    def average_product(element: tuple[int, int]) -> np.ndarray:
        return _average_blocks(weighted[element[0]] * comparison.gradient[element[1]])

    hessian = np.stack(map_in_threads(average_product, HESSIAN_ELEMENTS, thread_count))
    # Damping by the residual limits each step to about one voxel.
    largest = comparison.unmask(np.square(comparison.residuals).max(axis=0))
    hessian[:3] += _average_blocks(largest) / np.float32(grid.spacing[0] ** 2)
    basis = SineBasis(hessian.shape[1:], spacing_mm, spacing_mm)
    penalty = weight * basis.squared_wavenumbers

    def solve_visit(index: int, thread_count: int = 1) -> np.ndarray:
        residual = comparison.unmask(comparison.residuals[index])
        force = np.stack([_average_blocks(part * residual) for part in weighted])
        return solve_field_update(
            basis, coefficients[index], force, hessian, penalty, _SOLVER_ITERATIONS, thread_count
        )

    if len(coefficients) == 2:
        # The second visit's problem is the negative of the first's.
        return [first := solve_visit(0, thread_count), -first]
    updated = np.stack(map_in_threads(solve_visit, range(len(coefficients)), thread_count))
    updated -= updated.mean(axis=0)
    return list(updated)


def _compute_volume_ratios(
    comparison: _Comparison, fields: Sequence[_LazyField], spacing_mm: float, thread_count: int
) -> list[np.ndarray]:
    """Return each displacement's Jacobian determinant plus the divergence of its boundary shift.

    The shift is the remaining intensity difference, as a displacement along the gradient. Its
    divergence, integrated over a tissue, is a boundary shift integral: each residual counts by the
    local slope of that tissue's fraction against intensity.
    """
    energy = average_neighbors(np.square(comparison.gradient).sum(axis=0))
    scale = comparison.weights / ((energy + _MIN_BOUNDARY_GRADIENT**2) * np.float32(spacing_mm))

    def compute_ratio(index: int) -> np.ndarray:
        ratio = compute_field_determinant(fields[index](), np.eye(3))
        factor = average_neighbors(comparison.unmask(comparison.residuals[index]) * scale)
        for axis, part in enumerate(comparison.gradient):
            ratio += np.gradient(part * factor, axis=axis)
        return ratio

    return map_in_threads(compute_ratio, range(len(fields)), thread_count)

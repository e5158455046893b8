"""Diffeomorphic registration of a brain's tissue fractions to a template.

The template's intensity is modeled as a linear combination of the scan's channels. An affine
transform, then a stationary velocity field, minimize the squared error of that model.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import nibabel as nb
import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from brainseg_bids.image.grids import Grid, resample_volume
from brainseg_bids.image.morphology import find_bounding_box
from brainseg_bids.parallel import map_in_threads
from brainseg_bids.registration.fields import (
    HESSIAN_ELEMENTS,
    SineBasis,
    compute_gradient,
    integrate_velocity_field,
    solve_field_update,
)
from brainseg_bids.registration.groupwise import compute_coordinates, solve_affine_steps
from brainseg_bids.registration.itk import TO_LPS, make_reference_image
from brainseg_bids.registration.sampling import interpolate_volume
from brainseg_bids.registration.volumes import Volume

# Gauss-Newton iterations, by voxel size in mm.
_AFFINE_ITERATIONS = {12: 15, 6: 10}
_WARP_ITERATIONS = {6: 8, 4: 8, 3: 4, 2: 2}
_SOLVER_ITERATIONS = 8
# The weights of the squared first and second derivatives of the velocity field, against the
# squared intensity error in units of the template's white matter.
_MEMBRANE_WEIGHT = 0.012
_BENDING_WEIGHT_MM2 = 0.02
# The penalty is multiplied by each factor in turn, until the warp does not fold.
_PENALTY_FACTORS = (1, 3, 10)
# Half of the velocity field's shortest wavelength.
_MIN_RESOLUTION_MM = 3
_MARGIN_MM = 14
# Every level's voxel size divides this, so that all levels share one box.
_BOX_MULTIPLE_MM = 12
_SMOOTHING_VOXELS = 0.5
_CSF_PERCENTILE, _WM_PERCENTILE = 2, 95
# Displacements are multiples of this, so that their file compresses.
_PRECISION_MM = 1 / 256


class Registration(NamedTuple):
    """A transform and its inverse, in LPS coordinates.

    As in ANTs, `forward` maps template points to the scan, and so resamples the scan on the
    template.
    """

    forward: sitk.CompositeTransform
    reverse: sitk.CompositeTransform


class _Level(NamedTuple):
    """The images at one voxel size. `channels` and `weights` are on `scan_grid`."""

    spacing_mm: int
    target: Volume
    channels: np.ndarray
    weights: np.ndarray
    scan_grid: Grid

    def predict_target(
        self, affine: np.ndarray, displacement: np.ndarray | float = 0.0, thread_count: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the least-squares model of `target` from the warped channels, and its weights."""
        points = np.indices(self.target.grid.shape, np.float32) + displacement
        coordinates = compute_coordinates(self.scan_grid, affine, self.target.grid, points)
        interpolate = partial(interpolate_volume, thread_count=thread_count)
        weights = interpolate(self.weights, coordinates)
        warped = interpolate(self.channels, coordinates.reshape(3, -1))
        weighted = (warped * weights.ravel()).astype(float)
        gains = np.linalg.lstsq(weighted @ warped.T, weighted @ self.target.voxels.ravel())[0]
        return (gains.astype(np.float32) @ warped).reshape(weights.shape), weights


def generate_registrations(
    channels: Volume, weights: Volume, template: Volume, thread_count: int
) -> Iterator[Registration]:
    """Yield increasingly smooth registrations, so that the caller can take the first without folds.

    Parameters
    ----------
    channels : Volume of shape (channel, x, y, z)
        The GM and WM fractions, then any further predictors of the template's intensity. All are 0
        outside the brain.
    weights : Volume
        1 for the scan's voxels that are compared, and 0 for those in a lesion. Its grid is the
        scan's field of view, beyond which nothing is compared.
    template : Volume
        A T1-weighted image that is 0 outside the brain.
    thread_count : int
        Does not change the result.
    """
    levels = _build_levels(channels, weights, template, thread_count)
    affine = _match_moments(levels[max(_AFFINE_ITERATIONS)])
    for spacing_mm, iteration_count in _AFFINE_ITERATIONS.items():
        for _ in range(iteration_count):
            affine = _update_affine(levels[spacing_mm], affine)
    matrix = TO_LPS @ affine @ TO_LPS
    linear = sitk.AffineTransform(matrix[:3, :3].ravel().tolist(), matrix[:3, 3].tolist())
    warp_levels = [levels[spacing_mm] for spacing_mm in _WARP_ITERATIONS if spacing_mm in levels]

    def build_warp(velocity: np.ndarray) -> sitk.Transform:
        displacement = integrate_velocity_field(velocity)
        return _convert_field(displacement, warp_levels[-1].target.grid, template.grid)

    for factor in _PENALTY_FACTORS:
        velocity = _estimate_velocity(warp_levels, affine, factor, thread_count)
        warp, inverse = map_in_threads(build_warp, (velocity, -velocity), thread_count)
        yield Registration(
            sitk.CompositeTransform([linear, warp]),
            sitk.CompositeTransform([inverse, linear.GetInverse()]),
        )


def _build_levels(
    channels: Volume, weights: Volume, template: Volume, thread_count: int
) -> dict[int, _Level]:
    template = template.downsample(1)
    box = template.grid.crop(*find_bounding_box(template.voxels > 0)).rescale(1.0)
    padding = 2 * _MARGIN_MM + -(np.array(box.shape) + 2 * _MARGIN_MM) % _BOX_MULTIPLE_MM
    box = box.crop(-(padding // 2), box.shape + padding - padding // 2)
    # CSF becomes 0, like the background, so that the extent of either brain mask has no effect.
    csf, wm = np.percentile(template.voxels[template.voxels > 0], [_CSF_PERCENTILE, _WM_PERCENTILE])
    intensity = ((template.voxels - csf).clip(0) / (wm - csf)).astype(np.float32)
    finest_mm = min(round(template.grid.spacing.min()), 4)

    def build_level(spacing_mm: int) -> _Level:
        grid = box.rescale(spacing_mm)
        target = _smooth_volume(resample_volume(intensity, template.grid, grid))
        # Oversampling makes the interpolation nearly independent of the scan's pose.
        voxels, scan_grid = channels.downsample(spacing_mm / 2)
        sigma = spacing_mm * _SMOOTHING_VOXELS / scan_grid.spacing
        scan_grid = scan_grid.crop(np.full(3, -2), np.add(scan_grid.shape, 2))
        # Normalized convolution keeps a lesion's zeros out of the adjacent tissue.
        coverage = _smooth_volume(resample_volume(*weights, scan_grid), sigma)
        smoothed = np.stack([_smooth_volume(np.pad(v, 2), sigma) for v in voxels])
        smoothed /= np.maximum(coverage, 0.01)
        return _Level(spacing_mm, Volume(target, grid), smoothed, coverage**2, scan_grid)

    # The finest level takes longest, and so starts first.
    spacings = sorted(mm for mm in _AFFINE_ITERATIONS | _WARP_ITERATIONS if mm >= finest_mm)
    return dict(zip(spacings, map_in_threads(build_level, spacings, thread_count), strict=True))


def _smooth_volume(voxels: np.ndarray, sigma: np.ndarray | float = _SMOOTHING_VOXELS) -> np.ndarray:
    return ndimage.gaussian_filter(voxels, sigma, output=np.float32, mode="nearest", truncate=3)


def _match_moments(level: _Level) -> np.ndarray:
    """Return the similarity transform that matches the centers and radii of the two brains."""
    centers, radii = [], []
    for voxels, grid in (level.target, (level.channels[:2].sum(axis=0), level.scan_grid)):
        points = nb.affines.apply_affine(grid.affine, np.argwhere(voxels > 0))
        masses = voxels[voxels > 0]
        centers.append(np.average(points, axis=0, weights=masses))
        radii.append(np.sqrt(np.trace(np.cov(points.T, aweights=masses))))
    scale = radii[1] / radii[0]
    return nb.affines.from_matvec(scale * np.eye(3), centers[1] - scale * centers[0])


def _update_affine(level: _Level, affine: np.ndarray) -> np.ndarray:
    prediction, weights = level.predict_target(affine)
    target, grid = level.target
    mean, region = (prediction + target) / 2, weights > 0
    residuals = (target - prediction)[None, region]
    (step,) = solve_affine_steps(mean, region, residuals, weights[region], "affine")
    return affine @ grid.affine @ (np.eye(4) + step) @ np.linalg.inv(grid.affine)


def _estimate_velocity(
    levels: list[_Level], affine: np.ndarray, factor: float, thread_count: int
) -> np.ndarray:
    """Return the velocity field on the last level's grid, in its voxels."""
    coefficients = np.zeros((3, 1, 1, 1), np.float32)
    for level in levels:
        spacing_mm, (target, grid) = level.spacing_mm, level.target
        basis = SineBasis(grid.shape, spacing_mm, max(spacing_mm, _MIN_RESOLUTION_MM))
        wavenumbers = basis.squared_wavenumbers
        penalty = factor * wavenumbers * (_MEMBRANE_WEIGHT + _BENDING_WEIGHT_MM2 * wavenumbers)
        coefficients = basis.pad_coefficients(coefficients)
        for _ in range(_WARP_ITERATIONS[spacing_mm]):
            velocity = basis.evaluate_field(coefficients) / spacing_mm
            displacement = integrate_velocity_field(velocity, thread_count)
            prediction, weights = level.predict_target(affine, displacement, thread_count)
            gradient = compute_gradient((prediction + target) / 2, spacing_mm)
            weighted = gradient * weights
            hessian = np.stack([weighted[i] * gradient[j] for i, j in HESSIAN_ELEMENTS])
            # Damping by the residual limits each step to about one voxel.
            hessian[:3] += weights * np.square((target - prediction) / spacing_mm)
            hessian = resample_volume(hessian, grid, grid.rescale(basis.resolution_mm))
            force = weighted * (target - prediction)
            coefficients = solve_field_update(
                basis, coefficients, force, hessian, penalty, _SOLVER_ITERATIONS, thread_count
            )
    return basis.evaluate_field(coefficients) / spacing_mm


def _convert_field(displacement: np.ndarray, grid: Grid, template_grid: Grid) -> sitk.Transform:
    """Convert a displacement in voxels of `grid` to an ITK transform that covers the template."""
    # nitransforms fails on a field that does not cover the whole template grid.
    corners = np.array([[-0.5] * 3, np.array(template_grid.shape) - 0.5])
    ends = nb.affines.apply_affine(np.linalg.solve(grid.affine, template_grid.affine), corners)
    before = np.ceil(-ends.min(axis=0)).clip(0).astype(int)
    after = np.ceil(ends.max(axis=0) + 1 - grid.shape).clip(0).astype(int)
    vectors = np.tensordot((TO_LPS @ grid.affine)[:3, :3], displacement, 1)
    vectors = np.rint(vectors / _PRECISION_MM) * _PRECISION_MM
    padded = np.pad(vectors, [(0, 0), *zip(before, after, strict=True)])
    field = sitk.GetImageFromArray(np.ascontiguousarray(padded.T), isVector=True)
    field.CopyInformation(make_reference_image(grid.crop(-before, grid.shape + after)))
    return sitk.DisplacementFieldTransform(field)

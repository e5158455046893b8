"""Rigid registration of two images of one head, by mutual information."""

from typing import NamedTuple

import nibabel as nb
import numpy as np

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid
from brainseg_bids.image.morphology import dilate_mask, find_bounding_box

# itk.py reports a missing registration extra, so SimpleITK is imported through it.
from brainseg_bids.registration.itk import get_itk_data, make_reference_image, sitk, to_itk_image
from brainseg_bids.registration.volumes import Volume

_LEVELS_MM = (6.0, 3.0, 1.5)
_SAMPLE_COUNT = 25_000
_BIN_COUNT = 32
_MAX_ITERATIONS = 100
# A rotation of one radian displaces the cortex by about this distance.
_BRAIN_RADIUS_MM = 60.0
_SHIFT_VOXELS = 2
# Smaller displacements are below the registration's accuracy, and interpolation would only blur.
_MIN_DISPLACEMENT_MM = 0.15
# Finer images are averaged before interpolation, to prevent aliasing.
_MIN_SOURCE_SPACING_MM = 0.75


class RigidTransform(NamedTuple):
    """A rotation and translation that maps fixed-image points to moving-image points.

    Attributes
    ----------
    matrix : ndarray of shape (4, 4)
        Acts on RAS world coordinates, in mm.
    """

    matrix: np.ndarray

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Map points of shape (..., 3), in mm."""
        return nb.affines.apply_affine(self.matrix, points)


class Alignment(NamedTuple):
    """The result of `register_rigid`.

    Attributes
    ----------
    voxels : ndarray
        The moving image on the fixed grid. NaN where the moving image has no data.
    mean_displacement_mm : float
        The mean over the brain mask.
    mutual_information_ratio : float
        The mutual information, divided by its value after a shift of two voxels along each axis.
    transform : RigidTransform
        The transform with which `voxels` was resampled.
    """

    voxels: np.ndarray
    mean_displacement_mm: float
    mutual_information_ratio: float
    transform: RigidTransform


def register_rigid(
    moving: np.ndarray, moving_grid: Grid, fixed: np.ndarray, grid: Grid, brain: np.ndarray
) -> Alignment:
    """Register an image to another of the same head, of any contrast, and resample it.

    Parameters
    ----------
    moving, moving_grid
        The non-negative image to move, and its grid.
    fixed, grid
        The target image, and its grid.
    brain : ndarray of bool, on `grid`
        The voxels to compare.

    Raises
    ------
    InputError
        If the registered image does not overlap `brain`.
    """
    source = Volume(moving, moving_grid)
    transform = _search_transform(source, Volume(fixed, grid), brain)
    points = _sample_mask_points(brain, grid)[::50]
    distances = np.linalg.norm(_convert_transform(transform).map_points(points) - points, axis=1)
    if (displacement_mm := float(distances.mean())) < _MIN_DISPLACEMENT_MM:
        transform.SetIdentity()
    voxels = _resample_measured_voxels(source, transform, grid)
    aligned, shifted = (
        _compute_mutual_information(fixed[brain][::7], np.roll(voxels, s, (0, 1, 2))[brain][::7])
        for s in (0, _SHIFT_VOXELS)
    )
    ratio = aligned / max(shifted, 1e-3)
    return Alignment(voxels, displacement_mm, ratio, _convert_transform(transform))


def _sample_mask_points(mask: np.ndarray, grid: Grid) -> np.ndarray:
    return nb.affines.apply_affine(grid.affine, np.argwhere(mask[::4, ::4, ::4]) * 4)


def _convert_transform(transform: sitk.Euler3DTransform) -> RigidTransform:
    rotation = np.reshape(transform.GetMatrix(), (3, 3))
    return RigidTransform(nb.affines.from_matvec(rotation, transform.TransformPoint((0, 0, 0))))


def _search_transform(moving: Volume, fixed: Volume, mask: np.ndarray) -> sitk.Euler3DTransform:
    fixed_center = _sample_mask_points(mask, fixed.grid).mean(axis=0)
    identity = sitk.Euler3DTransform(fixed_center.tolist())
    start, stop = find_bounding_box(moving.voxels > moving.voxels.mean())
    moving_center = nb.affines.apply_affine(moving.grid.affine, (start + stop - 1) / 2)
    centered = sitk.Euler3DTransform(identity)
    centered.SetTranslation((moving_center - fixed_center).tolist())
    # The headers give a good initial transform only within one session.
    candidates = [identity, centered]
    region = Volume(dilate_mask(mask, 2).astype(np.float32), fixed.grid)
    for spacing_mm in _LEVELS_MM:
        target, source, weights = (
            to_itk_image(*volume.downsample(spacing_mm), lps=False)
            for volume in (fixed, moving, region)
        )
        results = [_optimize_transform(target, source, weights > 0.5, c) for c in candidates]
        candidates = [min(results, key=lambda result: result[0])[1]]
    return candidates[0]


def _optimize_transform(
    fixed: sitk.Image, moving: sitk.Image, region: sitk.Image, initial: sitk.Euler3DTransform
) -> tuple[float, sitk.Euler3DTransform]:
    """Return the cost and transform that gradient descent from `initial` reaches."""
    transform, spacing_mm = sitk.Euler3DTransform(initial), min(fixed.GetSpacing())
    method = sitk.ImageRegistrationMethod()
    # With more work units the order of summation, and so the result, would vary.
    method.SetNumberOfWorkUnits(1)
    method.SetMetricAsMattesMutualInformation(_BIN_COUNT)
    method.SetMetricFixedMask(region)
    method.SetMetricSamplingStrategy(method.RANDOM)
    fraction = _SAMPLE_COUNT / np.count_nonzero(sitk.GetArrayViewFromImage(region))
    method.SetMetricSamplingPercentage(min(fraction, 1.0), seed=1)
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(
        spacing_mm / 2, spacing_mm / 100, _MAX_ITERATIONS, gradientMagnitudeTolerance=1e-9
    )
    method.SetOptimizerScales([_BRAIN_RADIUS_MM**2] * 3 + [1.0] * 3)
    method.SetInitialTransform(transform)
    try:
        method.Execute(fixed, moving)
    except RuntimeError:
        # ITK raises when the images do not overlap.
        return np.inf, initial
    return method.GetMetricValue(), transform


def _resample_measured_voxels(moving: Volume, transform: sitk.Transform, grid: Grid) -> np.ndarray:
    """Resample with cubic splines. The result is NaN where `moving` is zero or has no voxel."""
    reference = make_reference_image(grid, lps=False)
    source = original = to_itk_image(*moving, lps=False)
    if moving.grid.spacing.min() < _MIN_SOURCE_SPACING_MM:
        source = to_itk_image(*moving.downsample(min(grid.spacing.min(), 1.0) * 0.9), lps=False)
    voxels = get_itk_data(sitk.Resample(source, reference, transform, sitk.sitkBSpline, np.nan))
    nearest = get_itk_data(sitk.Resample(original, reference, transform, sitk.sitkNearestNeighbor))
    return np.where(nearest > 0, voxels.clip(0), np.float32("nan"))


def _compute_mutual_information(fixed: np.ndarray, moving: np.ndarray) -> float:
    """Return the mutual information in nats, over the samples where `moving` is finite."""
    fixed, moving = fixed[np.isfinite(moving)], moving[np.isfinite(moving)]
    if not len(fixed):
        raise InputError(
            "rigid registration failed: the image overlaps 0 voxels of the brain mask; "
            "check that both images are of the same head"
        )
    ranges = [(0, np.percentile(values, 99.5)) for values in (fixed, moving)]
    joint = np.histogram2d(fixed, moving, _BIN_COUNT, ranges)[0]
    joint /= joint.sum()
    independent = np.outer(joint.sum(axis=1), joint.sum(axis=0))
    nonzero = joint > 0
    return float(joint[nonzero] @ np.log(joint[nonzero] / independent[nonzero]))

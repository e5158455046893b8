"""Linear registration of several images of one contrast to their own mean.

No image is the reference: the transforms are constrained to average to the identity.
"""

from collections.abc import Sequence
from typing import Literal

import nibabel as nb
import numpy as np
from scipy import linalg, ndimage

from brainseg_bids.image.grids import Grid
from brainseg_bids.image.intensity import apply_cauchy_weights
from brainseg_bids.registration.fields import HESSIAN_ELEMENTS, compute_gradient
from brainseg_bids.registration.sampling import interpolate_volume
from brainseg_bids.registration.volumes import Volume

type Model = Literal["rigid", "affine"]

_MAX_ITERATIONS = 30
_TOLERANCE_VOXELS = 0.002
_SMOOTHING_VOXELS = 0.6
# The scale of the Cauchy weights, in median absolute residuals.
_OUTLIER_SCALE = 5.0
_MARGIN_MM = 8
_EDGE_TOLERANCE_VOXELS = 1e-3

_UNIT_MATRICES = np.eye(12).reshape(12, 3, 4)
# Each model's generators, of shape (parameter, 3, 4).
_GENERATORS = {
    "affine": _UNIT_MATRICES,
    "rigid": np.concatenate(
        [_UNIT_MATRICES[[3, 7, 11]], _UNIT_MATRICES[[1, 2, 6]] - _UNIT_MATRICES[[4, 8, 9]]]
    ),
}


def compute_coordinates(
    grid: Grid, matrix: np.ndarray, target: Grid, points: np.ndarray
) -> np.ndarray:
    """Map voxel coordinates of `target` through a world `matrix` to voxel coordinates of `grid`.

    `points` and the result have shape (3, ...).
    """
    mapping = np.linalg.solve(grid.affine, matrix @ target.affine).astype(np.float32)
    coordinates = np.tensordot(mapping[:3, :3], points, 1)
    coordinates += mapping[:3, 3].reshape(3, *[1] * (points.ndim - 1))
    return coordinates


def transform_volume(volume: Volume, matrix: np.ndarray, target: Grid) -> np.ndarray:
    """Interpolate `volume` linearly on `target`, through a world `matrix`. 0 beyond the volume.

    `volume` may have a leading channel axis.
    """
    points = np.indices(target.shape, np.float32)
    coordinates = compute_coordinates(volume.grid, matrix, target, points)
    return interpolate_volume(volume.voxels, coordinates, _EDGE_TOLERANCE_VOXELS)


def center_transforms(matrices: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Compose 4 x 4 `matrices` with one common transform, so that their logarithms sum to 0."""
    centered = [matrix @ np.linalg.inv(matrices[0]) for matrix in matrices]
    for _ in range(4):
        correction = linalg.expm(-np.mean([linalg.logm(m).real for m in centered], axis=0))
        centered = [matrix @ correction for matrix in centered]
    return centered


def match_centroids(masks: Sequence[Volume]) -> list[np.ndarray]:
    """Return the translations from the mean centroid of `masks` to each one's centroid."""
    centroids = np.array(
        [nb.affines.apply_affine(m.grid.affine, ndimage.center_of_mass(m.voxels)) for m in masks]
    )
    return [nb.affines.from_matvec(np.eye(3), c - centroids.mean(axis=0)) for c in centroids]


def make_common_grid(
    masks: Sequence[Volume], matrices: Sequence[np.ndarray], spacing_mm: float, margin_mm: float
) -> Grid:
    """Return an isotropic RAS grid that covers every mask, with a multiple of 8 voxels a side."""
    points = np.concatenate(
        [
            nb.affines.apply_affine(np.linalg.solve(m, grid.affine), np.argwhere(voxels > 0.5))
            for (voxels, grid), m in zip(masks, matrices, strict=True)
        ]
    )
    start = np.floor((points.min(axis=0) - margin_mm) / spacing_mm)
    shape = 8 * np.ceil(((points.max(axis=0) + margin_mm) / spacing_mm - start + 1) / 8).astype(int)
    affine = nb.affines.from_matvec(spacing_mm * np.eye(3), start * spacing_mm)
    return Grid(tuple(shape.tolist()), affine)


def register_group(
    images: Sequence[Volume],
    masks: Sequence[Volume],
    matrices: Sequence[np.ndarray],
    model: Model,
    levels_mm: Sequence[float],
) -> list[np.ndarray]:
    """Refine the transforms from the mean space to each image, by robust least squares.

    Parameters
    ----------
    images : sequence of Volume
        Of one head and one contrast. Their intensity scales may differ.
    masks : sequence of Volume
        For each image, 1 where it is compared. They may be on coarser grids.
    matrices : sequence of ndarray of shape (4, 4)
        The initial transforms, from RAS points of the mean space to those of each image, in mm.
    model : {"rigid", "affine"}
        The transform that is composed with each of `matrices`.
    levels_mm : sequence of float
        The voxel size of each level, from coarse to fine.

    Returns
    -------
    list of ndarray of shape (4, 4)
    """
    matrices = list(matrices)
    for spacing_mm in levels_mm:
        grid, smoothed, weights = _prepare_level(images, masks, matrices, spacing_mm)
        for _ in range(_MAX_ITERATIONS):
            steps = solve_affine_steps(
                *_compare_with_mean(smoothed, matrices, grid, weights), model
            )
            matrices = [
                matrix @ grid.affine @ linalg.expm(step) @ np.linalg.inv(grid.affine)
                for matrix, step in zip(matrices, steps, strict=True)
            ]
            corners = np.array([[0, 0, 0, 1], [*grid.shape, 1]]).T
            if np.abs(steps @ corners).max() < _TOLERANCE_VOXELS:
                break
    return matrices


def measure_distortion(
    images: Sequence[Volume],
    masks: Sequence[Volume],
    matrices: Sequence[np.ndarray],
    spacing_mm: float,
) -> np.ndarray:
    """Return how unevenly each image is scaled within the masks, relative to the mean image.

    A quadratic displacement is fitted, whose volume ratio varies linearly. The result is that
    ratio's gradient per mm, of shape (image, 3). The parameters are those of `register_group`.
    """
    grid, smoothed, weights = _prepare_level(images, masks, matrices, spacing_mm)
    mean, region, residuals, weights = _compare_with_mean(smoothed, matrices, grid, weights)
    points = np.array(np.nonzero(region)) - np.array(grid.shape)[:, None] / 2
    terms = np.vstack(
        [[points[i] * points[j] for i, j in HESSIAN_ELEMENTS], points, np.ones(len(weights))]
    )
    design = (compute_gradient(mean, 1)[:, None, region] * terms).reshape(3 * len(terms), -1)
    # A difference in bias field would otherwise pass for displacement.
    design = np.vstack([design, mean[region] * terms])
    weighted = design * weights
    coefficients = np.linalg.lstsq(weighted @ design.T, weighted @ residuals.T)[0]
    slopes = np.zeros((3, len(images)))
    for row, (i, j) in enumerate(HESSIAN_ELEMENTS):
        slopes[j] += coefficients[i * len(terms) + row]
        slopes[i] += coefficients[j * len(terms) + row]
    return slopes.T / spacing_mm


def _prepare_level(
    images: Sequence[Volume],
    masks: Sequence[Volume],
    matrices: Sequence[np.ndarray],
    spacing_mm: float,
) -> tuple[Grid, list[Volume], np.ndarray]:
    """Return a level's grid, the images smoothed for it, and the mean of the masks on it."""
    grid = make_common_grid(masks, matrices, spacing_mm, _MARGIN_MM)
    pairs = zip(masks, matrices, strict=True)
    weights = np.mean([transform_volume(mask, m, grid) for mask, m in pairs], axis=0)
    return grid, [smooth_for_spacing(image, spacing_mm) for image in images], weights


def smooth_for_spacing(volume: Volume, spacing_mm: float) -> Volume:
    """Low-pass filter a volume so that it can be sampled every `spacing_mm` without aliasing."""
    voxels, grid = volume.downsample(spacing_mm / 2)
    sigma = _SMOOTHING_VOXELS * spacing_mm / grid.spacing
    return Volume(ndimage.gaussian_filter(voxels, sigma, output=np.float32, truncate=3), grid)


def _compare_with_mean(
    images: Sequence[Volume], matrices: Sequence[np.ndarray], grid: Grid, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean image, a mask, and in it the (image, voxel) residuals and robust weights."""
    region = weights > 0
    resampled = np.stack(
        [transform_volume(image, m, grid) for image, m in zip(images, matrices, strict=True)]
    )
    # Differences across the edge of a field of view are not anatomy.
    region &= ndimage.minimum_filter(resampled.min(axis=0), 3) > 0
    if not region.any():
        return weights, region, resampled[:, region], weights[region]
    resampled /= resampled[:, region].mean(axis=1)[:, None, None, None]
    mean = resampled.mean(axis=0)
    residuals = mean[region] - resampled[:, region]
    magnitudes = np.abs(residuals).max(axis=0)
    scale = _OUTLIER_SCALE * np.median(magnitudes) + 1e-6
    return mean, region, residuals, apply_cauchy_weights(weights[region], magnitudes, scale)


def solve_affine_steps(
    image: np.ndarray, region: np.ndarray, residuals: np.ndarray, weights: np.ndarray, model: Model
) -> np.ndarray:
    """Return the Gauss-Newton steps of a linear transform, of shape (step, 4, 4), in voxels.

    Each explains one row of `residuals` (step, voxel) by the gradient of `image`. `residuals` and
    `weights` hold the voxels of the mask `region`.
    """
    generators = _GENERATORS[model]
    points = np.vstack([np.nonzero(region), np.ones(len(weights))])
    products = (compute_gradient(image, 1)[:, None, region] * points).reshape(12, -1)
    design = generators.reshape(-1, 12) @ products
    weighted = design * weights
    parameters = np.linalg.lstsq(weighted @ design.T, weighted @ residuals.T)[0]
    return np.pad(np.tensordot(parameters.T, generators, 1), [(0, 0), (0, 1), (0, 0)])

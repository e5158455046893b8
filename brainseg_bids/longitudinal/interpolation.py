"""Cubic spline interpolation of images that may be stripped, cropped or finer than the target."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from brainseg_bids.image.grids import Grid
from brainseg_bids.image.morphology import dilate_mask
from brainseg_bids.registration.groupwise import compute_coordinates, transform_volume
from brainseg_bids.registration.sampling import evaluate_spline, interpolate_volume
from brainseg_bids.registration.volumes import Volume

_MIN_COVERAGE = 0.99
_SLAB_SLICE_COUNT = 4


class SplineImage(NamedTuple):
    """An image's cubic spline coefficients, and the mask of its data (where it is not 0)."""

    coefficients: Volume
    coverage: Volume

    @classmethod
    def from_volume(cls, volume: Volume, spacing_mm: float) -> SplineImage:
        """Prepare `volume` for interpolation on a grid whose voxel size is `spacing_mm`."""
        voxels, grid = volume
        coverage = (voxels > 0).astype(np.float32)
        # A step to 0 at the edge of a stripped image would ring into the brain.
        edge = np.nonzero(dilate_mask(voxels > 0, 3) & (voxels <= 0))
        total, count = (ndimage.uniform_filter(v, 5)[edge] for v in (voxels, coverage))
        voxels = voxels.copy()
        voxels[edge] = total / np.maximum(count, 1e-3)
        # The standard deviation that widens a voxel's box filter to the target's, against aliasing.
        sigma = np.sqrt((np.square(spacing_mm / grid.spacing) - 1).clip(0) / 12)
        voxels = ndimage.gaussian_filter(voxels, sigma.round(2))
        coefficients = ndimage.spline_filter(voxels, 3, np.float32)
        return cls(Volume(coefficients, grid), Volume(coverage > 0, grid))

    def find_coverage(self, matrix: np.ndarray, target: Grid) -> np.ndarray:
        """Return the mask of the `target` voxels that the world `matrix` maps to data."""
        return transform_in_slabs(self.coverage, matrix, target) > _MIN_COVERAGE

    def resample(self, matrix: np.ndarray, target: Grid, mask: np.ndarray) -> np.ndarray:
        """Interpolate on `target`, through a world `matrix`. The result is 0 outside `mask`."""
        voxels = np.zeros(target.shape, np.float32)
        points = np.array(np.nonzero(mask), np.float32)
        voxels[mask] = interpolate_points(self.coefficients, matrix, target, points, 3).clip(0)
        return voxels


def transform_in_slabs(volume: Volume, matrix: np.ndarray, target: Grid) -> np.ndarray:
    """As `transform_volume`, for a large `target`, whose coordinates would overflow the cache."""
    volume = Volume(np.require(volume.voxels, np.float32, ["C", "W", "E"]), volume.grid)
    voxels = np.empty(target.shape, np.float32)
    for start in range(0, len(voxels), _SLAB_SLICE_COUNT):
        slab = voxels[start : start + _SLAB_SLICE_COUNT]
        origin = np.array([start, 0, 0])
        slab[:] = transform_volume(volume, matrix, target.crop(origin, origin + slab.shape))
    return voxels


def interpolate_points(
    coefficients: Volume, matrix: np.ndarray, target: Grid, points: np.ndarray, order: int
) -> np.ndarray:
    """Evaluate a spline of `order` 1 or 3 at voxel coordinates of `target`, of shape (3, point)."""
    coordinates = compute_coordinates(coefficients.grid, matrix, target, points)
    interpolate = evaluate_spline if order == 3 else interpolate_volume
    return interpolate(coefficients.voxels, coordinates)

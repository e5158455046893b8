"""An array together with its voxel grid."""

from typing import NamedTuple

import numpy as np

from brainseg_bids.image.grids import Grid, Image, get_data, resample_volume
from brainseg_bids.image.morphology import find_bounding_box, make_slices


class Volume(NamedTuple):
    """A 3D array and the grid that locates it in RAS world coordinates, in mm."""

    voxels: np.ndarray
    grid: Grid

    @classmethod
    def from_image(cls, image: Image) -> Volume:
        """Return the array and grid of a 3D image."""
        return cls(get_data(image), Grid.from_image(image))

    def crop_to_mask(self, mask: np.ndarray, margin: np.ndarray | float) -> Volume:
        """Crop to the bounding box of `mask` plus `margin` voxels, if `mask` is not empty."""
        if not mask.any():
            return self
        start, stop = find_bounding_box(mask, margin)
        return Volume(self.voxels[make_slices(start, stop)], self.grid.crop(start, stop))

    def crop_zeros(self, margin: int) -> Volume:
        """Crop to the bounding box of the nonzero voxels, plus `margin` voxels."""
        return self.crop_to_mask(self.voxels != 0, margin)

    def downsample(self, spacing_mm: float) -> Volume:
        """Average into voxels of at least `spacing_mm`, stored in the order closest to RAS."""
        grid = self.grid.to_canonical()
        grid = grid.rescale(np.maximum(grid.spacing, spacing_mm))
        return Volume(resample_volume(self.voxels, self.grid, grid), grid)

    def integrate_ml(self) -> float:
        """Return the sum of the voxel values times the voxel volume, in mL."""
        return float(self.voxels.sum(dtype=float)) * self.grid.voxel_ml

"""Detect a contrast agent in a T1w, from the deep veins and the choroid plexus."""

import numpy as np
from scipy import ndimage

from brainseg_bids.image.grids import Grid, resample_volume
from brainseg_bids.image.morphology import find_bounding_box
from brainseg_bids.labels import Region
from brainseg_bids.pipeline.coarse_segmentation import CoarseSegmentation

# In coarse voxels: the depth below the brain's surface, which has fat and marrow beside it
_DEPTH = 5
# In coarse voxels from the deep nuclei's centroid. Inflow brightens the arteries beyond these
_MAX_ANTERIOR, _MIN_SUPERIOR = -2, -3
_MIN_VOLUME_ML = 0.15
_WM_PROBABILITY = 0.7
# Over WM's 99th percentile, which allows for noise. Measured: at most 1.09 without an agent
_MIN_INTENSITY_RATIO = 1.13


def is_contrast_enhanced(image: np.ndarray, grid: Grid, segmentation: CoarseSegmentation) -> bool:
    """Return whether the bias-corrected, upright T1w ``image`` on ``grid`` shows an agent."""
    probabilities, coarse = segmentation.probabilities * segmentation.brain, segmentation.grid
    _, y, z = np.indices(coarse.shape, sparse=True)
    _, center_y, center_z = ndimage.center_of_mass(probabilities[Region.DEEP_GREY] ** 4)
    region = ndimage.binary_erosion(segmentation.brain, iterations=_DEPTH)
    region &= (y < center_y + _MAX_ANTERIOR) & (z > center_z + _MIN_SUPERIOR)
    wm = region & (probabilities[Region.CEREBRAL_WM] > _WM_PROBABILITY)
    if not wm.any():
        return False
    box = grid.crop(*grid.find_bounding_box(coarse.crop(*find_bounding_box(region))))
    voxels = resample_volume(image, grid, box)
    region, wm = (resample_volume(mask, coarse, box, order=0) for mask in (region, wm))
    is_bright = voxels[region] > _MIN_INTENSITY_RATIO * np.percentile(voxels[wm], 99)
    return bool(is_bright.sum() * box.voxel_ml >= _MIN_VOLUME_ML)

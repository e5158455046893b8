"""Return to the border of cortex and CSF the intensity that the fractions beside it miss.

A fraction cannot exceed 1, so a voxel that is nearly pure responds to only half of a small change.
Pooled over a few millimeters, the residuals are almost free of noise, and give the other half.
"""

import numpy as np
from scipy import ndimage

from brainseg_bids.image.grids import Grid, resample_volume
from brainseg_bids.image.morphology import dilate_mask, gather_voxels, scatter_voxels
from brainseg_bids.labels import Region, Tissue
from brainseg_bids.parallel import map_in_threads

# Probabilities from 0 to 255
_MIN_FLUID_PROBABILITY = 38
# Voxels with less cortex are often dura, which is brighter than CSF
_MIN_CORTEX_PROBABILITY = 20
_MAX_WM_PROBABILITY = 13
_MAX_BACKGROUND_PROBABILITY = 100
# As a fraction of a voxel. Larger residuals come from vessels and dura
_MAX_RESIDUAL = 0.3
_POOLING_MM = 4.0
_SMOOTHING_VOXELS = 0.7
# Limits the correction where few voxels are mixed
_DAMPING = 6e-4


def find_pial_border(prior: np.ndarray) -> np.ndarray:
    """Return the mask of cortex in or beside CSF, from ``prior`` (class, x, y, z)."""
    fluid = np.maximum(prior[0], prior[Region.OUTER_CSF])
    return (
        dilate_mask(fluid > _MIN_FLUID_PROBABILITY, 1)
        & (prior[Region.CEREBRAL_CORTEX] > _MIN_CORTEX_PROBABILITY)
        & (prior[Region.CEREBRAL_WM] < _MAX_WM_PROBABILITY)
        & (prior[0] < _MAX_BACKGROUND_PROBABILITY)
    )


def redistribute_residuals(
    fractions: np.ndarray,
    indices: np.ndarray,
    intensities: np.ndarray,
    means: np.ndarray,
    grid: Grid,
    thread_count: int,
) -> None:
    """Exchange GM and CSF in the mixed voxels, until the local mean residual is 0.

    Parameters
    ----------
    fractions : (tissue, x, y, z) ndarray
        On ``grid``, in C order. It is changed in place.
    indices : (voxel,) ndarray
        The flat indices of the border.
    intensities : (voxel,) ndarray
        Bias-corrected.
    means : (tissue,) ndarray
        The intensity of each pure tissue.
    grid
        The grid of ``fractions``.
    thread_count
        Does not change the result.
    """
    border = gather_voxels(fractions, indices)
    contrast = means[Tissue.CSF - 1] - means[Tissue.GM - 1]
    residuals = ((intensities - means @ border) / contrast).clip(-_MAX_RESIDUAL, _MAX_RESIDUAL)
    mixing = border[Tissue.GM - 1] * border[Tissue.CSF - 1]
    coarse = grid.rescale(_POOLING_MM)

    def pool_values(values: np.ndarray) -> np.ndarray:
        (volume,) = scatter_voxels(values[None], indices, grid.shape)
        return ndimage.gaussian_filter(resample_volume(volume, grid, coarse), _SMOOTHING_VOXELS)

    excess, capacity = map_in_threads(pool_values, (residuals, mixing), thread_count)
    # Within these limits, no fraction becomes negative
    rates = (excess / (capacity + _DAMPING)).clip(-1, 1)
    change = mixing * resample_volume(rates, coarse, grid, extend=True).take(indices)
    fractions[Tissue.GM - 1].put(indices, border[Tissue.GM - 1] - change)
    fractions[Tissue.CSF - 1].put(indices, border[Tissue.CSF - 1] + change)

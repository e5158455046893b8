"""The part of the brain that some visit does not show."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from brainseg_bids.image.grids import Grid, resample_volume
from brainseg_bids.image.morphology import dilate_mask
from brainseg_bids.longitudinal.alignment import Head

_SPACING_MM = 2
# Tissue beside a cut is darkened by interpolation, and can move across it
_MARGIN_MM = 3
# Less is the rim that touches a tight crop, or the end of the brainstem
_MIN_CUT_TISSUE_ML = 1.5
# Zeros this close to cut tissue are padding, and not the result of skull stripping
_PADDING_RADIUS_MM = 12
_PURE_FRACTION = 0.9


def find_cut(
    heads: Sequence[Head], matrices: Sequence[np.ndarray], grid: Grid, fractions: np.ndarray
) -> np.ndarray | None:
    """Return the mask of the voxels beyond or beside a cut, or None if no visit cuts the brain.

    `matrices` map RAS points of `grid` to those of `heads`. `fractions` has the visits' mean GM, WM
    and CSF, of shape (3, *grid.shape).
    """
    coarse = grid.rescale(max(_SPACING_MM, grid.spacing[0]))
    gm, wm = resample_volume(fractions[:2], grid, coarse)
    is_missing = np.zeros(coarse.shape, bool)
    for head, matrix in zip(heads, matrices, strict=True):
        is_empty = ~head.find_coverage(matrix, coarse)
        # Skull stripping varies by a voxel, and leaves GM at the surface
        is_lost = ~dilate_mask(~is_empty, 1) & (gm + wm > 0.5 / len(heads))
        is_inner = (wm if head.is_stripped else gm + wm) > _PURE_FRACTION
        is_cut = is_lost | (dilate_mask(is_empty, 2) & is_inner)
        if is_cut.sum() * coarse.voxel_ml > _MIN_CUT_TISSUE_ML:
            distances = ndimage.distance_transform_edt(~is_cut, coarse.spacing)
            is_missing |= is_empty & (distances < _PADDING_RADIUS_MM)
    if not is_missing.any():
        return None
    return dilate_mask(
        resample_volume(is_missing, coarse, grid, order=0), round(_MARGIN_MM / grid.spacing[0])
    )

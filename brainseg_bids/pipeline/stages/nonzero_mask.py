"""The ``nonzero_mask`` stage."""

import numpy as np

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, Image, get_data, resample_volume
from brainseg_bids.image.morphology import fill_holes, find_bounding_box, make_slices
from brainseg_bids.image.skull import is_skull_stripped
from brainseg_bids.labels import MAX_BRAIN_VOLUME_ML
from brainseg_bids.limits import format_exceeding
from brainseg_bids.pipeline.masker import StrippingOutputs
from brainseg_bids.settings import Settings

_MARGIN_VOXELS = 4


def nonzero_mask(native: Image, conformed: Image, settings: Settings) -> StrippingOutputs:
    """Use the nonzero voxels as the brain mask.

    Parameters
    ----------
    native
        The primary image on its own grid.
    conformed
        The primary image on the working grid.
    settings
        The method's options.
    """
    mask, grid = find_nonzero_voxels(native, conformed), Grid.from_image(conformed)
    if is_stripped := is_skull_stripped(mask, grid.spacing):
        note = "No mask was made: every voxel that is not zero counts as brain."
    elif settings.cluster.clusters == 4:
        note = "No mask was made: scalp and neck count as tissue, so these are not brain volumes."
    else:
        raise InputError(
            "mask=none keeps "
            f"{format_exceeding(mask.sum() * grid.voxel_ml, MAX_BRAIN_VOLUME_ML, '.0f')} mL, too "
            f"much for a brain (limit {MAX_BRAIN_VOLUME_ML} mL); choose another mask, or a method "
            "that takes clusters=4"
        )
    return StrippingOutputs(crop_to_mask(mask, grid), {"Notes": [note]}, is_stripped)


def find_nonzero_voxels(native: Image, conformed: Image) -> np.ndarray:
    """Return the positive voxels on the working grid, thresholded before interpolation."""
    return fill_holes(
        resample_volume(get_data(native) > 0, Grid.from_image(native), Grid.from_image(conformed))
        >= 0.5
    )


def crop_to_mask(mask: np.ndarray, grid: Grid) -> Image:
    """Crop ``mask`` to its bounding box plus a margin for filters."""
    start, stop = find_bounding_box(mask, _MARGIN_VOXELS)
    return grid.crop(start, stop).make_image(mask[make_slices(start, stop)].copy())

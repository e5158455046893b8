"""The ``supplied_mask`` stage."""

from typing import NamedTuple

import numpy as np

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, Image, get_data, reorder_axes, resample_volume
from brainseg_bids.image.morphology import dilate_mask, find_bounding_box
from brainseg_bids.image.reading import Source, get_filename, read_mask
from brainseg_bids.labels import MIN_BRAIN_VOLUME_ML
from brainseg_bids.limits import format_exceeding
from brainseg_bids.pipeline import Metadata
from brainseg_bids.pipeline.stages.network_mask import network_mask
from brainseg_bids.settings import Settings

# The Dice coefficient of two masks' surface voxels, from which one is an edit of the other
_MIN_SURFACE_DICE = 0.75


class SuppliedMaskOutputs(NamedTuple):
    """As ``MaskOutputs``. If ``is_edited_mask``, they are the automatic mask's."""

    mask: Image
    facts: Metadata
    is_intracranial_mask: bool = False
    zeroed_area_mm2: float = 0.0
    is_edited_mask: bool = False


def supplied_mask(
    brain_mask: Source,
    native: Image,
    conformed: Image,
    settings: Settings,
    threads: int,
    prior: Image | None = None,
    coarse_mask: Image | None = None,
    levelled: Image | None = None,
    is_stripped: bool = False,
    model_constants: dict[str, float] | None = None,
) -> SuppliedMaskOutputs:
    """Resample a user-supplied brain mask to the working grid, unless it is an edit.

    For an edit of the network's mask, the scan is segmented within the network's mask, and
    ``apply_edits`` then changes the edited voxels.

    Parameters
    ----------
    brain_mask
        On the grid of ``native``, in any axis order.
    native
        The primary image on its own grid.
    conformed
        The primary image on the working grid.
    settings
        The method's options.
    threads, prior, coarse_mask, levelled, is_stripped, model_constants
        As in ``network_mask``. Without the images, no mask is an edit.
    """
    voxels, grid = read_mask(brain_mask, Grid.from_image(native))
    if (volume_ml := voxels.sum() * grid.voxel_ml) < MIN_BRAIN_VOLUME_ML:
        raise InputError(
            f"the mask holds {format_exceeding(volume_ml, MIN_BRAIN_VOLUME_ML, '.0f')} mL, too "
            f"little for a brain (minimum {MIN_BRAIN_VOLUME_ML} mL)",
            get_filename(brain_mask),
        )
    if settings.mask == "network" and not (
        prior is None or coarse_mask is None or levelled is None
    ):
        automatic = network_mask(
            prior, coarse_mask, levelled, is_stripped, threads, model_constants
        )
        if _is_edit(reorder_axes(voxels, grid, Grid.from_image(native)), automatic.mask, native):
            return SuppliedMaskOutputs(**automatic._asdict(), is_edited_mask=True)
    working_grid = Grid.from_image(conformed)
    box = working_grid.crop(*working_grid.find_bounding_box(grid.crop(*find_bounding_box(voxels))))
    # A low threshold, because the exact mask is applied again on the native grid
    mask = resample_volume(voxels, grid, box) > 0.01
    return SuppliedMaskOutputs(
        box.make_image(mask), {"Notes": ["The brain mask was supplied, and not checked."]}
    )


def _is_edit(mask: np.ndarray, automatic_mask: Image, native: Image) -> bool:
    """Return whether ``mask``, on the grid of ``native``, is an edit of ``automatic_mask``."""
    grids = map(Grid.from_image, (automatic_mask, native))
    automatic = resample_volume(get_data(automatic_mask).astype(np.float32), *grids, order=3) >= 0.5
    # The network's mask of a stripped image resembles the mask that stripped it
    if np.array_equal(mask, get_data(native) > 0):
        return np.array_equal(mask, automatic)
    surfaces = [voxels & dilate_mask(~voxels, 1) for voxels in (mask, automatic)]
    shared_count = np.count_nonzero(surfaces[0] & surfaces[1])
    return bool(2 * shared_count >= _MIN_SURFACE_DICE * sum(map(np.count_nonzero, surfaces)))

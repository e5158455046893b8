"""The ``supplied_mask`` stage."""

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, Image, resample_volume
from brainseg_bids.image.morphology import find_bounding_box
from brainseg_bids.image.reading import Source, get_filename, read_mask
from brainseg_bids.labels import MIN_BRAIN_VOLUME_ML
from brainseg_bids.pipeline.masker import MaskOutputs


def supplied_mask(brain_mask: Source, native: Image, conformed: Image) -> MaskOutputs:
    """Resample a user-supplied brain mask to the working grid.

    Parameters
    ----------
    brain_mask
        On the grid of ``native``, in any axis order.
    native
        The primary image on its own grid.
    conformed
        The primary image on the working grid.
    """
    voxels, grid = read_mask(brain_mask, Grid.from_image(native))
    if (volume_ml := voxels.sum() * grid.voxel_ml) < MIN_BRAIN_VOLUME_ML:
        raise InputError(
            f"the mask holds {volume_ml:.0f} mL, too little for a brain "
            f"(minimum {MIN_BRAIN_VOLUME_ML} mL)",
            get_filename(brain_mask),
        )
    working_grid = Grid.from_image(conformed)
    box = working_grid.crop(*working_grid.find_bounding_box(grid.crop(*find_bounding_box(voxels))))
    # A low threshold, because the exact mask is applied again on the native grid
    mask = resample_volume(voxels, grid, box) > 0.01
    return MaskOutputs(
        box.make_image(mask), {"Notes": ["The brain mask was supplied, and not checked."]}
    )

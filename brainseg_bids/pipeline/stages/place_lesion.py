"""The ``place_lesion`` stage."""

from typing import NamedTuple

from brainseg_bids.image.grids import Grid, Image, resample_volume
from brainseg_bids.image.reading import Source, read_mask
from brainseg_bids.pipeline import Metadata


class PlaceLesionOutputs(NamedTuple):
    lesion: Image
    facts: Metadata


def place_lesion(lesion_mask: Source, native: Image, mask: Image) -> PlaceLesionOutputs:
    """Resample a user-supplied lesion mask to the brain mask's grid.

    Parameters
    ----------
    lesion_mask
        On the grid of ``native``, in any axis order.
    native
        The primary image on its own grid.
    mask
        Brain mask on the working grid.
    """
    voxels, grid = read_mask(lesion_mask, Grid.from_image(native))
    box = Grid.from_image(mask)
    note = "The lesion was left out of the fit, and its volume is reported apart."
    return PlaceLesionOutputs(
        box.make_image(resample_volume(voxels, grid, box) > 0.01), {"Notes": [note]}
    )

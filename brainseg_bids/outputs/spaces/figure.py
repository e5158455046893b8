"""The figure of a registration: the warped brain under its template's contours."""

import nibabel as nb
import numpy as np
import PIL.Image
from skimage.filters import threshold_multiotsu

from brainseg_bids.figures.slices import PLANES, SliceView, concatenate_tiles, encode_image
from brainseg_bids.image.grids import Grid, Image, get_data
from brainseg_bids.image.morphology import find_bounding_box
from brainseg_bids.labels import TISSUE_COLORS, Tissue

_TILE_SIZE = 400
_SLICE_POSITIONS = (0.4, 0.55)


def render_overlay(brain: Image, template: Image) -> bytes:
    """Render two rows of three planes as a JPEG.

    Parameters
    ----------
    brain, template
        The warped scan and the template, on one grid. Both are 0 outside the brain.
    """
    brain, template = map(nb.as_closest_canonical, (brain, template))
    scan, target = get_data(brain), get_data(template)
    display_maximum = 1.15 * np.percentile(scan[scan > 0], 99)
    thresholds = threshold_multiotsu(target[target > 0])
    bounding_box, spacing = find_bounding_box(target > 0), Grid.from_image(template).spacing

    def render_plane(plane: str, position: float) -> PIL.Image.Image:
        view = SliceView.from_position(bounding_box, spacing, plane, position)
        values = view.extract_slice(scan) / display_maximum
        tile = view.render_tile(values, _TILE_SIZE, PIL.Image.Resampling.BICUBIC).convert("RGB")
        for tissue, threshold in zip((Tissue.GM, Tissue.WM), thresholds, strict=True):
            contour = view.find_contour(0.5 * view.extract_slice(target) / threshold, _TILE_SIZE)
            tile.paste(TISSUE_COLORS[tissue], mask=PIL.Image.fromarray(contour))
        return tile

    rows = [
        concatenate_tiles([render_plane(plane, position) for plane in PLANES], axis=1)
        for position in _SLICE_POSITIONS
    ]
    return encode_image(concatenate_tiles(rows), "jpeg", quality=80, subsampling=0)

"""MP2RAGE's uniform image, which is a ratio and therefore has full-range noise in the air."""

import numpy as np
from scipy import ndimage

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, Image, get_data, make_image_like, resample_volume
from brainseg_bids.image.intensity import estimate_reference_intensity
from brainseg_bids.image.reading import Source, get_filename, read_volume

# As fractions of the second inversion's reference intensity: air lies below, and tissue above
_SIGNAL_RAMP = (0.05, 0.1)
# More exact zeros than this come from masking or defacing, and stay background
_MIN_PADDING_FRACTION = 0.01


def shift_unit1_range(image: Image) -> tuple[Image, list[str]]:
    """Shift an image that ranges from -0.5 to 0.5, as some tools store the ratio, to start at 0.

    Returns the image, and a note if it was shifted.
    """
    voxels = get_data(image)
    # fmin and fmax ignore NaN
    if not -0.501 < np.fmin.reduce(voxels, None) < -0.4 or np.fmax.reduce(voxels, None) > 0.501:
        return image, []
    shifted = np.maximum(voxels + np.float32(0.5), 0)
    if (is_zero := voxels == 0).mean() > _MIN_PADDING_FRACTION:
        shifted[is_zero] = 0
    note = "The intensities ran from -0.5 to 0.5, as MP2RAGE's do, and were shifted to start at 0."
    return make_image_like(shifted, image), [note]


def compute_signal_weights(inv2: Source, native_grid: Grid, working_grid: Grid) -> np.ndarray:
    """Return weights on ``working_grid``: 1 where ``inv2`` has signal, and 0 where it is noise."""
    image, _ = read_volume(inv2)
    if not (grid := Grid.from_image(image)).matches(native_grid):
        raise InputError(
            f"its grid ({grid}) is not the uniform image's ({native_grid})", get_filename(inv2)
        )
    voxels = np.nan_to_num(get_data(image), posinf=0).clip(0)
    if not voxels.any():
        raise InputError("the image is empty", get_filename(inv2))
    signal = ndimage.uniform_filter(resample_volume(voxels, grid, working_grid), 3)
    low, high = (
        fraction * estimate_reference_intensity(signal[::4, ::4, ::4]) for fraction in _SIGNAL_RAMP
    )
    return np.clip((signal - low) / (high - low), 0, 1)

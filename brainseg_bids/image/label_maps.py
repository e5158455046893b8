"""Reading label images."""

import numpy as np

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, get_data
from brainseg_bids.image.reading import Source, get_filename, open_image, read_volume

_MAX_ERROR = 0.01


def read_labels(source: Source) -> tuple[np.ndarray, Grid]:
    """Read a label image as uint16 (x, y, z), with its grid. Raises ``InputError`` if invalid."""
    image, _ = read_volume(source)
    voxels = get_data(image)
    labels = np.rint(voxels)
    error = np.abs(voxels - labels).max()
    # A scale factor moves each label by under one step, and leaves it a single stored value
    is_whole = error < _MAX_ERROR or (
        error < abs(getattr(open_image(source).dataobj, "slope", 1)) < 1
        and np.unique(voxels).size == np.unique(labels).size
    )
    if not is_whole or labels.min() < 0 or labels.max() > 65535:
        raise InputError(
            "not a label image: its values must be whole numbers from 0 to 65535 (resample labels "
            "with nearest-neighbor interpolation)",
            get_filename(source),
        )
    if not labels.any():
        raise InputError("the label image is empty", get_filename(source))
    return labels.astype(np.uint16), Grid.from_image(image)


def find_unique_labels(labels: np.ndarray) -> set[int]:
    """Return the values that occur in an array of non-negative integers."""
    return set(np.flatnonzero(np.bincount(labels.ravel("K"))).tolist())

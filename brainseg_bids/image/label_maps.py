"""Reading label images."""

import numpy as np

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, get_data
from brainseg_bids.image.reading import Source, get_filename, read_volume


def read_labels(source: Source) -> tuple[np.ndarray, Grid]:
    """Read a label image as uint16 (x, y, z), with its grid. Raises ``InputError`` if invalid."""
    image, _ = read_volume(source)
    voxels = get_data(image)
    # Scaled integers come back a little off
    labels = np.rint(voxels)
    if not (np.abs(voxels - labels) < 0.01).all() or labels.min() < 0 or labels.max() > 65535:
        raise InputError(
            "not a label image: its values must be whole numbers from 0 to 65535 (resample labels "
            "with nearest neighbours)",
            get_filename(source),
        )
    if not labels.any():
        raise InputError("the label image is empty", get_filename(source))
    return labels.astype(np.uint16), Grid.from_image(image)


def find_unique_labels(labels: np.ndarray) -> set[int]:
    """Return the values that occur in an array of non-negative integers."""
    return set(np.flatnonzero(np.bincount(labels.ravel("K"))).tolist())

"""Whether an image is skull-stripped."""

import numpy as np

from brainseg_bids.labels import MAX_BRAIN_VOLUME_ML

# Of the brain's median intensity. Scalp is above this in every contrast, and noise below
_FOREGROUND_THRESHOLD = 0.25
_MIN_SCALP_DISTANCE_MM = 7
# Measured: at most 0.41 in stripped images, and at least 0.78 in heads
_MIN_SCALP_FRACTION = 0.6


def is_skull_stripped(
    voxels: np.ndarray, spacing: np.ndarray, brain: np.ndarray | None = None
) -> bool:
    """Return whether most of the brain's surface has no scalp over it.

    Remnants of the orbits and the neck, which stripping often leaves, do not make a head.

    Parameters
    ----------
    voxels
        Intensities of shape (x, y, z).
    spacing
        Voxel size in mm, shape (3,).
    brain
        An approximate boolean mask. Without it, the volume of the positive voxels decides.
    """
    if brain is None:
        return bool(np.count_nonzero(voxels > 0) * spacing.prod() / 1000 <= MAX_BRAIN_VOLUME_ML)
    foreground = brain | (voxels > _FOREGROUND_THRESHOLD * np.median(voxels[brain]))
    distances = []
    for axis, spacing_mm in enumerate(spacing):
        for masks in (brain, foreground), (np.flip(brain, axis), np.flip(foreground, axis)):
            brain_start, head_start = (mask.argmax(axis) for mask in masks)
            # Index 0 is a line that misses the brain, or on which the field of view cuts it
            distances.append(spacing_mm * (brain_start - head_start)[brain_start > 0])
    is_covered = np.concatenate(distances) >= _MIN_SCALP_DISTANCE_MM
    return bool(is_covered.sum() <= _MIN_SCALP_FRACTION * is_covered.size)

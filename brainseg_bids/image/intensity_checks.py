"""Detect intensities that are not proportional to the MR signal, without a brain mask."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from brainseg_bids.image.intensity import estimate_reference_intensity
from brainseg_bids.image.morphology import fill_along_axes
from brainseg_bids.image.skull import is_skull_stripped
from brainseg_bids.limits import format_exceeding

_SAMPLE_SPACING_MM = 4.0
# As a fraction of the range from the darkest voxels to the reference intensity
_FOREGROUND_THRESHOLD = 0.25
# As a fraction of the greatest depth. It excludes scalp fat, whose saturation is harmless
_INTERIOR_DEPTH = 0.3
_FLOOR_PERCENTILE = 0.1
# A head includes air or bone, which give no signal. A stripped T1w's darkest voxels are CSF
MAX_HEAD_FLOOR = 0.15
MAX_STRIPPED_T1W_FLOOR = 0.35
# Not the maximum, because interpolation overshoots a saturated plateau
_PLATEAU_PERCENTILE = 98
_PLATEAU_TOLERANCE = 0.002
MAX_SATURATED_FRACTION = 0.08
# As a fraction of the maximum. No anatomical edge is this steep
_WRAP_STEP = 0.75
MAX_WRAPPED_FRACTION = 0.005


class IntensityStatistics(NamedTuple):
    """``floor`` is relative to the reference intensity. The fractions are of the interior."""

    floor: float
    is_stripped: bool
    saturated_fraction: float
    wrapped_fraction: float


def measure_intensities(voxels: np.ndarray, spacing: np.ndarray) -> IntensityStatistics:
    """Measure a volume of finite ``voxels`` (x, y, z), whose ``spacing`` (3,) is in mm."""
    steps = np.maximum(np.rint(_SAMPLE_SPACING_MM / spacing), 1).astype(int)
    # Each sample is paired with the next voxel along the axis with the finest spacing
    axis = int(spacing.argmin())
    lattice = [slice(0, -1, step) for step in steps]
    sample = np.maximum(voxels[tuple(lattice)], 0)
    lattice[axis] = slice(1, None, steps[axis])
    adjacent = np.maximum(voxels[tuple(lattice)], 0)
    positive = sample[sample > 0]
    if not positive.size or not np.ptp(sample):
        return IntensityStatistics(0.0, False, 0.0, 0.0)

    reference = estimate_reference_intensity(sample)
    floor = float(np.percentile(positive, _FLOOR_PERCENTILE))
    head = fill_along_axes(sample >= floor + _FOREGROUND_THRESHOLD * (reference - floor))
    depth = ndimage.distance_transform_edt(np.pad(head, 1), steps * spacing)[1:-1, 1:-1, 1:-1]
    is_interior = depth >= _INTERIOR_DEPTH * depth.max()
    interior = sample[is_interior]
    plateau = np.percentile(interior, _PLATEAU_PERCENTILE)
    differences = np.abs(interior - adjacent[is_interior])
    return IntensityStatistics(
        floor=floor / reference,
        is_stripped=is_skull_stripped(sample, steps * spacing),
        saturated_fraction=float(np.mean(abs(interior - plateau) <= _PLATEAU_TOLERANCE * plateau)),
        wrapped_fraction=float(np.mean(differences > _WRAP_STEP * sample.max())),
    )


def check_intensities(voxels: np.ndarray, spacing: np.ndarray, contrast: str) -> list[str]:
    """Look for an offset, saturation, and overflow of an unsigned integer type.

    Parameters
    ----------
    voxels
        Finite intensities, shape (x, y, z). Zeros and negative values count as padding.
    spacing
        Voxel size in mm, shape (3,).
    contrast
        BIDS suffix of the image.

    Returns
    -------
    list of str
        One warning for each defect.
    """
    statistics, warnings = measure_intensities(voxels, spacing), []
    max_floor = MAX_STRIPPED_T1W_FLOOR if statistics.is_stripped else MAX_HEAD_FLOOR
    # A stripped image of another contrast need not hold any dark tissue
    if statistics.floor > max_floor and (contrast == "T1w" or not statistics.is_stripped):
        warnings.append(
            "The intensities have an offset: the darkest voxels are "
            f"{format_exceeding(statistics.floor, max_floor, '.0%')} as bright as typical tissue "
            f"(limit {max_floor:.0%})."
        )
    if statistics.saturated_fraction > MAX_SATURATED_FRACTION:
        warnings.append(
            "The intensities are saturated: "
            f"{format_exceeding(statistics.saturated_fraction, MAX_SATURATED_FRACTION, '.0%')} of "
            f"the head's interior has the same highest value (limit {MAX_SATURATED_FRACTION:.0%})."
        )
    if statistics.wrapped_fraction > MAX_WRAPPED_FRACTION:
        warnings.append(
            "The intensities overflowed their data type: "
            f"{format_exceeding(statistics.wrapped_fraction, MAX_WRAPPED_FRACTION, '.1%')} of the "
            f"head's interior jumps across the whole range (limit {MAX_WRAPPED_FRACTION:.1%})."
        )
    return warnings

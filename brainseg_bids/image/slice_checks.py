"""Detect lost data in a volume: blank slices, and discontinuities between adjacent slices."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from brainseg_bids.image.intensity import estimate_reference_intensity
from brainseg_bids.limits import format_exceeding

# Each slice is sampled at about this spacing
_SAMPLE_SPACING_MM = 4.0
# As a fraction of the reference intensity, above the background
_FOREGROUND_THRESHOLD = 0.25
# Slices with less foreground are at the ends of the head, where its shape changes quickly
_MIN_FOREGROUND_AREA_MM2 = 2000
# Of the foreground area on both sides of the slice
_MIN_AREA_RATIO = 0.2
# A slice difference is compared with this many differences on each side
_WINDOW_RADIUS = 3
# Of a difference. A nearby one that is this large belongs to the same peak
_MIN_SECOND_PEAK = 0.75
# Interpolation and the slab profile dim this many slices at each end of the data
_EDGE_SLICE_COUNT = 2
MAX_DIFFERENCE_RATIO = 1.6
# As a fraction of the reference intensity. A ratio of smaller differences shows no lost anatomy
_MIN_DIFFERENCE = 0.02


def check_slices(voxels: np.ndarray, spacing: np.ndarray) -> list[str]:
    """Look for blank and missing slices along each axis.

    Parameters
    ----------
    voxels
        Finite intensities of any contrast, shape (x, y, z).
    spacing
        Voxel size in mm, shape (3,).

    Returns
    -------
    list of str
        A warning for each axis with blank slices or, if there are none, with a discontinuity.
    """
    blank_warnings, discontinuity_warnings = [], []
    for axis in range(3):
        slices, min_count = sample_slices(voxels, spacing, axis)
        if (blank := find_blank_slices(slices, min_count)).size:
            blank_warnings.append(
                f"Slices are blank inside the head: {blank.size} along axis {axis}, from index "
                f"{blank[0]}, hold under {_MIN_AREA_RATIO:.0%} of the tissue area on either side."
            )
        ratios = compute_difference_ratios(slices, min_count)
        if ratios[index := ratios.argmax()] > MAX_DIFFERENCE_RATIO:
            discontinuity_warnings.append(
                f"Slices are missing, corrupt or out of order: slices {index} and {index + 1} "
                f"along axis {axis} differ "
                f"{format_exceeding(ratios[index], MAX_DIFFERENCE_RATIO, '.1f')} times as much as "
                f"nearby pairs (limit {MAX_DIFFERENCE_RATIO})."
            )
    return blank_warnings or discontinuity_warnings


def sample_slices(voxels: np.ndarray, spacing: np.ndarray, axis: int) -> tuple[np.ndarray, float]:
    """Subsample each slice along ``axis``.

    Returns
    -------
    slices
        Shape (slice, row, column), with the background at 0 and the reference intensity at 1.
    min_count
        The number of samples that cover ``_MIN_FOREGROUND_AREA_MM2``.
    """
    steps = np.maximum(np.rint(_SAMPLE_SPACING_MM / spacing), 1).astype(int)
    steps[axis] = 1
    sampled = np.moveaxis(voxels[:: steps[0], :: steps[1], :: steps[2]], axis, 0)
    slices = np.maximum(sampled, 0, order="C")
    slices -= slices.min()
    slices /= estimate_reference_intensity(slices[:, ::2, ::2]) or 1
    return slices, _MIN_FOREGROUND_AREA_MM2 / np.delete(steps * spacing, axis).prod()


def find_blank_slices(slices: np.ndarray, min_count: float) -> np.ndarray:
    """Return the indices of the slices that lack the foreground that lies on both sides."""
    counts = np.count_nonzero(slices > _FOREGROUND_THRESHOLD, axis=(1, 2))
    # A slice of one value is blank, whatever the value
    counts[np.ptp(slices, axis=(1, 2)) == 0] = 0
    enclosing = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    is_blank = counts < _MIN_AREA_RATIO * enclosing
    for (run,) in ndimage.find_objects(ndimage.label(is_blank)[0]):
        before, after = (
            counts[: run.start][-_EDGE_SLICE_COUNT:],
            counts[run.stop :][:_EDGE_SLICE_COUNT],
        )
        # Air between two bodies, such as the head and a wrapped nose, begins gradually
        is_blank[run] = min(before.max(), after.max()) >= max(min_count, 2 * counts[run].max())
    return np.flatnonzero(is_blank)


def compute_difference_ratios(slices: np.ndarray, min_count: float) -> np.ndarray:
    """Return each adjacent pair's mean absolute difference, relative to that of nearby pairs."""
    lower, upper = np.minimum(slices[:-1], slices[1:]), np.maximum(slices[:-1], slices[1:])
    # Zeros are excluded, because defacing, stripping and padding all leave flat edges
    is_compared = (lower > 0) & (upper > _FOREGROUND_THRESHOLD)
    counts = np.count_nonzero(is_compared, axis=(1, 2))
    differences = ((upper - lower) * is_compared).sum(axis=(1, 2)) / np.maximum(counts, 1)
    padded = np.pad(differences, 3 * _WINDOW_RADIUS)
    windows = sliding_window_view(padded, 6 * _WINDOW_RADIUS + 1)
    distances = np.abs(np.arange(windows.shape[1]) - 3 * _WINDOW_RADIUS)
    # The second largest: one corrupt slice raises two differences, and upsampling lowers many
    baseline, largest = np.sort(windows[:, (distances > 0) & (distances <= _WINDOW_RADIUS)]).T[-2:]
    distant = np.sort(windows[:, distances > _WINDOW_RADIUS])[:, -2]
    # A slice in the interhemispheric fissure raises two as well, but they rise toward it gradually
    is_gradual = (largest > _MIN_SECOND_PEAK * differences) & (baseline > distant) & (distant > 0)
    baseline[is_gradual] *= baseline[is_gradual] / distant[is_gradual]
    is_inner = ndimage.binary_erosion(counts >= min_count, iterations=_EDGE_SLICE_COUNT)
    is_valid = is_inner & (baseline > 0) & (differences > _MIN_DIFFERENCE)
    # The flank of a larger peak is judged with that peak
    is_valid &= differences > _MIN_SECOND_PEAK * largest
    return np.divide(differences, baseline, out=np.zeros_like(baseline), where=is_valid)

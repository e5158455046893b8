"""Repair of values that a magnitude image cannot have: NaN, infinite or negative."""

import numpy as np

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Image, get_data, make_image_like
from brainseg_bids.image.intensity import estimate_reference_intensity

_NEIGHBOR_OFFSETS = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
# Interpolation and noise rarely go below 0 by this fraction of the reference intensity
_UNDERSHOOT = 0.15
_MAX_UNDERSHOOT_FRACTION = 0.04
# In Hounsfield units
_CT_MAX_AIR, _CT_SOFT_TISSUE, _CT_MIN_BONE = -900, (0, 80), 300


def repair_intensities(image: Image) -> tuple[Image, list[str]]:
    """Return a finite image, and notes on what was changed.

    An isolated invalid voxel gets the mean of its neighbors. Other non-finite voxels become 0,
    and other negative ones stay, for the caller to treat as background.
    """
    voxels = get_data(image)
    notes = []
    if not (voxels.min() >= 0 and voxels.max() < np.inf):
        finite = np.isfinite(voxels)
        negative = finite & (voxels < 0)
        for count, defect in ((~finite).sum(), "NaN or infinite"), (negative.sum(), "negative"):
            if count:
                notes.append(f"{count:,} voxels were {defect}, and were not used.")
        voxels = np.where(finite, voxels, np.float32(0))
        _check_not_ct(voxels)
        _fill_isolated_voxels(voxels, negative | ~finite)
        _check_zero_level(voxels)
        image = make_image_like(voxels, image)
    if voxels.max() <= max(voxels.min(), 0):
        raise InputError("the image is empty: no voxel is brighter than the rest")
    return image, notes


def undo_signed_overflow(voxels: np.ndarray, slope: float) -> tuple[np.ndarray, list[str]]:
    """Restore unsigned 8- or 16-bit values that were stored in the signed type.

    Parameters
    ----------
    voxels
        Shape (x, y, z). It is not modified.
    slope
        The file's scale factor, by which ``voxels`` has been multiplied.

    Returns
    -------
    voxels
        The input, with the type's range added to each negative value if overflow is certain.
    notes
        One sentence if any value changed.
    """
    if not (minimum := voxels.min()) < 0:
        return voxels, []
    maximum = voxels.max()
    for bit_count in (8, 16):
        period = 2**bit_count * float(slope)
        if not -period / 2 <= minimum < -period / 4 < period / 4 < maximum < period / 2:
            continue
        # Overflow changes sign between the extremes of the range, and an offset does so near 0
        is_negative = voxels < 0
        is_crossing = is_negative[..., 1:] != is_negative[..., :-1]
        pairs = np.stack([voxels[..., 1:][is_crossing], voxels[..., :-1][is_crossing]])
        lower, upper = pairs.min(axis=0), pairs.max(axis=0)
        is_wrapped = (upper > period / 4) & (lower < -period / 4)
        # Padding with one negative value also gives large steps
        if is_wrapped.size and is_wrapped.mean() > 0.5 and np.ptp(lower) > 0:
            note = f"{is_negative.sum():,} voxels had overflowed int{bit_count}, and were restored."
            return np.where(is_negative, voxels + np.float32(period), voxels), [note]
    return voxels, []


def _check_not_ct(voxels: np.ndarray) -> None:
    sample = voxels[::4, ::4, ::4]
    head = sample[(sample > _CT_MAX_AIR) & (sample != 0)]
    if (
        head.size
        and np.mean(sample <= _CT_MAX_AIR) > 0.05
        and np.mean((head > _CT_SOFT_TISSUE[0]) & (head < _CT_SOFT_TISSUE[1])) > 0.3
        and np.mean(head > _CT_MIN_BONE) > 0.01
    ):
        raise InputError(
            "a CT image: its values are Hounsfield units, with air near -1000 and soft tissue "
            f"from {_CT_SOFT_TISSUE[0]} to {_CT_SOFT_TISSUE[1]}; an MR image is needed"
        )


def _check_zero_level(voxels: np.ndarray) -> None:
    negative = voxels[voxels < 0]
    if not negative.size or voxels.max() <= 0:
        return
    # A value that most negative voxels have is padding
    low = (negative != np.median(negative)) & (
        negative < -_UNDERSHOOT * estimate_reference_intensity(voxels.clip(0))
    )
    if low.sum() > _MAX_UNDERSHOOT_FRACTION * np.count_nonzero(voxels > 0):
        raise InputError(
            f"much of the image is negative ({low.sum():,} voxels, over "
            f"{_MAX_UNDERSHOOT_FRACTION:.0%} of the "
            "positive ones), so the intensities have been shifted or standardized; use the "
            "original magnitude image"
        )


def _fill_isolated_voxels(voxels: np.ndarray, is_invalid: np.ndarray) -> None:
    is_valid = np.pad(voxels > 0, 1).view(np.uint8)
    neighbor_counts = sum(np.roll(is_valid, tuple(step), (0, 1, 2)) for step in _NEIGHBOR_OFFSETS)
    indices = np.argwhere(is_invalid & (np.asarray(neighbor_counts)[1:-1, 1:-1, 1:-1] >= 5))
    neighbor_indices = (indices[:, None] + _NEIGHBOR_OFFSETS).clip(0, np.array(voxels.shape) - 1)
    values = voxels[tuple(np.moveaxis(neighbor_indices, -1, 0))].clip(0)
    voxels[tuple(indices.T)] = values.sum(axis=1) / (values > 0).sum(axis=1)

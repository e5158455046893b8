"""Which visits can be analyzed together, and the reasons to check their changes."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import connected_components

from brainseg_bids.image.grids import Grid, get_data
from brainseg_bids.labels import Tissue
from brainseg_bids.limits import format_exceeding
from brainseg_bids.longitudinal.visits import Visit

# Different people gave about 0.5, a small head and its mirror image 0.76, and one person's visits
# 0.95 or more.
MIN_CORRELATION = 0.8
_MIN_UNFLAGGED_CORRELATION = 0.9
_MAX_SPACING_PERCENT = 5
_MAX_CONTRAST_PERCENT = 5
_MAX_SCALE_PERCENT = 1.5


def find_mismatched_visits(names: Sequence[str], correlations: np.ndarray) -> dict[str, str]:
    """Return the reason for each visit outside the largest group of matching visits.

    Parameters
    ----------
    names : sequence of str
    correlations : ndarray of shape (visit, visit)

    Returns
    -------
    dict of str to str
        By name. It has every visit if no group is larger than all the others.
    """
    groups = connected_components(correlations >= MIN_CORRELATION, directed=False)[1]
    sizes = np.bincount(groups)
    is_ambiguous = np.count_nonzero(sizes == sizes.max()) > 1
    reasons = {}
    for name, group, row in zip(names, groups, correlations, strict=True):
        if is_ambiguous or group != sizes.argmax():
            others = groups != group if is_ambiguous else groups == sizes.argmax()
            reasons[name] = (
                "Its anatomy correlates at "
                f"{format_exceeding(row[others].max(), MIN_CORRELATION, '.2f')} with that of "
                f"{', '.join(np.array(names)[others])}, and the limit is {MIN_CORRELATION}: one "
                "of them may show another person, or have left and right exchanged."
            )
    return reasons


def find_weak_matches(correlations: Mapping[str, float]) -> list[str]:
    """Return a sentence for each included visit whose best correlation, by name, is still low."""
    return [
        f"The anatomy of {name} correlates at "
        f"{format_exceeding(value, _MIN_UNFLAGGED_CORRELATION, '.2f')} with that of the closest "
        f"visit; expected at least {_MIN_UNFLAGGED_CORRELATION}. Check for motion, a lesion or "
        "exchanged sides."
        for name, value in correlations.items()
        if value < _MIN_UNFLAGGED_CORRELATION
    ]


def find_warnings(visits: Mapping[str, Visit], scale_percents: Sequence[float]) -> list[str]:
    """Return a sentence for each difference in voxel size, contrast or scale beyond its limit."""
    spacings = [np.sort(Grid.from_image(v.maps["preproc"]).spacing) for v in visits.values()]
    contrasts = [_measure_contrast(visit) for visit in visits.values()]
    protocol = "A change of scanner or protocol can look like a change of volume."
    drift = "It was removed as scanner drift, which is wrong if the head grew."
    differences: list[tuple[str, ArrayLike, float, str]] = [
        ("voxel size", spacings, _MAX_SPACING_PERCENT, protocol),
        ("GM to WM intensity ratio", contrasts, _MAX_CONTRAST_PERCENT, protocol),
        ("overall volume", 100 + np.array(scale_percents), _MAX_SCALE_PERCENT, drift),
    ]
    return [
        f"{difference} {consequence}"
        for quantity, values, limit, consequence in differences
        if (difference := describe_difference(list(visits), quantity, values, limit))
    ]


def describe_difference(
    names: Sequence[str], quantity: str, values: ArrayLike, limit_percent: float
) -> str | None:
    """Return a sentence if the positive `values`, a number or row for each name, differ."""
    rows = np.reshape(values, (len(names), -1))
    percents = 100 * (rows.max(axis=0) / rows.min(axis=0) - 1)
    if percents.max() <= limit_percent:
        return None
    column = rows[:, percents.argmax()]
    high, low = names[int(column.argmax())], names[int(column.argmin())]
    return (
        f"The {quantity} of {high} exceeds that of {low} by "
        f"{format_exceeding(percents.max(), limit_percent, '.1f')}%, and the limit is "
        f"{limit_percent}%."
    )


def _measure_contrast(visit: Visit) -> float:
    image, labels = (get_data(visit.maps[name])[::2, ::2, ::2] for name in ("preproc", "dseg"))
    return float(np.median(image[labels == Tissue.GM]) / np.median(image[labels == Tissue.WM]))

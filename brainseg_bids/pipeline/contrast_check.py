"""Check that an image has the contrast that it is named for."""

from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, resample_volume
from brainseg_bids.image.sampling import find_largest_channel
from brainseg_bids.labels import Region
from brainseg_bids.parallel import map_in_threads
from brainseg_bids.pipeline.coarse_segmentation import CoarseSegmentation

_SAMPLE_SPACING_MM = 2.0
# Most cortical voxels include CSF, which is dark in both a T1w and a FLAIR
_CORTEX_PERCENTILE = 90
# As a fraction of the highest probability, so that small ventricles have a core too
_VENTRICLE_CORE = 0.7
# Measured: at most 0.91 in T1w images, and at least 1.00 in FLAIR images with 6 mm slices
MAX_T1W_GM_RATIO = 0.955


class ContrastRatios(NamedTuple):
    """The intensities of gray matter and of ventricular CSF, over that of white matter."""

    gm: float
    csf: float


# The ranges of the ratios. They overlap where CSF varies with the sequence's timing
_RANGES = {
    "T1w": ((0, MAX_T1W_GM_RATIO), (0, 0.9)),
    "T2w": ((MAX_T1W_GM_RATIO, inf), (1.4, inf)),
    "FLAIR": ((MAX_T1W_GM_RATIO, inf), (0, 0.85)),
    "PDw": ((MAX_T1W_GM_RATIO, inf), (0.65, 1.9)),
}


def measure_contrast(
    normalized: np.ndarray, box: Grid, segmentation: CoarseSegmentation, thread_count: int
) -> ContrastRatios:
    """Measure ``normalized``, the bias-corrected image (x, y, z) on ``box``."""
    grid = box.rescale(_SAMPLE_SPACING_MM)
    image = resample_volume(normalized, box, grid)
    resample = partial(resample_volume, source=segmentation.grid, target=grid)
    coarse = segmentation.probabilities * segmentation.brain
    probabilities = np.stack(map_in_threads(resample, coarse, thread_count))
    labels = find_largest_channel(probabilities)

    def compute_percentile(region: Region, percentile: float = 50) -> float:
        values = image[(labels == region) | (probabilities[region] == probabilities[region].max())]
        return max(float(np.percentile(values, percentile)), 1e-6)

    # A network may take any bright tissue for WM. It finds the cerebellum and brainstem by position
    wm, cerebellum = map(compute_percentile, (Region.CEREBRAL_WM, Region.CEREBELLAR_GM))
    ratios = [
        compute_percentile(Region.CEREBRAL_CORTEX, _CORTEX_PERCENTILE) / wm,
        cerebellum / wm,
        cerebellum / compute_percentile(Region.BRAINSTEM),
    ]
    ventricles = probabilities[Region.VENTRICLES]
    quartiles = np.percentile(image[ventricles >= _VENTRICLE_CORE * ventricles.max()], [25, 75])
    # Partial volume moves CSF toward WM, so the quartile that is farther from WM is purer
    csf = quartiles[np.abs(quartiles - wm).argmax()]
    return ContrastRatios(float(np.cbrt(np.prod(ratios))), float(csf / wm))


def check_contrast(ratios: ContrastRatios, contrast: str) -> None:
    """Raise ``InputError`` if ``ratios`` contradict ``contrast``, a BIDS suffix."""
    if not (violations := _list_violations(ratios, contrast)):
        return
    matches = [name for name in _RANGES if not _list_violations(ratios, name)]
    remedy = "it fits no supported contrast"
    if matches:
        remedy = (
            f"it looks like a {' or '.join(matches)}; if so, end its name with _{matches[0]}, or "
            f"give --contrast {matches[0]} to brainseg segment (in Python, contrast={matches[0]!r})"
        )
    name = "T1-weighted" if contrast == "T1w" else f"a {contrast} image"
    raise InputError(f"not {name}: {', and '.join(violations)}; {remedy}")


def _list_violations(ratios: ContrastRatios, contrast: str) -> list[str]:
    return [
        f"{tissue} is {ratio:.2f} times as bright as white matter "
        + (f"(minimum {low})" if ratio < low else f"(limit {high})")
        for tissue, ratio, (low, high) in zip(
            ("gray matter", "CSF"), ratios, _RANGES[contrast], strict=True
        )
        if not low <= ratio <= high
    ]

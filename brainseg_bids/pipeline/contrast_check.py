"""Check that an image has the contrast that it is named for."""

from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, resample_volume
from brainseg_bids.image.sampling import find_largest_channel
from brainseg_bids.labels import Region
from brainseg_bids.limits import format_exceeding
from brainseg_bids.parallel import map_in_threads
from brainseg_bids.pipeline.coarse_segmentation import CoarseSegmentation

_SAMPLE_SPACING_MM = 2.0
# Most cortical voxels include CSF, which is dark in both a T1w and a FLAIR
_CORTEX_PERCENTILE = 90
# As a fraction of the highest probability, so that small ventricles have a core too
_VENTRICLE_CORE = 0.7
# Measured: at most 0.952 in T1w images, and at least 0.97 in FLAIR images
MAX_T1W_GM_RATIO = 0.955
# Between these, the ratio is too weak as evidence to name another contrast
_AMBIGUOUS_GM_RATIOS = (0.92, 1.0)
# Without a cerebellum the cortex's ratio stands alone, and is about this much higher than the mean
_CORTEX_RATIO_EXCESS = 1.03
# Large lesions raise a FLAIR's WM, and so lower its GM ratio to that of a T1w, but not below this
_MIN_LESIONED_GM_RATIO = 0.88
_LESION_PERCENTILE = 98
# Measured: at most 1.18 in T1w images, and at least 1.36 in FLAIR images with large lesions
_MIN_LESION_RATIO = 1.27


class ContrastRatios(NamedTuple):
    """Intensities over that of white matter.

    They are those of gray matter, of ventricular CSF, and of the brightest white matter that both
    hemispheres have.
    """

    gm: float
    csf: float
    lesion: float = 1.0

    @property
    def has_bright_lesions(self) -> bool:
        """Whether lesions, which are dark in a T1w, explain a low ``gm``."""
        return self.gm > _MIN_LESIONED_GM_RATIO and self.lesion > _MIN_LESION_RATIO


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
    gm = compute_percentile(Region.CEREBRAL_CORTEX, _CORTEX_PERCENTILE) / wm
    if segmentation.has_cerebellum:
        gm = np.cbrt(gm * cerebellum**2 / wm / compute_percentile(Region.BRAINSTEM))
    else:
        gm /= _CORTEX_RATIO_EXCESS
    # In C order, the first half is the left hemisphere. An enhancing tumor lies in only one
    halves = np.array_split(image[labels == Region.CEREBRAL_WM], 2)
    lesion = min(np.percentile(half, _LESION_PERCENTILE) if half.size else 0 for half in halves)
    ventricles = probabilities[Region.VENTRICLES]
    quartiles = np.percentile(image[ventricles >= _VENTRICLE_CORE * ventricles.max()], [25, 75])
    # Partial volume moves CSF toward WM, so the quartile that is farther from WM is purer
    csf = quartiles[np.abs(quartiles - wm).argmax()]
    return ContrastRatios(float(gm), float(csf / wm), float(lesion / wm))


def check_contrast(ratios: ContrastRatios, contrast: str) -> None:
    """Raise ``InputError`` if ``ratios`` contradict ``contrast``, a BIDS suffix."""
    if not (violations := _list_violations(ratios, contrast)):
        return
    matches = [name for name in _RANGES if not _list_violations(ratios, name)]
    remedy = "it fits no supported contrast"
    is_ambiguous = _AMBIGUOUS_GM_RATIOS[0] < ratios.gm < _AMBIGUOUS_GM_RATIOS[1]
    if matches and is_ambiguous and not ratios.has_bright_lesions:
        remedy = "gray and white matter differ too little to tell its contrast; look at the image"
    elif matches:
        remedy = (
            f"it looks like a {' or '.join(matches)}; if so, end its name with _{matches[0]}, or "
            f"give --contrast {matches[0]} to brainseg segment (in Python, contrast={matches[0]!r})"
        )
    name = "T1-weighted" if contrast == "T1w" else f"a {contrast} image"
    raise InputError(f"not {name}: {', and '.join(violations)}; {remedy}")


def _list_violations(ratios: ContrastRatios, contrast: str) -> list[str]:
    bounds = dict(zip(("gray matter", "CSF"), _RANGES[contrast], strict=True))
    values = {"gray matter": ratios.gm, "CSF": ratios.csf}
    if ratios.has_bright_lesions and ratios.gm <= MAX_T1W_GM_RATIO:
        del values["gray matter"]
    if ratios.has_bright_lesions and contrast == "T1w":
        name = "lesion-like tissue in both hemispheres"
        values[name], bounds[name] = ratios.lesion, (0, _MIN_LESION_RATIO)
    return [
        f"{tissue} is {format_exceeding(ratio, low if ratio < low else high, '.2f')} times as "
        "bright as white matter " + (f"(minimum {low})" if ratio < low else f"(limit {high})")
        for tissue, ratio in values.items()
        for low, high in [bounds[tissue]]
        if not low <= ratio <= high
    ]

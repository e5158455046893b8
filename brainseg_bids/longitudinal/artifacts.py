"""Differences between aligned visits that are not anatomy, and that are not fully corrected."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from brainseg_bids.image.morphology import find_bounding_box, make_slices
from brainseg_bids.limits import format_exceeding
from brainseg_bids.longitudinal.alignment import Head
from brainseg_bids.longitudinal.checks import describe_difference
from brainseg_bids.registration.groupwise import measure_distortion
from brainseg_bids.registration.volumes import Volume

_DISTORTION_SPACING_MM = 2.5
# Over 100 mm. Rescans gave under 1%, and this moves the cerebellum's volume by about 1%
_MAX_DISTORTION_PERCENT = 2.5
_PURE_FRACTION = 0.9
# In voxels: the bands in which motion leaves ghosts and ringing reach from the others to the last
_RIPPLE_SIGMAS = (0.8, 2, 5)
# White noise in each band, over that in the finest detail
_NOISE_RATIOS = np.array([0.33, 0.1])
# Of the contrast between GM and WM. Rescans gave 2.6% and 0.95%; shifts of 0.3 mm 3.4% and 1.5%
_MAX_RIPPLE_PERCENTS = np.array([3.5, 1.2])
# In median absolute differences, which is 4 standard deviations
_LESION_SCALE = 6
_EDGE_SIGMA = 0.7
# The intensity model corrects less than this to within 0.5% of any volume
_MAX_SHARPNESS_PERCENT = 12
_CONSEQUENCE = "That can look like a change of volume."


def find_distortion(
    names: Sequence[str],
    heads: Sequence[Head],
    regions: Sequence[Sequence[Volume]],
    matrices: Sequence[np.ndarray],
) -> list[str]:
    """Warn of uneven scaling, which another position in a nonlinear gradient field gives.

    It must show in all `regions`, each a mask for each head. In the brain, atrophy is uneven too.
    """
    images = [head.image for head in heads]
    for masks in regions:
        slopes = measure_distortion(images, masks, matrices, _DISTORTION_SPACING_MM)
        percents = 100 * 100 * np.linalg.norm(slopes[:, None] - slopes, axis=2)
        if percents.max() <= _MAX_DISTORTION_PERCENT:
            return []
    first, second = np.unravel_index(percents.argmax(), percents.shape)
    return [
        f"The volume of {names[second]} relative to {names[first]} varies across the head by "
        f"{format_exceeding(percents.max(), _MAX_DISTORTION_PERCENT, '.1f')}% in 100 mm, and the "
        f"limit is {_MAX_DISTORTION_PERCENT}%. The head may have lain elsewhere in an uncorrected "
        f"gradient field. {_CONSEQUENCE}"
    ]


def find_motion_and_blur(aligned: Mapping[str, np.ndarray], fractions: np.ndarray) -> list[str]:
    """Warn of ripple in white matter, and of unequal sharpness.

    `aligned` has each visit's (x, y, z) image, by name, and `fractions` the mean GM, WM and CSF.
    """
    deep_wm = ndimage.minimum_filter(fractions[1], 3) > _PURE_FRACTION
    if not deep_wm.any():
        return []
    box = make_slices(*find_bounding_box(deep_wm))
    images, deep_wm, (gm, wm, _) = (
        [v[box] for v in aligned.values()],
        deep_wm[box],
        fractions[:, *box],
    )
    pure_gm, border = gm >= _PURE_FRACTION * gm.max(), np.minimum(gm, wm) > 0.2
    levels = [np.median(image[deep_wm]) for image in images]
    gaps = [abs(level - np.median(i[pure_gm])) for i, level in zip(images, levels, strict=True)]
    mean = sum(image / level for image, level in zip(images, levels, strict=True)) / len(images)
    weights = [ndimage.gaussian_filter(np.float32(deep_wm), s)[deep_wm] for s in _RIPPLE_SIGMAS]
    ripples, slopes = [], []
    for image, level, gap in zip(images, levels, gaps, strict=True):
        # From the mean of the other visits
        difference = (image / level - mean) * deep_wm * (len(images) / (len(images) - 1))
        # A lesion that changed is focal, but smoothing would spread it as ripple
        magnitudes = np.abs(difference)
        difference *= magnitudes <= _LESION_SCALE * np.median(magnitudes[deep_wm])
        fine, medium, coarse = (
            ndimage.gaussian_filter(difference, sigma)[deep_wm] / weight
            for sigma, weight in zip(_RIPPLE_SIGMAS, weights, strict=True)
        )
        details = difference[deep_wm] - fine, fine - coarse, medium - coarse
        noise, *bands = np.median(np.abs(details), axis=1) * 1.4826
        variances = np.square(bands) - np.square(_NOISE_RATIOS * noise)
        ripples.append(100 * np.sqrt(variances.clip(0)) * level / gap)
        smoothed = ndimage.gaussian_filter(image, _EDGE_SIGMA)
        slopes.append([np.abs(part[border]).mean() / gap for part in np.gradient(smoothed)])
    names, warnings = list(aligned), []
    band = (np.max(ripples, axis=0) / _MAX_RIPPLE_PERCENTS).argmax()
    percents, limit = np.array(ripples)[:, band], _MAX_RIPPLE_PERCENTS[band]
    if percents.max() > limit:
        # With two visits, the difference does not tell which one moved
        suspects = " or ".join(np.array(names)[percents > limit])
        warnings.append(
            f"The white matter of {suspects} has a ripple of "
            f"{format_exceeding(percents.max(), limit, '.1f')}% of its contrast with GM, as from "
            f"motion, and the limit is {limit}%. {_CONSEQUENCE}"
        )
    if difference_text := describe_difference(names, "sharpness", slopes, _MAX_SHARPNESS_PERCENT):
        warnings.append(f"{difference_text} {_CONSEQUENCE}")
    return warnings

"""Bring the FLAIRs of two visits to one grid, intensity scale, contrast and sharpness."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from brainseg_bids.image.grids import Grid, Image, resample_volume
from brainseg_bids.image.morphology import dilate_mask, fill_holes
from brainseg_bids.labels import MIN_WMH_FRACTION
from brainseg_bids.longitudinal.interpolation import SplineImage
from brainseg_bids.registration.groupwise import transform_volume
from brainseg_bids.registration.volumes import Volume

FRACTION_MAPS = ("gm", "wm", "wmh")
_DENOISING_MM = 0.6
_FIELD_SPACING_MM, _FIELD_SIGMA_MM = 4, 8
# In units of WM's intensity. Larger differences between visits are not bias
_MAX_FIELD_RESIDUAL = 0.2
_MIN_CONTRAST_ML = 0.1
_BLUR_ITERATION_COUNT = 2
# The figures show the matched images, so these end this near the tissue, and far from the face
_MARGIN_MM = 5

type Pair = list[np.ndarray]


class AlignedFlair(NamedTuple):
    """One visit on the common grid: its ``image``, which is 0 without data, and its fractions.

    ``erased`` has a point of each lesion that the user erased, in RAS mm of the grid.
    """

    image: np.ndarray
    gm: np.ndarray
    wm: np.ndarray
    wmh: np.ndarray
    erased: Sequence[Sequence[float]] = ()

    @classmethod
    def from_maps(
        cls, flair: Image, maps: Mapping[str, Image], transform: np.ndarray, grid: Grid
    ) -> AlignedFlair:
        """Resample ``flair`` and the ``FRACTION_MAPS`` of ``maps``.

        ``transform``, of shape (4, 4), maps RAS points of ``grid`` to those of the visit.
        """
        voxels, source = Volume.from_image(flair)
        # Suppressed CSF can be exactly 0, which elsewhere means that there is no data
        floor = np.float32(1e-3 * voxels.mean())
        voxels = np.maximum(voxels, floor) * fill_holes(voxels > 0)
        spline = SplineImage.from_volume(Volume(voxels, source), grid.spacing[0])
        has_data = spline.find_coverage(transform, grid)
        gm, wm, wmh = (
            transform_volume(Volume.from_image(maps[name]).crop_zeros(1), transform, grid)
            for name in FRACTION_MAPS
        )
        return cls(spline.resample(transform, grid, has_data) + floor * has_data, gm, wm, wmh)


def find_normal_wm(before: AlignedFlair, after: AlignedFlair) -> np.ndarray:
    """Return the mask of the voxels that are WM in both visits, and not near a lesion."""
    is_lesion = np.maximum(before.wmh, after.wmh) > MIN_WMH_FRACTION / 2
    has_data = np.minimum(before.image, after.image) > 0
    return (np.minimum(before.wm, after.wm) > 0.9) & has_data & ~dilate_mask(is_lesion, 2)


def match_flairs(
    before: AlignedFlair, after: AlignedFlair, grid: Grid
) -> tuple[AlignedFlair, AlignedFlair]:
    """Return both visits, denoised and with WM at 1. Neither is the reference."""
    has_data = np.minimum(before.image, after.image) > 0
    interior = ~dilate_mask(~has_data, 2)
    white = find_normal_wm(before, after) & interior
    gray = (np.minimum(before.gm, after.gm) > 0.8) & interior
    images = [
        ndimage.gaussian_filter(visit.image * has_data, _DENOISING_MM / grid.spacing)
        for visit in (before, after)
    ]
    images = [x / f for x, f in zip(images, _average_locally(images, white, grid), strict=True)]
    region = dilate_mask(np.minimum(before.wm, after.wm) > 0.5, 2) & interior
    for _ in range(_BLUR_ITERATION_COUNT):
        images = _match_blur(images, region)
    lesions = (np.minimum(before.wmh, after.wmh) >= MIN_WMH_FRACTION) & interior
    images = _match_contrast(images, gray, lesions, grid)
    # GM gives the remaining bias where there is little WM, as in the cerebellum
    stable = (white | gray) & (abs(images[1] - images[0]) < _MAX_FIELD_RESIDUAL)
    gain = np.sqrt(np.divide(*_average_locally(images, stable, grid)))
    interior &= dilate_mask(region | gray, round(_MARGIN_MM / grid.spacing[0]))
    return (
        before._replace(image=images[0] / gain * interior),
        after._replace(image=images[1] * gain * interior),
    )


def _average_locally(images: Pair, mask: np.ndarray, grid: Grid) -> Pair:
    """Return the smooth local mean of each image within ``mask``."""
    coarse = grid.rescale(_FIELD_SPACING_MM)

    def smooth_values(values: np.ndarray) -> np.ndarray:
        reduced = resample_volume(values, grid, coarse)
        # Far from the mask, the quotient of two of these tends to the global mean
        floor = 1e-3 * reduced.mean()
        return ndimage.gaussian_filter(reduced, _FIELD_SIGMA_MM / _FIELD_SPACING_MM) + floor

    weights = smooth_values(mask.astype(np.float32))
    means = (smooth_values(image * mask) / weights for image in images)
    return [resample_volume(mean, coarse, grid, extend=True) for mean in means]


def _match_blur(images: Pair, region: np.ndarray) -> Pair:
    """Along each axis, blur the image that is sharper within ``region``.

    A Gaussian of variance v adds v / 2 times the second derivative, so v is found by regression.
    """
    # A common blur leaves v unchanged, and keeps a difference in noise from passing for one
    first, second = (_add_blur(image, np.ones(3)) for image in images)
    mean = (first + second) / 2
    values = mean[region]
    curvatures = [ndimage.correlate1d(mean, [0.5, -1, 0.5], axis)[region] for axis in range(3)]
    # The further terms absorb a difference in contrast
    design = np.array([*curvatures, np.ones_like(values), values, values**2], float)
    difference = second[region] - first[region]
    variances = np.linalg.lstsq(design @ design.T, design @ difference)[0][:3]
    return [_add_blur(images[0], variances.clip(0)), _add_blur(images[1], (-variances).clip(0))]


def _add_blur(image: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Blur by ``variances`` in squared voxels. A sampled Gaussian falls short of small ones."""
    for axis, variance in enumerate(variances):
        for _ in range(step_count := int(np.ceil(2 * variance))):
            weight = variance / step_count / 2
            image = ndimage.correlate1d(image, [weight, 1 - 2 * weight, weight], axis)
    return image


def _match_contrast(images: Pair, gray: np.ndarray, lesions: np.ndarray, grid: Grid) -> Pair:
    """Equalize the brightness above WM, as far as GM and the shared lesions agree on its ratio.

    Lesions alone may have faded, and GM alone has too little contrast for a precise ratio.
    """
    log_ratios = []
    for mask in gray, lesions:
        if mask.sum() * grid.voxel_ml >= _MIN_CONTRAST_ML:
            first, second = (max(np.median(image[mask]) - 1, 1e-2) for image in images)
            log_ratios.append(np.log(second / first))
    if len(log_ratios) < 2:
        return images
    gain = np.float32(np.exp(np.median([0, *log_ratios]) / 2))
    return [x + (g - 1) * (x - 1).clip(0) for x, g in zip(images, (gain, 1 / gain), strict=True)]

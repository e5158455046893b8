"""How well two aligned images of any contrasts show the same anatomy."""

from itertools import pairwise

import numpy as np
from scipy import ndimage

from brainseg_bids.image.grids import Grid, resample_volume

_SPACING_MM = 2.0
# The brain's outline is alike in any two people
_EROSION_STEPS = 2
# Gyri lie in this band. They differ between people, and remain in thick slices
_BAND_SIGMAS_MM = (1.5, 4)
_BIAS_SIGMA_MM = 15
# They divide the reference into CSF, GM, WM and their mixtures
_KNOT_PERCENTILES = (1, 12, 30, 60, 95)
# Lesions are brighter than any tissue that the reference could predict
_CLIP_PERCENTILES = (1, 98)
_MIN_SAMPLE_COUNT = 1000


def correlate_detail(
    reference: np.ndarray, image: np.ndarray, mask: np.ndarray, grid: Grid
) -> float:
    """Return the multiple correlation of `image` with a piecewise linear function of `reference`.

    Both are band-pass filtered. The arrays are on `grid`, and `image` is NaN where it has no data.
    """
    coarse = grid.rescale(_SPACING_MM)
    region = resample_volume(mask & np.isfinite(image) & (reference > 0), grid, coarse) > 0.9
    region = ndimage.binary_erosion(region, iterations=_EROSION_STEPS)
    if region.sum() < _MIN_SAMPLE_COUNT:
        return 0.0

    def smooth_values(values: np.ndarray | float, sigma_mm: float) -> np.ndarray:
        volume = np.zeros(region.shape, np.float32)
        volume[region] = values
        return ndimage.gaussian_filter(volume, sigma_mm / _SPACING_MM, truncate=3)[region]

    weights = {sigma: smooth_values(1, sigma) for sigma in (*_BAND_SIGMAS_MM, _BIAS_SIGMA_MM)}

    def remove_bias(voxels: np.ndarray) -> np.ndarray:
        values = resample_volume(np.nan_to_num(voxels), grid, coarse)[region]
        return values * weights[_BIAS_SIGMA_MM] / smooth_values(values, _BIAS_SIGMA_MM).clip(1e-30)

    def filter_band(values: np.ndarray) -> np.ndarray:
        fine, smooth = (smooth_values(values, sigma) / weights[sigma] for sigma in _BAND_SIGMAS_MM)
        return fine - smooth

    source, target = remove_bias(reference), remove_bias(image)
    target = filter_band(target.clip(*np.percentile(target, _CLIP_PERCENTILES)))
    knots = np.percentile(source, _KNOT_PERCENTILES)
    predictors = [filter_band(source.clip(low, high)) for low, high in pairwise(knots)]
    # For an image that is more blurred than the reference
    blurred = smooth_values(source.clip(knots[0], knots[2]), _BAND_SIGMAS_MM[0])
    predictors.append(filter_band(blurred / weights[_BAND_SIGMAS_MM[0]]))
    design = np.column_stack([*predictors, np.ones(len(target))])
    prediction = design @ np.linalg.lstsq(design, target)[0]
    return float(prediction.std() / max(target.std(), 1e-6))

"""Statistics and arithmetic of intensities."""

import numpy as np


def estimate_reference_intensity(image: np.ndarray) -> float:
    """Return the 85th percentile of the voxels above the mean, which excludes most air."""
    return float(np.percentile(image[image >= image.mean()], 85))


def apply_cauchy_weights(
    weights: np.ndarray | float, residuals: np.ndarray, scale: float
) -> np.ndarray:
    """Lower the ``weights`` of outliers: to one half where a residual equals ``scale``."""
    return weights / (1 + np.square(residuals / scale))


def add_saturating(target: np.ndarray, values: np.ndarray) -> None:
    """Add ``values`` to ``target`` in place, up to 255. Both are uint8."""
    target += np.minimum(values, 255 - target)

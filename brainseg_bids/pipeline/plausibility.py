"""Statistics that tell whether a segmentation shows a whole, normally formed brain."""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from brainseg_bids.labels import Region
from brainseg_bids.pipeline.prior import Subclass, has_subclasses
from brainseg_bids.structures import SIDES

# The volumes here are sampled at about 2 mm, so these cubes are 14 and 30 mm wide
_RESIDUAL_WINDOW, _DENSITY_WINDOW = 7, 15
# The second grows with a larger cranium, as its cisterns do. A child's cortex is not thinner
_TYPICAL_CRANIUM_SAMPLE_COUNT = 1450_000 / 2**3
_SLAB_SLICE_COUNT = 3
_MIN_SLICE_SAMPLE_COUNT = 150
# As a fraction of WM's intensity. It keeps a residual finite where GM and WM are alike
_MIN_TISSUE_GAP = 0.25
_PURE_FRACTION = 0.8
_SYMMETRIC_CATEGORIES = {
    "wm_asymmetry": ("cerebral_wm",),
    "cortex_asymmetry": ("cerebral_cortex",),
    "nuclei_asymmetry": ("thalamus", "caudate", "putamen", "pallidum"),
    "cerebellum_asymmetry": ("cerebellar_cortex", "cerebellar_wm"),
}


def measure_shape(tissue: np.ndarray, spacing: np.ndarray) -> dict[str, float]:
    """Measure ``tissue``, the fraction (x, y, z) of brain, whose ``spacing`` (3,) is in mm."""
    variances = np.linalg.eigvalsh(np.cov((np.argwhere(tissue > 0.5) * spacing).T))
    return {
        "brain_ml": float(tissue.sum() * spacing.prod() / 1000),
        "elongation": float(np.sqrt(variances[-1] / variances[0])),
    }


def measure_proportions(volumes: Mapping[str, float], brain_volume: float) -> dict[str, float]:
    """Compare ``volumes``, by ``Structure.key``, between the sides and with ``brain_volume``."""
    totals = {
        name: [sum(volumes[f"{side}_{category}"] for category in categories) for side in SIDES]
        for name, categories in _SYMMETRIC_CATEGORIES.items()
    }
    return {"cerebellum_fraction": sum(totals["cerebellum_asymmetry"]) / brain_volume} | {
        name: 2 * abs(left - right) / (left + right or 1) for name, (left, right) in totals.items()
    }


def measure_densities(fractions: np.ndarray, prior: np.ndarray | None) -> dict[str, float]:
    """Measure the most solid body of GM, and of CSF. Both are thin sheets in a normal brain.

    ``fractions`` is (tissue, x, y, z), and ``prior`` is (channel, x, y, z) from 0 to 1.
    """
    (gm, wm, csf), window = fractions, _get_density_window(fractions)
    if prior is None:
        return {"gm_density": _find_peak_mean(gm > 0.5, window)}
    if has_subclasses(prior):
        # The network may take a mass for a white matter lesion
        gm = gm + np.minimum(prior[Subclass.LESION], wm)
    return {
        "gm_density": _find_peak_mean(gm * (1 - prior[Region.CEREBELLAR_GM]) > 0.5, window),
        "cavity_density": _find_peak_mean(csf * (1 - prior[Region.VENTRICLES]), window),
    }


def measure_residuals(
    image: np.ndarray, fractions: np.ndarray, prior: np.ndarray | None, contrast: str
) -> dict[str, float]:
    """Measure how well one intensity for each tissue explains the bias-corrected ``image``.

    The arrays are as in ``measure_densities``, and ``contrast`` is the image's BIDS suffix.
    """
    is_included = fractions.any(axis=0)
    expected = fractions
    if prior is not None:
        # The fitted fractions follow the intensities, and so would hide a fault in them
        expected = prior[[Region.CEREBRAL_CORTEX, Region.CEREBRAL_WM, Region.VENTRICLES]]
        if has_subclasses(prior):
            expected[1] -= prior[Subclass.LESION]
    is_pure = [tissue >= _PURE_FRACTION * tissue.max() for tissue in expected * is_included]
    gm, wm, csf = (max(float(np.median(image[selection])), 1e-9) for selection in is_pure)
    residual = (image / wm - 1) * is_pure[1]
    statistics = {
        "slab_residual": _find_peak_slab_mean(residual, is_pure[1])
        / max(abs(gm / wm - 1), _MIN_TISSUE_GAP)
    }
    # White matter lesions are brighter than any normal tissue in the other contrasts
    if contrast == "T1w":
        excess = (image / wm - 1) * (fractions[0] + fractions[1] > _PURE_FRACTION)
        statistics["excess_intensity"] = _find_peak_mean(excess, _RESIDUAL_WINDOW)
        if prior is not None:
            # Thick slices mix brighter tissue into most voxels of the ventricles
            purest_csf = float(np.percentile(image[is_pure[2]], 25))
            statistics |= {"t1w_gm_ratio": gm / wm, "t1w_csf_ratio": purest_csf / wm}
            # The network may divide a uniform mass into plausible gyri, but intensities do not
            is_gray = (image > (csf + gm) / 2) & (image < (gm + wm) / 2) & is_included
            statistics["gm_intensity_density"] = _find_peak_mean(
                is_gray & (prior[Region.CEREBELLAR_GM] < 0.5), _get_density_window(fractions)
            )
    return statistics


def _get_density_window(fractions: np.ndarray) -> int:
    volume_ratio = fractions.sum(dtype=float) / _TYPICAL_CRANIUM_SAMPLE_COUNT
    return round(_DENSITY_WINDOW * max(float(np.cbrt(volume_ratio)), 1))


def _find_peak_mean(values: np.ndarray, window: int) -> float:
    return float(ndimage.uniform_filter(values, window, np.float32, mode="constant").max())


def _find_peak_slab_mean(values: np.ndarray, selection: np.ndarray) -> float:
    """Return the largest absolute mean of ``values`` over ``selection`` in a slab of any axis."""
    peak = 0.0
    for axes in (0, 1), (0, 2), (1, 2):
        sums, counts = (
            ndimage.uniform_filter1d(array.sum(axis=axes, dtype=float), _SLAB_SLICE_COUNT)
            for array in (values, selection)
        )
        is_valid = counts >= _MIN_SLICE_SAMPLE_COUNT
        peak = np.abs(sums[is_valid] / counts[is_valid]).max(initial=peak)
    return float(peak)

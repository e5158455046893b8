"""The ``network_mask`` stage."""

from functools import partial

import numpy as np
from scipy import ndimage

from brainseg_bids.image.grids import Grid, Image, get_data, resample_volume
from brainseg_bids.image.morphology import (
    dilate_mask,
    fill_along_axes,
    fill_holes,
    find_largest_component,
)
from brainseg_bids.labels import Region
from brainseg_bids.networks.contract import COARSE_MM, ModelConstants
from brainseg_bids.parallel import call_in_threads
from brainseg_bids.pipeline.masker import MaskOutputs, compute_roi_mask
from brainseg_bids.pipeline.prior import compute_pure_median

# Voxels by which the mask may grow toward the edge of a stripped image
_STRIPPED_DILATION_STEPS = 4
# In voxels from a cut. Interpolation darkens the outermost, which is then classified as GM
_RIM_WIDTH = 3
# Below this probability, a voxel that is darker than this fraction of CSF is bone
_CONFIDENT_THRESHOLD = 127
_MAX_BONE_FRACTION = 0.7
# As a fraction of WM's intensity, where CSF is bright
_MAX_BONE_INTENSITY = 0.25


def network_mask(
    prior: Image,
    coarse_mask: Image,
    levelled: Image,
    is_stripped: bool,
    threads: int,
    model_constants: dict[str, float] | None = None,
) -> MaskOutputs:
    """Compute the brain mask from the tissue network's probabilities.

    Parameters
    ----------
    prior
        Class probabilities from 0 to 255: background, then each ``Region``.
    coarse_mask
        Brain mask from the coarse network.
    levelled
        The primary image, cropped and bias-corrected, with WM near 1.
    is_stripped
        Whether the input is skull-stripped, in which case the mask extends to its edge.
    threads
        Number of threads.
    model_constants
        The fields of the tissue network's ``ModelConstants``.
    """
    box, probabilities = Grid.from_image(prior), get_data(prior)
    image = get_data(levelled)
    has_signal = image > 0
    roi_mask = compute_roi_mask(coarse_mask, box)
    constants = ModelConstants(**model_constants or {})
    mask = _find_intracranial_voxels(probabilities, image, roi_mask, box, constants)
    mask &= roi_mask & has_signal
    if is_stripped and has_signal[~roi_mask].mean() < 0.1:
        mask = dilate_mask(mask, _STRIPPED_DILATION_STEPS) & has_signal
    mask = find_largest_component(mask)
    # Filling the holes first would add nothing to the span
    mask, span = call_in_threads(
        [partial(fill_holes, mask), partial(fill_along_axes, mask)], threads
    )

    # A cut through the brain, padded with zeros, exposes WM. Skull stripping does so only
    # in fissures and ventricles
    exposed_wm = (probabilities[Region.CEREBRAL_WM] > 200) & dilate_mask(
        ~has_signal & ~span, _RIM_WIDTH
    )
    area = float(np.count_nonzero(exposed_wm) / (_RIM_WIDTH - 1) * box.spacing.mean() ** 2)
    return MaskOutputs(
        box.make_image(mask), {}, is_intracranial_mask=not is_stripped, zeroed_area_mm2=area
    )


def _find_intracranial_voxels(
    probabilities: np.ndarray,
    image: np.ndarray,
    roi_mask: np.ndarray,
    box: Grid,
    constants: ModelConstants,
) -> np.ndarray:
    inside = (255 - probabilities[0]) * roi_mask
    tissue = probabilities[Region.CEREBRAL_CORTEX : Region.VENTRICLES].sum(axis=0, dtype=np.uint16)
    # Smoothing closes the gaps of low probability at nerves and vessels
    coarse = box.rescale(COARSE_MM)
    smoothed = ndimage.gaussian_filter(resample_volume(inside, box, coarse), 0.85, mode="constant")
    is_possible = (inside > int(255 * constants.intracranial_threshold)) | (
        resample_volume(smoothed, coarse, box) > 255 * constants.smoothed_threshold
    )
    fluid = compute_pure_median(image[:, ::2, ::2], probabilities[Region.VENTRICLES, :, ::2, ::2])
    is_possible &= image > min(_MAX_BONE_FRACTION * fluid, _MAX_BONE_INTENSITY)
    is_tissue = tissue > int(255 * constants.tissue_threshold)
    return is_possible | (inside > _CONFIDENT_THRESHOLD) | is_tissue

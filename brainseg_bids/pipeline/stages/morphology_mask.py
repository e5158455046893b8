"""The ``morphology_mask`` stage."""

from typing import NoReturn

import numpy as np

from brainseg_bids.algorithms import stripping
from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, Image, get_data, resample_volume
from brainseg_bids.image.morphology import find_bounding_box, find_largest_component
from brainseg_bids.image.skull import is_skull_stripped
from brainseg_bids.labels import MAX_BRAIN_VOLUME_ML
from brainseg_bids.limits import format_exceeding
from brainseg_bids.pipeline.masker import StrippingOutputs
from brainseg_bids.pipeline.stages.nonzero_mask import crop_to_mask, find_nonzero_voxels
from brainseg_bids.settings import Settings

_MIN_MASK_VOLUME_ML = 300
_MIN_WM_VOLUME_ML = 40
# The 5th percentile of WM depth is 7 to 11 mm in stripped images, and 15 to 28 mm in heads
_MAX_STRIPPED_DEPTH_MM = 12.5
_MAX_LENGTH_MM = 215
_MIN_COMPACTNESS = 0.9


def morphology_mask(native: Image, conformed: Image, settings: Settings) -> StrippingOutputs:
    """Compute the brain mask by thresholds and morphology, and check its size and shape.

    Parameters
    ----------
    native
        The primary image on its own grid.
    conformed
        The primary image on the working grid.
    settings
        The method's options.
    """
    options, grid = settings.stripping, Grid.from_image(conformed)
    mm, coarse = options.mask_grid_mm, grid.rescale(options.mask_grid_mm)
    image = resample_volume(get_data(conformed), grid, coarse)
    head = stripping.estimate_head(image, mm)
    if head is None or head.white_matter.sum() * coarse.voxel_ml < _MIN_WM_VOLUME_ML:
        _raise_mask_error("no bright white matter was found, so this may not be a T1-weighted head")

    # Morphology would erode a brain that has nothing around it
    if np.percentile(head.depth[head.white_matter], 5) < _MAX_STRIPPED_DEPTH_MM:
        mask = find_largest_component(find_nonzero_voxels(native, conformed))
        if mask.sum() * grid.voxel_ml > MAX_BRAIN_VOLUME_ML:
            _raise_mask_error("what seems to be white matter lies just under the skin")
        _check_mask(resample_volume(mask, grid, coarse, order=0), head, mm)
        return StrippingOutputs(crop_to_mask(mask, grid), {}, is_stripped=True)

    operations = stripping.Morphology(mm, slices=options.mask_form == "slices")
    if options.outline == "watershed":
        tissue = stripping.run_watershed(head, mm)
    else:
        tissue = stripping.threshold_above_meninges(operations.apply_median_filter(image))
    brain = stripping.remove_spinal_cord(operations.apply_opening(tissue, options.opening_mm), mm)
    brain = operations.apply_closing(brain, options.closing_mm)
    _check_mask(brain, head, mm)
    if np.mean(head.depth[brain] < stripping.SKIN_MM) > 0.01:
        _raise_mask_error("it reaches the skin")
    box = grid.crop(*grid.find_bounding_box(coarse.crop(*find_bounding_box(brain, 3))))
    mask_image = crop_to_mask(resample_volume(brain, coarse, box) >= 0.5, box)
    return StrippingOutputs(mask_image, {}, is_skull_stripped(image, coarse.spacing, brain))


def _check_mask(brain: np.ndarray, head: stripping.HeadEstimate, mm: float) -> None:
    if not _MIN_MASK_VOLUME_ML <= (volume_ml := brain.sum() * mm**3 / 1000) <= MAX_BRAIN_VOLUME_ML:
        bound_ml = np.clip(volume_ml, _MIN_MASK_VOLUME_ML, MAX_BRAIN_VOLUME_ML)
        _raise_mask_error(
            f"it holds {format_exceeding(volume_ml, bound_ml, '.0f')} mL "
            f"(limits {_MIN_MASK_VOLUME_ML} to {MAX_BRAIN_VOLUME_ML} mL)"
        )
    if (excluded_fraction := 1 - brain[head.white_matter].mean()) > 0.02:
        _raise_mask_error(
            f"it leaves out {format_exceeding(excluded_fraction, 0.02, '.0%')} of the white "
            "matter (limit 2%)"
        )
    length, compactness = stripping.measure_shape(brain, mm)
    if length > _MAX_LENGTH_MM:
        _raise_mask_error(
            f"it is {format_exceeding(length, _MAX_LENGTH_MM, '.0f')} mm long (limit "
            f"{_MAX_LENGTH_MM} mm)"
        )
    if compactness < _MIN_COMPACTNESS:
        _raise_mask_error(
            f"its compactness is {format_exceeding(compactness, _MIN_COMPACTNESS, '.2f')} "
            f"(minimum {_MIN_COMPACTNESS})"
        )


def _raise_mask_error(reason: str) -> NoReturn:
    raise InputError(
        f"morphology gave no plausible brain mask: {reason}; "
        "try --set mask=network, or supply a mask"
    )

"""The ``apply_edits`` stage.

An edit is the set of voxels in which a user's file differs from the automatic result. Nothing is
fitted again, so every other voxel keeps its values.
"""

from typing import Any, NamedTuple

import numpy as np

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import (
    Grid,
    Image,
    get_data,
    make_image_like,
    reorder_axes,
    resample_volume,
)
from brainseg_bids.image.label_maps import find_unique_labels, read_labels
from brainseg_bids.image.reading import Source, check_native_grid, get_filename, read_mask
from brainseg_bids.labels import MIN_WMH_FRACTION, Region, Tissue
from brainseg_bids.limits import check_limits
from brainseg_bids.methods import describe_edits
from brainseg_bids.pipeline import Metadata
from brainseg_bids.pipeline.editing import EditableMaps
from brainseg_bids.structures import STRUCTURES

_MAX_LISTED_COUNT = 5


class ApplyEditsOutputs(NamedTuple):
    brain: Image
    dseg: Image
    gm: Image
    wm: Image
    csf: Image
    uncertain: Image
    regions: Image | None
    structures: Image | None
    wmh: Image | None
    wmh_mask: Image | None
    fractions: Image
    prior: Image | None
    region_fractions: dict[str, float] | None
    structure_fractions: dict[str, list[float]] | None
    facts: Metadata


def apply_edits(
    preproc: Image,
    dseg: Image,
    gm: Image,
    wm: Image,
    csf: Image,
    uncertain: Image,
    fractions: Image,
    prior: Image | None = None,
    regions: Image | None = None,
    structures: Image | None = None,
    wmh: Image | None = None,
    best_regions: Image | None = None,
    best_structures: Image | None = None,
    region_fractions: dict[str, float] | None = None,
    structure_fractions: dict[str, list[float]] | None = None,
    brain_mask: Source | None = None,
    is_edited_mask: bool = False,
    edited_structures: Source | None = None,
    edited_wmh: Source | None = None,
) -> ApplyEditsOutputs:
    """Apply the user's corrections of the brain mask, the structures and the lesions, in turn.

    Parameters
    ----------
    preproc, dseg, gm, wm, csf, uncertain, regions, structures, wmh
        The automatic maps, on the native grid.
    fractions, prior
        On the working grid. They follow the edits, so that the result's plausibility does.
    best_regions, best_structures
        Each tissue's most probable region and structure, on the working grid.
    region_fractions, structure_fractions
        Each region's and structure's fraction of the tissues' volumes.
    brain_mask, is_edited_mask
        A supplied mask, and whether it is a correction of the automatic one.
    edited_structures, edited_wmh
        Corrected copies of ``structures`` and of the mask of ``wmh``, in any axis order.
    """
    images = {"dseg": dseg, "gm": gm, "wm": wm, "csf": csf, "uncertain": uncertain}
    optional = {"regions": regions, "structures": structures, "wmh": wmh}
    images |= {name: image for name, image in optional.items() if image is not None}
    grid = Grid.from_image(dseg)
    if wmh is None and edited_wmh is not None:
        images["wmh"] = make_image_like(np.zeros(grid.shape, np.float32, "F"), dseg)
    automatic = EditableMaps({name: get_data(image) for name, image in images.items()}, grid)
    has_edits = is_edited_mask or edited_structures is not None or edited_wmh is not None
    edited = EditableMaps.from_images(images) if has_edits else automatic
    counts, ignored_count = {}, 0
    is_excluded = automatic.lesion_mask
    if brain_mask is not None:
        mask = reorder_axes(*read_mask(brain_mask, grid), grid)
        if is_edited_mask:
            counts["brain_mask"] = edited.apply_brain_mask(mask, get_data(preproc))
            # Where the mask is unchanged, a structure may still be drawn beyond it
            mask = mask | (get_data(dseg) == 0)
        is_excluded |= ~mask
    if edited_structures is not None:
        labels = _read_structures(edited_structures, automatic)
        # The file may be a copy of the automatic labels, or of those that the edited mask gave
        is_changed = labels != automatic.arrays["structures"]
        is_changed &= labels != edited.arrays["structures"]
        ignored_count += int((is_changed & is_excluded).sum())
        counts["edited_structures"] = edited.apply_structures(labels, is_changed & ~is_excluded)
    if edited_wmh is not None:
        mask = reorder_axes(*read_mask(edited_wmh, grid), grid)
        is_added = mask & (automatic.arrays["wmh"] < MIN_WMH_FRACTION)
        is_excluded |= edited.arrays["dseg"] == 0
        ignored_count += int((is_added & is_excluded).sum())
        counts["edited_wmh"] = edited.apply_lesions(mask, is_added & ~is_excluded)

    if any(counts.values()):
        fractions = automatic.update_fractions(fractions, edited)
    if any(counts.values()) and prior is not None and regions is not None:
        prior = automatic.update_prior(prior, edited)
    if any(counts.values()) and region_fractions and best_regions is not None:
        region_fractions = _update_regions(region_fractions, best_regions, automatic, edited)
    if any(counts.values()) and structure_fractions and best_structures is not None:
        structure_fractions = _update_structures(
            structure_fractions, best_structures, automatic, edited
        )
    arrays = edited.arrays | {"brain": (edited.arrays["dseg"] > 0).view(np.uint8)}
    if "wmh" in arrays:
        arrays["wmh_mask"] = (arrays["wmh"] >= MIN_WMH_FRACTION).view(np.uint8)
    maps: dict[str, Any] = dict.fromkeys([*optional, "wmh_mask"])
    maps |= {name: make_image_like(voxels, dseg) for name, voxels in arrays.items()}
    return ApplyEditsOutputs(
        **maps,
        fractions=fractions,
        prior=prior,
        region_fractions=region_fractions,
        structure_fractions=structure_fractions,
        facts=_build_metadata(counts, ignored_count, automatic, edited),
    )


def _read_structures(source: Source, automatic: EditableMaps) -> np.ndarray:
    """Read edited labels as uint8, in the axis order of ``automatic``."""
    path = get_filename(source)
    if "structures" not in automatic.arrays:
        raise InputError("the model names no structures, so there are none to edit", path)
    labels, grid = read_labels(source)
    check_native_grid(grid, automatic.grid, source, "label image")
    if unknown := sorted(find_unique_labels(labels) - {0, *(s.label for s in STRUCTURES)}):
        raise InputError(
            f"unknown labels {', '.join(map(str, unknown[:_MAX_LISTED_COUNT]))}; expected 0 or "
            "an index of desc-structures_dseg.tsv",
            path,
        )
    return reorder_axes(labels.astype(np.uint8), grid, automatic.grid)


def _measure_change(
    name: str, minor_labels: np.ndarray, automatic: EditableMaps, edited: EditableMaps
) -> np.ndarray:
    """Return the change in the volumes of the label map ``name``, in voxels, as (label, tissue).

    ``minor_labels``, of shape (tissue, x, y, z), has the label of each tissue in each voxel.
    """
    indices = automatic.find_changed_voxels(edited)
    before = np.array([labels[indices] for labels in minor_labels])
    # A structure may hold several tissues of one voxel
    after = np.where(
        before == automatic.arrays[name][indices], edited.arrays[name][indices], before
    )
    return edited.sum_by_label(name, indices, after) - automatic.sum_by_label(name, indices, before)


def _resample_labels(image: Image, grid: Grid) -> np.ndarray:
    return resample_volume(get_data(image), Grid.from_image(image), grid, order=0)


def _update_regions(
    fractions: dict[str, float], best: Image, automatic: EditableMaps, edited: EditableMaps
) -> dict[str, float]:
    labels = _resample_labels(best, edited.grid)
    for tissue, tissue_labels in zip(Tissue, labels, strict=True):
        tissue_labels[tissue_labels == 0] = tissue.main_region
    change = _measure_change("regions", labels, automatic, edited)
    before, after = automatic.sum_tissues(), edited.sum_tissues()
    return {
        region.label: float(
            max(fractions[region.label] * before[index] + change[region, index], 0) / after[index]
        )
        for region in Region
        for index in [region.tissue - 1]
    }


def _update_structures(
    fractions: dict[str, list[float]], best: Image, automatic: EditableMaps, edited: EditableMaps
) -> dict[str, list[float]]:
    change = _measure_change("structures", _resample_labels(best, edited.grid), automatic, edited)
    before, after = automatic.sum_tissues(), edited.sum_tissues()
    old_labels, new_labels = (
        find_unique_labels(m.arrays["structures"]) for m in (automatic, edited)
    )
    result = {}
    for structure in STRUCTURES:
        volumes = fractions[structure.key] * before + change[structure.label]
        # A volume includes partial volumes beyond the label, which must not outlive it
        is_erased = volumes.sum() < 0 or structure.label in old_labels - new_labels
        result[structure.key] = (volumes * (not is_erased) / after).tolist()
    return result


def _build_metadata(
    counts: dict[str, int], ignored_count: int, automatic: EditableMaps, edited: EditableMaps
) -> Metadata:
    notes, warnings = [], []
    if description := describe_edits(counts):
        notes.append(f"Edited by hand: {description}.")
    if description and "structures" in edited.arrays:
        before, after = (maps.arrays["structures"] for maps in (automatic, edited))
        is_changed = before != after
        labels = {*np.unique(before[is_changed]), *np.unique(after[is_changed])}
        if names := [structure.name for structure in STRUCTURES if structure.label in labels]:
            notes.append(f"The edits changed the labels {', '.join(names)}.")
    if ignored_count:
        warnings.append(
            f"{ignored_count} edited voxels were not used, because they lie outside the brain "
            "mask or in the supplied lesion mask."
        )
    voxel_count = np.count_nonzero(automatic.arrays["dseg"])
    warnings += check_limits(
        {
            "edited_mask_fraction": counts.get("brain_mask", 0) / voxel_count,
            "edited_structure_fraction": counts.get("edited_structures", 0) / voxel_count,
        }
    )
    metadata: Metadata = {"Notes": notes, "Warnings": warnings}
    if counts:
        metadata["Edits"] = counts
    if counts.get("edited_wmh"):
        metadata["ErasedLesions"] = automatic.locate_erased_lesions(edited)
    return metadata

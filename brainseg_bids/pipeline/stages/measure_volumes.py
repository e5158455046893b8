"""The ``measure_volumes`` stage."""

from typing import NamedTuple

import numpy as np

from brainseg_bids.image.grids import Grid, Image, get_data
from brainseg_bids.labels import LESION, Region, Tissue
from brainseg_bids.limits import format_exceeding
from brainseg_bids.pipeline import Metadata
from brainseg_bids.structures import STRUCTURES

# Above the cross-section of a brainstem, or the rim that touches a tight crop
_MAX_CUT_AREA_MM2 = 400


class MeasureVolumesOutputs(NamedTuple):
    facts: Metadata


def measure_volumes(
    native: Image,
    dseg: Image,
    gm: Image,
    wm: Image,
    csf: Image,
    is_intracranial_mask: bool,
    zeroed_area_mm2: float,
    sides_known: bool,
    wmh: Image | None = None,
    structure_fractions: dict[str, list[float]] | None = None,
    region_fractions: dict[str, float] | None = None,
) -> MeasureVolumesOutputs:
    """Sum the volumes in mL from the native maps, and detect a truncated brain.

    Parameters
    ----------
    native
        The primary image on its own grid.
    dseg, gm, wm, csf
        Labels and volume fractions on the grid of ``native``.
    is_intracranial_mask
        Whether the mask follows the dura.
    zeroed_area_mm2
        Area of the tissue that borders zero padding.
    sides_known
        Whether the header tells left from right. If not, sided volumes are None.
    wmh
        The fraction of white matter lesion, on the grid of ``native``.
    structure_fractions
        Each structure's fraction of each tissue, by ``Structure.key``.
    region_fractions
        Each region's fraction of its tissue, by ``Region.label``.
    """
    grid, labels = Grid.from_image(native), get_data(dseg)
    voxel_count = np.count_nonzero(labels)
    volumes: dict[str, float | None] = {}
    tissue_ml = {
        tissue: float(get_data(image).sum(dtype=float)) * grid.voxel_ml
        for tissue, image in zip(Tissue, (gm, wm, csf), strict=True)
    }
    volumes |= {tissue.name: ml for tissue, ml in tissue_ml.items()}
    volumes["Brain"] = tissue_ml[Tissue.GM] + tissue_ml[Tissue.WM]
    volumes["Intracranial"] = voxel_count * grid.voxel_ml if is_intracranial_mask else None
    volumes["Lesion"] = np.count_nonzero(labels == LESION) * grid.voxel_ml or None
    volumes["WMH"] = None if wmh is None else get_data(wmh).sum(dtype=float) * grid.voxel_ml
    structures = {
        s.key: round(float(np.dot(structure_fractions[s.key], list(tissue_ml.values()))), 3)
        if sides_known or not s.side
        else None
        for s in STRUCTURES
        if structure_fractions
    }
    regions = {
        r.label: round(tissue_ml[r.tissue] * region_fractions[r.label], 3)
        for r in Region
        if region_fractions
    }

    cut_mm2 = max(_measure_edge_area(labels, grid), zeroed_area_mm2)
    is_incomplete = bool(cut_mm2 > _MAX_CUT_AREA_MM2)
    note = "Part of the brain lies outside the image, so the volumes are incomplete."
    warning = (
        "The brain is incomplete: the image cuts "
        f"{format_exceeding(cut_mm2, _MAX_CUT_AREA_MM2, '.0f')} mm² of tissue (limit "
        f"{_MAX_CUT_AREA_MM2} mm²)."
    )
    return MeasureVolumesOutputs(
        {
            "Volumes": {
                name: None if ml is None else round(float(ml), 3) for name, ml in volumes.items()
            },
            "RegionVolumes": regions,
            "StructureVolumes": structures,
            "CutBrainArea": round(cut_mm2),
            "Incomplete": is_incomplete,
            "Notes": [note] if is_incomplete else [],
            "Warnings": [warning] if is_incomplete else [],
        }
    )


def _measure_edge_area(labels: np.ndarray, grid: Grid) -> float:
    """Return the largest area of GM and WM, in mm², on any face of the image."""
    return max(
        float(np.isin(np.moveaxis(labels, axis, 0)[end], (Tissue.GM, Tissue.WM)).sum())
        * float(np.delete(grid.spacing, axis).prod())
        for axis in range(3)
        for end in (0, -1)
    )

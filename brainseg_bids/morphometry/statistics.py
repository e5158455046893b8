"""Tissue volumes and mean cortical thickness for the labels of any native label image."""

from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from brainseg_bids.image.grids import Grid, Image, get_data
from brainseg_bids.morphometry.thickness import check_same_grid

# A label with less measured cortex than this only touches the cortex, and gets no thickness
MIN_CORTEX_AREA_MM2 = 10.0


class LabelStatistics(NamedTuple):
    """The measurements of one label, or of one group of labels.

    Attributes
    ----------
    volume_ml
        The volume of its voxels.
    gm_ml, wm_ml, csf_ml
        Sums of the volume fractions over its voxels.
    thickness_mm
        The area-weighted mean over its cortex; None if it has under ``MIN_CORTEX_AREA_MM2``.
    """

    volume_ml: float
    gm_ml: float
    wm_ml: float
    csf_ml: float
    thickness_mm: float | None


def summarize_labels[Key: Hashable](
    labels: Image,
    groups: Mapping[Key, Collection[int]],
    gm: Image,
    wm: Image,
    csf: Image,
    thickness: Image | None = None,
) -> dict[Key, LabelStatistics]:
    """Measure tissue volumes and mean thickness in each group of labels.

    Parameters
    ----------
    labels : (x, y, z)
        Integer labels, in any data type. 0 is the background.
    groups
        The labels of each row of the result, such as a lobe's parcels or, for an atlas,
        ``{index: [index] for index in indices}``. Groups may overlap.
    gm, wm, csf : (x, y, z)
        Volume fractions on the same grid.
    thickness : (x, y, z), optional
        The image from ``measure_thickness``, in mm.

    Returns
    -------
    dict
        One entry for each key of ``groups``, in the same order. Absent labels have volumes of 0.
    """
    check_same_grid(gm, labels=labels, wm=wm, csf=csf, thickness=thickness)
    # NIfTI is in Fortran order, so masking the transpose reads memory in sequence
    voxel_ml, mask = Grid.from_image(gm).voxel_ml, get_data(labels).T != 0
    present_labels, indices = np.unique(get_data(labels).T[mask], return_inverse=True)
    fractions = [get_data(image).T[mask] for image in (gm, wm, csf)]
    values = np.zeros(len(indices)) if thickness is None else get_data(thickness).T[mask]
    cortex_mm3 = fractions[0] * (values > 0) * (1000 * voxel_ml)
    # Volume divided by thickness is area. A mean over voxels would overweight thick cortex
    areas_mm2 = cortex_mm3 / np.where(values > 0, values, 1)
    sums = np.array(
        [np.bincount(indices, weights) for weights in (None, *fractions, cortex_mm3, areas_mm2)]
    )

    def summarize_group(members: Collection[int]) -> LabelStatistics:
        totals = sums[:, np.isin(present_labels, list(members))].sum(axis=1)
        volume_ml, gm_ml, wm_ml, csf_ml = (totals[:4] * voxel_ml).tolist()
        volume_mm3, area_mm2 = totals[4:].tolist()
        mean_mm = volume_mm3 / area_mm2 if area_mm2 >= MIN_CORTEX_AREA_MM2 else None
        return LabelStatistics(volume_ml, gm_ml, wm_ml, csf_ml, mean_mm)

    return {key: summarize_group(members) for key, members in groups.items()}

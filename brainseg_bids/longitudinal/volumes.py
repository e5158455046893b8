"""Each visit's volumes, as integrals of its deformation over the shared anatomy.

The integrals set the ratios between the visits. The mean volume is the cross-sectional mean.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from brainseg_bids.image.morphology import dilate_mask
from brainseg_bids.labels import Tissue
from brainseg_bids.longitudinal.visits import Visit
from brainseg_bids.registration.fields import average_neighbors
from brainseg_bids.structures import STRUCTURES, Structure

_WM_CATEGORIES = ("cerebral_wm", "cerebellar_wm", "brain_stem")
_COMPACT_CATEGORIES = (
    "hippocampus", "amygdala", "thalamus", "caudate", "putamen", "pallidum", "accumbens"
)  # fmt: skip
# A compact structure is unmixed from the tissues within this distance.
_SURROUND_VOXELS = 2
_MIN_EXTENT_FRACTION = 0.3
_MAX_CUT_FRACTION = 0.002
_LABEL_COUNT = max(structure.label for structure in STRUCTURES) + 1


def _get_tissue(structure: Structure) -> Tissue:
    if structure.category.endswith(("ventricle", "csf")):
        return Tissue.CSF
    return Tissue.WM if structure.category in _WM_CATEGORIES else Tissue.GM


_LABEL_TISSUES = np.zeros(_LABEL_COUNT, np.uint8)
_LABEL_TISSUES[[structure.label for structure in STRUCTURES]] = list(map(_get_tissue, STRUCTURES))


def measure_tissues(
    visits: Sequence[Visit],
    fractions: np.ndarray,
    ratios: Sequence[np.ndarray],
    common_volumes: np.ndarray | None = None,
) -> list[dict[str, float | None]]:
    """Return each visit's ``Volumes``, in mL.

    Parameters
    ----------
    visits : sequence of Visit
    fractions : ndarray of shape (3, x, y, z)
        The shared GM, WM and CSF fractions.
    ratios : sequence of ndarray of shape (x, y, z)
        Each visit's volume of each voxel, over its volume in the template.
    common_volumes : ndarray of shape (3,), optional
        If the brain is cut, each tissue's mean volume in the part that all visits show, in mL.
    """
    cross_sectional = [visit.volumes for visit in visits]
    names = "GM", "WM", "CSF", "Intracranial"
    means = {name: _compute_mean_volume(cross_sectional, name) for name in names}
    if common_volumes is not None:
        # CSF and the cranium have no boundary at a cut
        means = dict(zip(names, (*common_volumes[:2], np.nan, np.nan), strict=True))
    gm, wm = (
        means[tissue.name]
        * _divide_by_mean([(fractions[tissue - 1] * ratio).sum(dtype=float) for ratio in ratios])
        for tissue in (Tissue.GM, Tissue.WM)
    )
    brain = gm + wm
    # The cranium's volume is constant, so CSF replaces the tissue that is lost.
    csf = means["CSF"] + brain.mean() - brain
    cranium = np.full(len(visits), means["Intracranial"])
    columns = {"GM": gm, "WM": wm, "CSF": csf, "Brain": brain, "Intracranial": cranium}
    rows = _convert_to_rows(columns, len(visits))
    return [{**volumes, **row} for volumes, row in zip(cross_sectional, rows, strict=True)]


def measure_structures(
    visits: Sequence[Visit],
    label_maps: Sequence[np.ndarray],
    fractions: np.ndarray,
    ratios: Sequence[np.ndarray],
    cut_mask: np.ndarray | None = None,
) -> list[dict[str, float | None]]:
    """Return each visit's ``StructureVolumes``, in mL. They are empty without `label_maps`.

    `label_maps` have FreeSurfer's aseg labels, on the grid of `fractions`. A structure that reaches
    into `cut_mask` gets None. The other parameters are those of `measure_tissues`.
    """
    if not label_maps:
        return [{} for _ in visits]
    sums = np.sum([_integrate_structures(m, fractions, ratios) for m in label_maps], axis=0)
    for labels in label_maps if cut_mask is not None else ():
        cut_counts, counts = (
            np.bincount(values, minlength=_LABEL_COUNT)[:_LABEL_COUNT]
            for values in (labels[cut_mask], labels.ravel())
        )
        sums[:, cut_counts > _MAX_CUT_FRACTION * counts] = np.nan
    cross_sectional = [visit.structure_volumes for visit in visits]
    columns = {
        s.key: _compute_mean_volume(cross_sectional, s.key) * _divide_by_mean(sums[:, s.label])
        for s in STRUCTURES
    }
    return _convert_to_rows(columns, len(visits))


def _compute_mean_volume(volumes: Sequence[Mapping[str, float | None]], name: str) -> float:
    """Return the mean over visits, or NaN if any of them lacks the volume."""
    return float(np.array([visit.get(name) for visit in volumes], float).mean())


def _divide_by_mean(integrals: Sequence[float] | np.ndarray) -> np.ndarray:
    values = np.asarray(integrals)
    return values / values.mean() if values.min() > 0 else np.full(len(values), np.nan)


def _convert_to_rows(
    columns: Mapping[str, np.ndarray], row_count: int
) -> list[dict[str, float | None]]:
    return [
        {name: None if np.isnan(ml[i]) else round(float(ml[i]), 4) for name, ml in columns.items()}
        for i in range(row_count)
    ]


def _integrate_structures(
    labels: np.ndarray, fractions: np.ndarray, ratios: Sequence[np.ndarray]
) -> np.ndarray:
    """Integrate each visit's volume ratios over each structure of one label map.

    A structure's extent is the fraction of its tissue within its label.

    Parameters
    ----------
    labels : ndarray of shape (x, y, z)
        FreeSurfer's aseg labels.
    fractions : ndarray of shape (3, x, y, z)
    ratios : sequence of ndarray of shape (x, y, z)

    Returns
    -------
    ndarray of shape (visit, label)
        In voxels.
    """
    labels = np.where(labels < _LABEL_COUNT, labels, 0).astype(np.uint8)
    tissues = _LABEL_TISSUES[labels]
    sums = np.zeros((len(ratios), _LABEL_COUNT))
    for tissue, fraction in zip(Tissue, fractions, strict=True):
        indices = np.flatnonzero(tissues == tissue)
        members, weights = labels.take(indices), fraction.take(indices)
        for total, ratio in zip(sums, ratios, strict=True):
            total += np.bincount(members, weights * ratio.take(indices), _LABEL_COUNT)
    boxes = ndimage.find_objects(labels, _LABEL_COUNT - 1)
    margin = _SURROUND_VOXELS + 1
    for label in (
        s.label for s in STRUCTURES if s.category in _COMPACT_CATEGORIES and boxes[s.label - 1]
    ):
        box = tuple(slice(max(s.start - margin, 0), s.stop + margin) for s in boxes[label - 1])
        sums[:, label] = _unmix_structure(
            labels[box] == label,
            tissues[box] == Tissue.GM,
            fractions[:, *box],
            np.stack([ratio[box] for ratio in ratios]),
        )
    return sums


def _unmix_structure(
    mask: np.ndarray, gm_mask: np.ndarray, fractions: np.ndarray, ratios: np.ndarray
) -> np.ndarray:
    """Return each visit's volume of the GM structure `mask`, in voxels.

    The volume ratio of a voxel is the mean of its tissues' ratios, weighted by their fractions. CSF
    expands where GM shrinks, so a plain integral would miss up to half of a small structure's loss.
    A regression on the fractions separates the ratios. `ratios` has shape (visit, x, y, z).
    """
    gm, wm = fractions[:2]
    # GM in a voxel that is mostly WM or CSF belongs to the adjacent GM structures.
    structure_weight, total_weight = (average_neighbors(gm * m) for m in (mask, gm_mask))
    extent = gm * np.where(gm_mask, mask, structure_weight / np.maximum(total_weight, 1e-3))
    region = dilate_mask(extent > _MIN_EXTENT_FRACTION, _SURROUND_VOXELS)
    design = np.stack([part[region] for part in (extent, gm - extent, wm, 1 - gm - wm)], axis=1)
    changes = np.linalg.lstsq(design.astype(float), ratios[:, region].T - 1.0)[0][0]
    return (1 + changes) * extent.sum(dtype=float)

"""Training targets: a teacher network's probabilities, overruled by the user's labels."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from brainseg_bids.errors import InputError
from brainseg_bids.image.morphology import dilate_mask, find_bounding_box, make_slices
from brainseg_bids.labels import LESION, Region, Tissue
from brainseg_bids.limits import format_exceeding
from brainseg_bids.networks.contract import DIENCEPHALON_INDEX, LESION_INDEX, STRUCTURE_GROUPS
from brainseg_bids.structures import STRUCTURES
from brainseg_bids.synthesis.label_schemes import LABEL_SCHEMES

# The classes that a voxel of each tissue may get. The first wins where the network saw none
_TISSUE_CLASSES = {
    Tissue.GM: [1, 2, 3, DIENCEPHALON_INDEX],
    Tissue.WM: [4, 5, 6, LESION_INDEX, DIENCEPHALON_INDEX],
    Tissue.CSF: [8, 7],
}
_CHANNELS = [name for members in STRUCTURE_GROUPS.values() for name in members]
# The class of each structure that a label image decides
_STRUCTURE_CLASSES: dict[str, int] = {
    **dict.fromkeys(STRUCTURE_GROUPS["cerebral_cortex"][1:], Region.CEREBRAL_CORTEX),
    **dict.fromkeys(STRUCTURE_GROUPS["deep_grey"], Region.DEEP_GREY),
    "ventral_diencephalon": DIENCEPHALON_INDEX,
}
# Of the labels with the teacher. A wrong label scheme gives far less
_MIN_AGREEMENT = 0.5
# Turns a label's jagged border into volume fractions
_SMOOTHING_VOXELS = 0.55
# Of the label's own tissue against the teacher's classes, around a structure
_FALLBACK_WEIGHT = 0.1
_MARGIN_VOXELS = 8


def apply_tissue_labels(classes: np.ndarray, tissues: np.ndarray, path: Path) -> None:
    """Give each voxel of ``classes`` (class, x, y, z) its most probable class within its tissue.

    ``tissues`` has BIDS's indices, and comes from ``path``. A voxel of ``LESION`` gets no class.
    """
    # Most tracings leave the CSF around the brain unlabeled
    labels = np.where(classes[Region.OUTER_CSF] > 127, np.uint8(Region.OUTER_CSF), np.uint8(0))
    for tissue, candidates in _TISSUE_CLASSES.items():
        selected = classes[:, tissues == tissue][candidates]
        labels[tissues == tissue] = np.take(candidates, selected.argmax(axis=0))
    is_brain = (tissues == Tissue.GM) | (tissues == Tissue.WM)
    _check_agreement(classes[:, is_brain].argmax(axis=0) == labels[is_brain], "GM and WM", path)
    for index, channel in enumerate(classes):
        channel[:] = np.uint8(255) * ((labels == index) & (tissues != LESION))


def apply_structure_labels(
    classes: np.ndarray, structures: np.ndarray, labels: np.ndarray, path: Path
) -> None:
    """Replace the deep nuclei, hippocampus and amygdala of a prediction, in place.

    ``labels`` has FreeSurfer's indices, and comes from ``path``. Its sides are ignored, and so are
    its other labels, which hold no partial volumes.
    """
    masks = {
        category: np.isin(labels, [s.label for s in STRUCTURES if s.category == category])
        for category in _STRUCTURE_CLASSES
    }
    if missing := [category for category, mask in masks.items() if not mask.any()]:
        raise InputError(f"no {missing[0]}; expected FreeSurfer's labels of the whole brain", path)
    is_nucleus = np.any([masks[category] for category in STRUCTURE_GROUPS["deep_grey"]], axis=0)
    _check_agreement(classes[Region.DEEP_GREY, is_nucleus] > 127, "deep nuclei", path)
    start, stop = find_bounding_box(dilate_mask(np.any(list(masks.values()), 0), _MARGIN_VOXELS))
    start, stop = start // 2, -(-stop // 2)
    box, structures = make_slices(2 * start, 2 * stop), structures[:, *make_slices(start, stop)]
    fractions = {category: _smooth_mask(mask[box]) for category, mask in masks.items()}

    target = classes[:, *box] / np.float32(255)
    target[Region.CEREBRAL_CORTEX] *= np.kron(structures[0] / 255, np.ones((2, 2, 2)))
    target[[Region.DEEP_GREY, DIENCEPHALON_INDEX]] = 0
    target[Region.CEREBRAL_WM] += 1e-4
    for tissue, index in zip(Tissue, (1, 4, 7), strict=True):
        members = [label for label, value in LABEL_SCHEMES["aseg"].items() if value == tissue]
        is_other = np.isin(labels[box], members) & ~np.any([m[box] for m in masks.values()], 0)
        deficit = (1 - target.sum(axis=0)).clip(0)
        target[index] += _FALLBACK_WEIGHT * deficit * _smooth_mask(is_other)
    target *= (1 - np.sum(list(fractions.values()), axis=0)).clip(0) / target.sum(axis=0)
    members_fractions = fractions | {"cerebral_cortex": target[Region.CEREBRAL_CORTEX].copy()}
    for category, index in _STRUCTURE_CLASSES.items():
        target[index] += fractions[category]
    classes[:, *box] = np.rint(255 * target.clip(0, 1))

    for group in "cerebral_cortex", "deep_grey":
        channels = [_CHANNELS.index(category) for category in STRUCTURE_GROUPS[group]]
        blocks = np.array([members_fractions[category] for category in STRUCTURE_GROUPS[group]])
        blocks = blocks.reshape(-1, *(n for size in stop - start for n in (size, 2)))
        pooled = blocks.sum(axis=(2, 4, 6)) + 1e-5 * (structures[channels] + 0.01)
        structures[channels] = np.rint(255 * pooled / pooled.sum(axis=0))


def _smooth_mask(mask: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(mask.astype(np.float32), _SMOOTHING_VOXELS)


def _check_agreement(agrees: np.ndarray, name: str, path: Path) -> None:
    if not (agreement := np.mean(agrees)) >= _MIN_AGREEMENT:
        raise InputError(
            f"{format_exceeding(agreement, _MIN_AGREEMENT, '.0%')} of its {name} lies where the "
            f"scan shows them, under the limit of {_MIN_AGREEMENT:.0%}; check --labels, and that "
            "it belongs to this scan",
            path,
        )

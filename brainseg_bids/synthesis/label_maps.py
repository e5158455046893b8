"""Convert FreeSurfer's label maps to whole-head maps that the renderer can draw."""

import numpy as np
from scipy import ndimage

from brainseg_bids.image.morphology import find_bounding_box, make_slices
from brainseg_bids.structures import PARCEL_NAMES, PARCEL_OFFSETS
from brainseg_bids.synthesis.materials import MATERIAL_LABELS, MATERIAL_REGIONS, M

# Label ranges of aparc+aseg, aparc.a2009s+aseg and wmparc, and the aseg label of each
_ASEG_RANGES = {
    (80, 81): 77, (1000, 1036): 3, (2000, 2036): 42, (3000, 3036): 2, (4000, 4036): 41,
    (5001, 5002): 2, (5002, 5003): 41, (11100, 11176): 3, (12100, 12176): 42,
}  # fmt: skip
# The layers that a map without a skull gets, and the distance from the brain at which each ends
_SHELL_LIMITS_MM = {M.SKIN: 12, M.MUSCLE: 10, M.BONE: 6}
_SMOOTHED_MATERIALS = [M.HIPPOCAMPUS, M.AMYGDALA, *(m for m in M if m >= M.CAUDATE)]
_SMOOTHING_MM = 0.9
# Lateral distance of the claustrum from the putamen
_CLAUSTRUM_RANGE_MM = (1.5, 3.2)


def convert_to_aseg(labels: np.ndarray) -> np.ndarray:
    """Merge cortical and white matter parcels into their hemisphere's aseg label."""
    lookup = np.arange(max(labels.max(), *(stop for _, stop in _ASEG_RANGES)) + 1, dtype=np.uint16)
    for (start, stop), label in _ASEG_RANGES.items():
        lookup[start:stop] = label
    return lookup[labels]


def get_parcel_indices(labels: np.ndarray) -> np.ndarray:
    """Return 1 plus each voxel's index in ``PARCEL_NAMES``, or 0 outside the parcels."""
    lookup = np.zeros(np.iinfo(np.uint16).max + 1, np.uint8)
    for offset in PARCEL_OFFSETS.values():
        lookup[np.add(list(PARCEL_NAMES), offset)] = np.arange(len(PARCEL_NAMES)) + 1
    return lookup[labels]


def add_skull(labels: np.ndarray, csf_mm: float = 0) -> np.ndarray:
    """Wrap a map that has no skull in CSF, bone, muscle and skin.

    ``labels`` has 1 mm voxels. ``csf_mm`` is the width of CSF beyond the brain's smooth hull.
    """
    outside_labels = [
        label
        for material, members in MATERIAL_LABELS.items()
        if material and not MATERIAL_REGIONS[material]
        for label in members
    ]
    if np.isin(labels, outside_labels).any():
        return labels
    hull = ndimage.gaussian_filter((labels > 0).astype(np.float32), 2 + csf_mm) > 0.35
    distance_mm = ndimage.distance_transform_edt(~(hull | (labels > 0))) - csf_mm
    shells = np.zeros_like(labels)
    for material, limit_mm in (_SHELL_LIMITS_MM | {M.CSF: 0}).items():
        shells[distance_mm <= limit_mm] = MATERIAL_LABELS[material][0]
    return np.where(labels > 0, labels, shells)


def refine_nuclei(labels: np.ndarray) -> np.ndarray:
    """Smooth the jagged borders of the nuclei, and add the claustrum, which the maps lack."""
    smoothed_labels = [label for m in _SMOOTHED_MATERIALS for label in MATERIAL_LABELS[m][:2]]
    start, stop = find_bounding_box(np.isin(labels, smoothed_labels))
    labels = labels.copy()
    region = labels[make_slices(np.maximum(start - 6, 0), stop + 6)]

    candidates = np.array([*smoothed_labels, *MATERIAL_LABELS[M.CEREBRAL_WM][:2]], labels.dtype)
    votes = [ndimage.gaussian_filter(np.float32(region == c), _SMOOTHING_MM) for c in candidates]
    winner = candidates[np.argmax(votes, axis=0)]
    # Thin white matter around hippocampus and amygdala would be voted away
    is_limbic = np.isin(winner, MATERIAL_LABELS[M.HIPPOCAMPUS] + MATERIAL_LABELS[M.AMYGDALA])
    is_white = np.isin(region, MATERIAL_LABELS[M.CEREBRAL_WM][:2])
    np.copyto(region, winner, where=np.isin(region, candidates) & ~(is_limbic & is_white))

    is_cortex = np.isin(region, MATERIAL_LABELS[M.CEREBRAL_CORTEX])
    is_free = is_white & ~ndimage.binary_dilation(is_cortex)
    x = np.arange(len(region))[:, None, None]
    for side, direction in enumerate((-1, 1)):
        if (is_putamen := region == MATERIAL_LABELS[M.PUTAMEN][side]).any():
            distance_mm, nearest = ndimage.distance_transform_edt(~is_putamen, return_indices=True)
            is_lateral = direction * (x - nearest[0]) > 0.7 * distance_mm
            low, high = _CLAUSTRUM_RANGE_MM
            is_claustrum = is_free & is_lateral & (distance_mm > low) & (distance_mm < high)
            region[is_claustrum] = MATERIAL_LABELS[M.CLAUSTRUM][side]
    return labels

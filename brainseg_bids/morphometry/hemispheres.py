"""The volumes that one hemisphere's surfaces are made from."""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from brainseg_bids.image.grids import Grid, Image, get_data, resample_volume
from brainseg_bids.image.morphology import dilate_mask, find_bounding_box, make_slices
from brainseg_bids.labels import LESION
from brainseg_bids.morphometry.compartments import find_inner_voxels, find_labels, select_labels
from brainseg_bids.structures import PARCEL_OFFSETS
from brainseg_bids.surfaces.hemisphere import HemisphereVolumes
from brainseg_bids.surfaces.topology import MARGIN_VOXELS

_MARGIN_MM = 3.0
# The background and the outer CSF, which share voxels with the cortex
_OUTSIDE_LABELS = (0, *select_labels("extraventricular_csf"))


def extract_hemisphere(maps: Mapping[str, Image], parcels: Image, side: str) -> HemisphereVolumes:
    """Resample the hemisphere ``side`` to 1 mm voxels along the scan's own axes, in RAS order.

    ``maps`` needs "gm", "wm", "dseg" and "structures", which must label that side's cerebrum.
    """
    native = Grid.from_image(maps["structures"])
    cerebral_labels = select_labels("cerebral_wm", "cerebral_cortex", side=side)
    cerebrum = find_labels(get_data(maps["structures"]), cerebral_labels)
    start, stop = find_bounding_box(cerebrum, _MARGIN_MM / native.spacing)
    box, cropped = make_slices(start, stop), native.crop(start, stop)
    canonical = cropped.to_canonical()
    gm, wm, tissues, labels, parcel_labels = (
        np.ascontiguousarray(resample_volume(get_data(image)[box], cropped, canonical, order=0))
        for image in (maps["gm"], maps["wm"], maps["dseg"], maps["structures"], parcels)
    )
    is_inner = find_inner_voxels(labels, canonical.spacing, [side])
    # White matter that shares its voxels with those structures
    is_inner |= dilate_mask(is_inner, 1) & (labels == cerebral_labels[0])
    is_own = is_inner | find_labels(labels, cerebral_labels)
    if (lesion := tissues == LESION).any():
        # A lesion is inside the white surface where the nearest intact voxel is
        is_inner |= _find_enclosed_lesion(
            lesion, is_inner | (labels == cerebral_labels[0]), canonical
        )
    is_near = is_own | (dilate_mask(is_own, 1) & find_labels(labels, _OUTSIDE_LABELS))
    inner = np.maximum(wm * is_own, is_inner, dtype=np.float32)
    tissue = np.maximum((wm + gm) * is_near, is_inner, dtype=np.float32)
    is_cortex = (labels == cerebral_labels[1]) & ~is_inner & (parcel_labels > 0)
    classes = np.where(is_cortex, parcel_labels - PARCEL_OFFSETS[side], 0).astype(np.uint8)
    # As in fsaverage, the medial wall passes around these two. Their layer next to the cortex stays
    # inside, in place of the white matter there, which is often too thin to be seen
    is_removable = find_labels(labels, select_labels("hippocampus", "amygdala", side=side))

    working = canonical.rescale(1.0)

    def resample_to_working(volume: np.ndarray, order: int) -> np.ndarray:
        volume = resample_volume(volume, canonical, working, order=order, extend=True)
        return np.ascontiguousarray(np.pad(volume, MARGIN_VOXELS))

    padded = working.crop(np.full(3, -MARGIN_VOXELS), np.add(working.shape, MARGIN_VOXELS))
    classes = resample_to_working(classes, 0)
    return HemisphereVolumes(
        resample_to_working(inner, 3).clip(0, 1),
        resample_to_working(tissue, 3).clip(0, 1),
        classes,
        resample_to_working(is_removable, 0) & ~dilate_mask(classes > 0, 2),
        resample_to_working(lesion, 0),
        padded.affine,
    )


def _find_enclosed_lesion(lesion: np.ndarray, inner_mask: np.ndarray, grid: Grid) -> np.ndarray:
    box, enclosed = make_slices(*find_bounding_box(lesion, 1)), np.zeros_like(lesion)
    nearest = ndimage.distance_transform_edt(
        lesion[box], grid.spacing, return_distances=False, return_indices=True
    )
    enclosed[box] = inner_mask[box][tuple(nearest)]
    return enclosed & lesion

"""Changes to single voxels of the native maps, which keep the maps consistent with each other."""

from collections.abc import Mapping
from dataclasses import dataclass

import nibabel as nb
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from brainseg_bids.image.grids import Grid, Image, get_data, resample_volume
from brainseg_bids.labels import LESION, MIN_WMH_FRACTION, Tissue
from brainseg_bids.pipeline.parts import PARTS
from brainseg_bids.structures import STRUCTURES

# The x, y and z indices of some voxels, as np.nonzero gives them
type Indices = tuple[np.ndarray, ...]

# By structure label and tissue: the region, or 0 if the structure has none of that tissue
_REGIONS = np.zeros((256, len(Tissue) + 1), np.uint8)
for _structure in STRUCTURES:
    for _region in (region for region, category in PARTS if category == _structure.category):
        _REGIONS[_structure.label, _region.tissue] = _region
# The partial volumes around a lesion, which its mask does not show, fade within this distance
_LESION_RIM_MM = 6
_MAIN_TISSUES = (_REGIONS > 0).argmax(axis=1).astype(np.uint8)


@dataclass(frozen=True)
class EditableMaps:
    """The ``arrays`` of a result on ``grid``, by their name in ``NATIVE_MAPS``."""

    arrays: dict[str, np.ndarray]
    grid: Grid

    @classmethod
    def from_images(cls, images: Mapping[str, Image]) -> EditableMaps:
        """Copy the voxels of ``images``."""
        arrays = {name: get_data(image).copy(order="K") for name, image in images.items()}
        return cls(arrays, Grid.from_image(images["dseg"]))

    def set_tissues(self, indices: Indices, tissues: np.ndarray | int) -> None:
        """Make each voxel one pure ``Tissue``. 0 removes it from the brain."""
        arrays = self.arrays
        arrays["dseg"][indices] = tissues
        arrays["uncertain"][indices] = 0
        for tissue in Tissue:
            arrays[tissue.name.lower()][indices] = np.equal(tissues, tissue)
        if "wmh" in arrays:
            arrays["wmh"][indices] *= arrays["wm"][indices]

    def fill_voxels(self, indices: Indices, tissue: int) -> None:
        """Make voxels pure ``tissue``, of the structure and region of its nearest voxel."""
        names = [name for name in ("structures", "regions") if name in self.arrays]
        if names and len(indices[0]):
            sources = np.argwhere(self.arrays["dseg"] == tissue)
            tree = KDTree(sources * self.grid.spacing, balanced_tree=False, compact_nodes=False)
            nearest = sources[tree.query(np.transpose(indices) * self.grid.spacing)[1]]
            for name in names:
                self.arrays[name][indices] = self.arrays[name][*nearest.T]
        self.set_tissues(indices, tissue)

    def apply_brain_mask(self, mask: np.ndarray, intensities: np.ndarray) -> int:
        """Make ``mask`` the brain mask, and return the number of changed voxels.

        An added voxel becomes the tissue whose median of ``intensities`` is nearest to its own.
        """
        dseg = self.arrays["dseg"]
        removed, added = np.nonzero((dseg > 0) & ~mask), np.nonzero(mask & (dseg == 0))
        self.set_tissues(removed, 0)
        for name in self.arrays.keys() & {"structures", "regions"}:
            self.arrays[name][removed] = 0
        if len(added[0]):
            medians = np.array([np.median(intensities[dseg == tissue]) for tissue in Tissue])
            tissues = 1 + np.abs(intensities[added] - medians[:, None]).argmin(axis=0)
            for tissue in Tissue:
                self.fill_voxels(_select_indices(added, tissues == tissue), tissue)
        return len(removed[0]) + len(added[0])

    def apply_structures(self, labels: np.ndarray, selection: np.ndarray) -> int:
        """Give the voxels of the mask ``selection`` their ``labels``, and return their number.

        A voxel keeps its fractions if its new structure has its tissue, or if its label is 0.
        """
        indices = np.nonzero(selection)
        self.arrays["structures"][indices] = labels[indices]
        labeled = _select_indices(indices, labels[indices] > 0)
        has_other_tissue = _REGIONS[labels[labeled], self.arrays["dseg"][labeled]] == 0
        converted = _select_indices(labeled, has_other_tissue)
        self.set_tissues(converted, _MAIN_TISSUES[labels[converted]])
        self.arrays["regions"][labeled] = _REGIONS[labels[labeled], self.arrays["dseg"][labeled]]
        return len(indices[0])

    def apply_lesions(self, mask: np.ndarray, added_mask: np.ndarray) -> int:
        """Remove the white matter lesions outside ``mask``, and add those of ``added_mask``.

        A fraction too faint for the mask follows the nearest voxel of the automatic mask. Returns
        the number of voxels in which the mask changed.
        """
        wmh = self.arrays["wmh"]
        removed, added = np.nonzero((wmh >= MIN_WMH_FRACTION) & ~mask), np.nonzero(added_mask)
        if len(removed[0]):
            lesion = np.argwhere(wmh >= MIN_WMH_FRACTION)
            faint = np.argwhere((wmh > 0) & (wmh < MIN_WMH_FRACTION))
            distances, nearest = KDTree(lesion * self.grid.spacing).query(
                faint * self.grid.spacing, distance_upper_bound=_LESION_RIM_MM
            )
            is_near = np.isfinite(distances)
            wmh[*faint[is_near].T] *= mask[*lesion[nearest[is_near]].T]
        self.fill_voxels(added, Tissue.WM)
        wmh[removed], wmh[added] = 0, 1
        return len(removed[0]) + len(added[0])

    def find_changed_voxels(self, other: EditableMaps) -> Indices:
        """Find the voxels whose fractions or labels differ in ``other``."""
        is_changed = np.zeros(self.grid.shape, bool, order="F")
        for name in self.arrays.keys() - {"wmh", "uncertain"}:
            is_changed |= self.arrays[name] != other.arrays[name]
        return np.nonzero(is_changed)

    def locate_erased_lesions(self, edited: EditableMaps) -> list[list[float]]:
        """Return a point of each connected part of a lesion that ``edited`` lacks, in RAS mm."""
        wmh = self.arrays["wmh"]
        is_erased = (wmh >= MIN_WMH_FRACTION) & (edited.arrays["wmh"] == 0)
        labels = ndimage.label(is_erased, np.ones((3, 3, 3)))[0]
        points = []
        for indices in ndimage.value_indices(labels, ignore_value=0).values():
            voxels = np.transpose(indices)
            center = voxels[np.square(voxels - voxels.mean(axis=0)).sum(axis=1).argmin()]
            points.append(nb.affines.apply_affine(self.grid.affine, center).round(1).tolist())
        return points

    def update_fractions(self, fractions: Image, edited: EditableMaps) -> Image:
        """Return ``fractions``, on the working grid, with the changes that ``edited`` has."""
        names, box = [tissue.name.lower() for tissue in Tissue], Grid.from_image(fractions)
        changes = [
            resample_volume(edited.arrays[n] - self.arrays[n], self.grid, box) for n in names
        ]
        updated = (get_data(fractions) + changes).clip(0, 1)
        # Interpolation leaves a residue in the voxels that were removed from the brain
        return box.make_image(updated * (updated.sum(axis=0) >= 0.5))

    def update_prior(self, prior: Image, edited: EditableMaps) -> Image:
        """Return ``prior``, on the working grid, certain of each region that ``edited`` changed."""
        before, after = self.arrays["regions"], edited.arrays["regions"]
        box, probabilities = Grid.from_image(prior), get_data(prior).copy()
        is_changed = resample_volume(before != after, self.grid, box, order=0)
        regions = resample_volume(after, self.grid, box, order=0)[is_changed]
        probabilities[:, is_changed] = 255 * (np.arange(len(probabilities))[:, None] == regions)
        return box.make_image(probabilities)

    def sum_tissues(self) -> np.ndarray:
        """Return each tissue's volume in voxels, shape (tissue,)."""
        return np.array([self.arrays[tissue.name.lower()].sum(dtype=float) for tissue in Tissue])

    def sum_by_label(self, name: str, indices: Indices, minor_labels: np.ndarray) -> np.ndarray:
        """Return the volume of some voxels, in voxels, as (label, tissue).

        A voxel's largest fraction counts toward its label in the map ``name``. Its other fractions
        count toward ``minor_labels``, of shape (tissue, voxel).
        """
        dseg, labels = self.arrays["dseg"][indices], self.arrays[name][indices]
        sums = [
            np.bincount(
                np.where(dseg == tissue, labels, tissue_labels),
                self.arrays[tissue.name.lower()][indices],
                len(_REGIONS),
            )
            for tissue, tissue_labels in zip(Tissue, minor_labels, strict=True)
        ]
        return np.transpose(sums)

    @property
    def lesion_mask(self) -> np.ndarray:
        """The voxels of a supplied lesion mask."""
        return self.arrays["dseg"] == LESION


def _select_indices(indices: Indices, is_selected: np.ndarray) -> Indices:
    return tuple(axis[is_selected] for axis in indices)

"""Linear alignment of a subject's visits, and the check that they show one person."""

from collections.abc import Sequence
from typing import NamedTuple

import nibabel as nb
import numpy as np
from scipy import linalg, ndimage

from brainseg_bids.image.grids import Grid, get_data, resample_volume
from brainseg_bids.image.morphology import dilate_mask, fill_along_axes
from brainseg_bids.image.skull import is_skull_stripped
from brainseg_bids.longitudinal.visits import Visit
from brainseg_bids.registration.groupwise import (
    center_transforms,
    make_common_grid,
    match_centroids,
    register_group,
    smooth_for_spacing,
    transform_volume,
)
from brainseg_bids.registration.volumes import Volume

_HEAD_MARGIN_MM = 16
_MASK_SPACING_MM = 2
_COMPARISON_SPACING_MM = 3
_HIGH_PASS_MM = 6
# `register_group` ignores zeros. This offset makes it compare the background too.
_MEASURED_BACKGROUND = np.float32(1e-6)
# The distances from the intracranial mask between which the skull and inner scalp lie.
_SKULL_RANGE_MM = (2, 10)
_SKULL_RANGE_FROM_BRAIN_MM = (5, 13)
# Smoothing spreads the edge of zero padding this far.
_CUT_MARGIN_VOXELS = 2


class Head(NamedTuple):
    """A visit's corrected image, cropped around the brain, and its brain mask at 2 mm."""

    image: Volume
    mask: Volume

    @classmethod
    def from_visit(cls, visit: Visit) -> Head:
        """Crop a visit's image to its brain mask plus a margin that contains the skull."""
        image, mask = Volume.from_image(visit.maps["preproc"]), get_data(visit.maps["dseg"]) > 0
        margin = _HEAD_MARGIN_MM / image.grid.spacing
        voxels, box = image.crop_to_mask(mask, margin)
        brain = Volume(mask, image.grid).crop_to_mask(mask, margin).voxels
        return cls(
            Volume(np.ascontiguousarray(voxels, np.float32).clip(0), box),
            Volume(brain.astype(np.float32), box).downsample(_MASK_SPACING_MM),
        )

    @property
    def is_stripped(self) -> bool:
        """Whether the image has no skull. The mask may have been supplied, so it cannot tell."""
        mask, grid = self.mask
        return is_skull_stripped(resample_volume(*self.image, grid), grid.spacing, mask > 0.5)

    def find_coverage(self, matrix: np.ndarray, target: Grid) -> np.ndarray:
        """Return the mask of the `target` voxels that the world `matrix` maps to data."""
        has_data = transform_volume(Volume(self.image.voxels > 0, self.image.grid), matrix, target)
        # CSF and bone may be 0 too, but have data on both sides
        return fill_along_axes(has_data > 0.5)


def align_brains(heads: Sequence[Head]) -> list[np.ndarray]:
    """Return coarse rigid 4 x 4 transforms from the mean space to each head, in RAS mm."""
    masks = [head.mask for head in heads]
    # Masking gives a wide capture range.
    brains = [
        Volume(resample_volume(*image, mask.grid) * mask.voxels + _MEASURED_BACKGROUND, mask.grid)
        for image, mask in heads
    ]
    return center_transforms(
        register_group(brains, masks, match_centroids(masks), "rigid", (10, 5))
    )


def correlate_brains(heads: Sequence[Head], matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Return the (head, head) correlations of high-pass filtered brains after affine registration.

    Gyri dominate the result, and they differ between any two people.
    """
    images, masks = zip(*heads, strict=True)
    spacing_mm = _COMPARISON_SPACING_MM
    matrices = register_group(images, masks, matrices, "affine", (5,))
    grid = make_common_grid(masks, matrices, spacing_mm, 0)
    details, regions = [], []
    for (image, mask), matrix in zip(heads, matrices, strict=True):
        voxels = transform_volume(smooth_for_spacing(image, spacing_mm), matrix, grid)
        region = ndimage.minimum_filter(transform_volume(mask, matrix, grid), 3) > 0.5
        total, count = (
            ndimage.gaussian_filter(values, _HIGH_PASS_MM / spacing_mm, output=np.float32)
            for values in (voxels * region, region)
        )
        details.append((voxels - total / np.maximum(count, 1e-6)).ravel() * region.ravel())
        regions.append(region.ravel())
    samples = np.array(details, float)
    energies = np.square(samples) @ np.transpose(regions)
    return samples @ samples.T / np.maximum(np.sqrt(energies * energies.T), 1e-30)


def refine_alignment(heads: Sequence[Head], matrices: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Compose `matrices` with the rigid transforms that align the brains precisely."""
    images, masks = zip(*heads, strict=True)
    return center_transforms(register_group(images, masks, matrices, "rigid", (3,)))


def restrict_masks(heads: Sequence[Head], matrices: Sequence[np.ndarray]) -> list[Head]:
    """Return `heads` with the part of their masks that every head shows."""
    is_shown = _find_common_coverage(heads, matrices)
    return [
        Head(image, Volume(mask * transform_volume(is_shown, np.linalg.inv(matrix), grid), grid))
        for (image, (mask, grid)), matrix in zip(heads, matrices, strict=True)
    ]


def find_skulls(
    heads: Sequence[Head], matrices: Sequence[np.ndarray], is_intracranial: bool
) -> list[Volume]:
    """Return for each head the mask of the skull and inner scalp that every head shows.

    `is_intracranial` tells whether the masks follow the dura, and not the brain's surface.
    """
    is_shown, grid = _find_common_coverage(heads, matrices)
    brain = np.zeros(grid.shape, bool)
    for head, matrix in zip(heads, matrices, strict=True):
        brain |= transform_volume(head.mask, matrix, grid) > 0.5
    low, high = _SKULL_RANGE_MM if is_intracranial else _SKULL_RANGE_FROM_BRAIN_MM
    distances = ndimage.distance_transform_edt(~brain, grid.spacing)
    skull = (distances > low) & (distances <= high) & is_shown
    return [Volume(skull, Grid(grid.shape, matrix @ grid.affine)) for matrix in matrices]


def _find_common_coverage(heads: Sequence[Head], matrices: Sequence[np.ndarray]) -> Volume:
    masks = [head.mask for head in heads]
    grid = make_common_grid(masks, matrices, _MASK_SPACING_MM, _HEAD_MARGIN_MM)
    coverages = [head.find_coverage(m, grid) for head, m in zip(heads, matrices, strict=True)]
    return Volume(~dilate_mask(~np.all(coverages, axis=0), _CUT_MARGIN_VOXELS), grid)


def remove_scale(
    heads: Sequence[Head], skulls: Sequence[Volume], matrices: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Compose `matrices` with the stretches from the mean skull to each head's, and realign.

    An adult's skull keeps its size, so this removes the drift of the scanner's gradients.
    """
    images = [head.image for head in heads]
    affines = center_transforms(register_group(images, skulls, matrices, "affine", (2.5,)))
    stretches = (nb.affines.from_matvec(linalg.polar(matrix[:3, :3])[1]) for matrix in affines)
    return refine_alignment(heads, [m @ s for m, s in zip(matrices, stretches, strict=True)])

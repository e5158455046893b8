"""Linear alignment of a subject's visits, and the check that they show one person."""

from collections.abc import Sequence
from typing import NamedTuple

import nibabel as nb
import numpy as np
from scipy import linalg, ndimage

from brainseg_bids.image.grids import get_data, resample_volume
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


def estimate_skull_stretches(
    heads: Sequence[Head], matrices: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Return for each head the symmetric 4 x 4 matrix that scales the mean skull to its own.

    An adult's skull keeps its size, so this measures the drift of the scanner's gradients.
    """
    shells = []
    for _, (mask, grid) in heads:
        distance = ndimage.distance_transform_edt(mask < 0.5, grid.spacing)
        shell = (distance > _SKULL_RANGE_MM[0]) & (distance <= _SKULL_RANGE_MM[1])
        shells.append(Volume(shell.astype(np.float32), grid))
    return _estimate_stretches([head.image for head in heads], shells, matrices)


def estimate_wm_stretches(
    heads: Sequence[Head], wm_fractions: Sequence[Volume], matrices: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Return the stretches of `estimate_skull_stretches` for scans without a skull.

    Thinning of the cortex and widening of the sulci leave the white matter's gyri in place.
    """
    images = [Volume(voxels + _MEASURED_BACKGROUND, grid) for voxels, grid in wm_fractions]
    return _estimate_stretches(images, [head.mask for head in heads], matrices)


def _estimate_stretches(
    images: Sequence[Volume], masks: Sequence[Volume], matrices: Sequence[np.ndarray]
) -> list[np.ndarray]:
    affines = center_transforms(register_group(images, masks, matrices, "affine", (2.5,)))
    return [nb.affines.from_matvec(linalg.polar(matrix[:3, :3])[1]) for matrix in affines]

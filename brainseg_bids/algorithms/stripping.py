"""Skull stripping by thresholds and morphology, on cubic RAS voxels, with sizes in mm."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage import morphology, segmentation

from brainseg_bids.algorithms.bias import LegendreBasis, extrapolate_bias_field
from brainseg_bids.algorithms.cmeans import initialize_centroids
from brainseg_bids.algorithms.mico import solve_mico
from brainseg_bids.image.intensity import estimate_reference_intensity
from brainseg_bids.image.morphology import (
    fill_holes,
    find_bounding_box,
    find_largest_component,
    make_slices,
)

_MEDIAN_MM = 3
_COARSE_MM = 4
_SAMPLE_SIZE = 5000
# As fractions of the reference intensity
_AIR_THRESHOLD = 0.2
_BRAIN_INTENSITY_RANGE = (0.45, 1.5)
# Relative to GM and to WM. Darker voxels are CSF or bone, and brighter voxels are fat
_MIN_TISSUE_INTENSITY, _MAX_TISSUE_INTENSITY = 0.65, 1.25
SKIN_MM = 5
_ORBIT_MM = 35
_CORD_MM2 = 300
# Larger than any radius, so that an operation stays within its slice
_SLICE_SEPARATION_MM = 1e3
_HEAD_CLOSING_MM = 24
# The core is the part of the brain in which the bias field and the tissues' means are estimated
_CORE_DEPTH_MM = 8
_CORE_OPENING_MM = 10
_MIN_CORE_VOXEL_COUNT = 500
_WM_EROSION_MM = 2.5


@dataclass(frozen=True)
class Morphology:
    """Operations with a ball, or with a disc in each axial slice."""

    spacing_mm: float
    slices: bool = False

    @property
    def _spacing(self) -> tuple[float, ...]:
        return (
            self.spacing_mm,
            self.spacing_mm,
            _SLICE_SEPARATION_MM if self.slices else self.spacing_mm,
        )

    def apply_median_filter(self, image: np.ndarray) -> np.ndarray:
        """Apply a median filter about 3 mm wide."""
        return ndimage.median_filter(
            image, [2 * int(_MEDIAN_MM / 2 / s) + 1 for s in self._spacing]
        )

    def extract_core(self, mask: np.ndarray, depth: float) -> np.ndarray:
        """Erode ``mask`` by ``depth`` mm, and return the largest component."""
        return find_largest_component(
            self._apply_operation(morphology.isotropic_erosion, mask, depth, 1)
        )

    def apply_opening(self, mask: np.ndarray, width: float) -> np.ndarray:
        """Open ``mask`` with a ball of diameter ``width`` mm, keeping the largest component."""
        core = self.extract_core(mask, width / 2)
        return self.apply_dilation(core, width / 2 + self.spacing_mm / 2) & mask

    def apply_dilation(self, mask: np.ndarray, radius: float) -> np.ndarray:
        """Dilate ``mask`` by ``radius`` mm."""
        return self._apply_operation(
            morphology.isotropic_dilation, mask, radius, int(radius / self.spacing_mm) + 1
        )

    def apply_closing(self, mask: np.ndarray, width: float) -> np.ndarray:
        """Close ``mask`` with a ball of diameter ``width`` mm, and fill its holes."""
        margin = int(width / 2 / self.spacing_mm) + 1
        return fill_holes(
            self._apply_operation(morphology.isotropic_closing, mask, width / 2, margin)
        )

    def _apply_operation(
        self, operation: Callable, mask: np.ndarray, radius: float, margin: int
    ) -> np.ndarray:
        """Apply ``operation`` in the mask's bounding box, padded by ``margin`` voxels."""
        if not mask.any():
            return mask
        padded = np.pad(mask, margin)
        box = make_slices(*find_bounding_box(padded, margin))
        padded[box] = operation(padded[box], radius, spacing=self._spacing)
        return padded[(slice(margin, -margin),) * 3]


def threshold_above_meninges(image: np.ndarray) -> np.ndarray:
    """Threshold at the mean of the dark voxels inside the head (Maji and Roy)."""
    head = image[make_slices(*find_bounding_box(image >= image.mean()))]
    bright = head >= head.mean()
    enclosed = np.maximum.accumulate(bright) & np.maximum.accumulate(bright[::-1])[::-1]
    membrane = head[enclosed & ~bright]
    return image > (membrane.mean() if membrane.size else head.mean())


class HeadEstimate(NamedTuple):
    """A coarse tissue estimate. GM is 1 in ``normalized``; ``depth`` is mm below the skin."""

    normalized: np.ndarray
    white_matter: np.ndarray
    fat: np.ndarray
    depth: np.ndarray


def estimate_head(image: np.ndarray, spacing_mm: float) -> HeadEstimate | None:
    """Estimate WM, fat and depth on voxels of ``spacing_mm``; None if no tissue is found."""
    image = image / estimate_reference_intensity(image)
    step = round(_COARSE_MM / spacing_mm)
    subsampling = (slice(None, None, step),) * 3
    upsampling = np.ix_(
        *((np.arange(n) + (step - 1) // 2).clip(0, n - 1) // step for n in image.shape)
    )
    coarse_image, coarse = image[subsampling], Morphology(step * spacing_mm)
    head = coarse.apply_closing(
        find_largest_component(coarse_image > _AIR_THRESHOLD), _HEAD_CLOSING_MM
    )
    depth = ndimage.distance_transform_edt(head, coarse.spacing_mm) - coarse.spacing_mm / 2

    low, high = _BRAIN_INTENSITY_RANGE
    candidates = (coarse_image > low) & (coarse_image < high) & (depth > _CORE_DEPTH_MM)
    core = coarse.apply_opening(candidates, _CORE_OPENING_MM)
    indices = np.flatnonzero(core)
    if len(indices) < _MIN_CORE_VOXEL_COUNT:
        return None
    indices = indices[:: max(1, len(indices) // _SAMPLE_SIZE)]
    x, legendre_basis = coarse_image.ravel()[indices], LegendreBasis(coarse_image.shape, 2)
    fit, coefficients = solve_mico(
        x, initialize_centroids(x[None], x, 2), legendre_basis.evaluate_at(indices), 2
    )
    gm_mean, wm_mean = fit.centroids.ravel().tolist()
    bias_field = extrapolate_bias_field(legendre_basis.compute_field(coefficients), core)
    image = image / bias_field[upsampling]
    fat = image > _MAX_TISSUE_INTENSITY * wm_mean
    is_bright = (image > (gm_mean + wm_mean) / 2) & ~fat
    white_matter = Morphology(spacing_mm).extract_core(is_bright, _WM_EROSION_MM)
    return HeadEstimate(image / gm_mean, white_matter, fat, depth[upsampling])


def run_watershed(head: HeadEstimate, spacing_mm: float) -> np.ndarray:
    """Return the tissue that a watershed assigns to the WM marker, not to the skin marker.

    An opening that is wide enough to separate brain from neck would also remove thin gyri.
    """
    tissue = head.normalized > _MIN_TISSUE_INTENSITY
    elevation = -ndimage.gaussian_filter(np.minimum(head.normalized, 1.1), 1.5 / spacing_mm)
    markers = np.where(head.white_matter, 1, 2 * (head.depth < SKIN_MM))
    brain = segmentation.watershed(elevation, markers, mask=tissue) == 1
    # Exclude orbital fat. The brainstem can be equally bright, but is deeper
    return brain & ~ndimage.binary_dilation(head.fat & (head.depth < _ORBIT_MM))


def remove_spinal_cord(mask: np.ndarray, spacing_mm: float) -> np.ndarray:
    """Remove the axial slices below the level at which the mask narrows to ``_CORD_MM2``."""
    areas = mask.sum(axis=(0, 1)) * spacing_mm**2
    narrow = np.flatnonzero(areas[: areas.argmax()] < _CORD_MM2)
    return mask & (np.arange(len(areas)) > narrow.max(initial=-1))


def measure_shape(mask: np.ndarray, spacing_mm: float) -> tuple[float, float]:
    """Return the length in mm, and the volume relative to the ellipsoid with equal moments."""
    points = np.argwhere(mask) * spacing_mm
    variances, axes = np.linalg.eigh(np.cov(points.T))
    ellipsoid = 4 / 3 * np.pi * np.sqrt(np.prod(5 * variances))
    return float(np.ptp(points @ axes[:, -1])), float(len(points) * spacing_mm**3 / ellipsoid)

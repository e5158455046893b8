"""New, enlarged, shrunk and resolved lesions, from the difference of two aligned FLAIRs.

Two separate segmentations differ at every faint lesion. Here they only say where to look, and a
change needs a difference in the images. Exchanging the visits exchanges new with resolved, and
enlarged with shrunk.
"""

from collections.abc import Iterator
from typing import NamedTuple

import nibabel as nb
import numpy as np
from scipy import ndimage

from brainseg_bids.image.grids import Grid
from brainseg_bids.image.morphology import dilate_mask
from brainseg_bids.labels import MIN_WMH_FRACTION
from brainseg_bids.lesions.classes import CHANGE_CLASSES
from brainseg_bids.lesions.components import label_lesions
from brainseg_bids.lesions.matching import AlignedFlair, find_normal_wm, match_flairs
from brainseg_bids.qc.definitions import MAD_TO_SD

# Intensities are in units of WM's. A change must exceed both of these
_MIN_DIFFERENCE, _MIN_DIFFERENCE_SDS = 0.12, 3
# Where the network sees no lesion, a change's peak must be this many times the threshold
_UNCONFIRMED_FACTOR = 1.5
_MIN_CONFIRMING_FRACTION = 0.25
# Low enough for a lesion in the WM of a gyrus
_MIN_SURROUNDING_WM = 0.35
# What is bright already may differ by this fraction of its contrast with WM
_CONTRAST_TOLERANCE = 0.5
_MIN_LESION_INTENSITY = 1.15
# Darker voxels hold CSF: a moved ventricle wall, flow, or a cavity
_MIN_TISSUE_INTENSITY = 0.8
# A sphere of 3 mm
_MIN_VOLUME_MM3 = 14
_CROSS = ndimage.generate_binary_structure(3, 1)
_CUBE = np.ones((3, 3, 3))


class LesionChange(NamedTuple):
    """A lesion's ``category`` of ``CHANGE_CLASSES``, and the tissue that changed, in RAS."""

    category: str
    volume_ml: float
    center_mm: tuple[float, ...]


class LesionComparison(NamedTuple):
    """The result of `compare_lesions`.

    Attributes
    ----------
    labels : ndarray of uint8
        1 to 4, in the order of ``CHANGE_CLASSES``, where tissue changed.
    changes
        One for each lesion and class, by class and then by falling volume.
    volume_change_ml
        The net change, with the shifts of borders that are too slight to be in ``changes``.
    threshold
        The smallest difference that counted, as a fraction of WM's intensity.
    coverage
        The fraction of the WM that both FLAIRs show.
    images : tuple of two ndarrays
        The matched FLAIRs, with WM at 1.
    """

    labels: np.ndarray
    changes: list[LesionChange]
    volume_change_ml: float
    threshold: float
    coverage: float
    images: tuple[np.ndarray, np.ndarray]


def compare_lesions(before: AlignedFlair, after: AlignedFlair, grid: Grid) -> LesionComparison:
    """Compare two visits that have been resampled to the isotropic ``grid``."""
    before, after = match_flairs(before, after, grid)
    residuals = (after.image - before.image)[find_normal_wm(before, after)]
    noise = MAD_TO_SD * float(np.median(abs(residuals)))
    threshold = max(_MIN_DIFFERENCE, _MIN_DIFFERENCE_SDS * noise)
    labels, changes = np.zeros(grid.shape, np.uint8), []
    order, net_ml = list(CHANGE_CLASSES), 0.0
    for sign, pair, categories in (
        (1, (before, after), ("new", "enlarged")),
        (-1, (after, before), ("resolved", "shrunk")),
    ):
        for has_precursor, voxels in _find_growth(*pair, threshold, grid):
            category, volume_ml = categories[has_precursor], len(voxels) * grid.voxel_ml
            labels[*voxels.T] = 1 + order.index(category)
            center = nb.affines.apply_affine(grid.affine, voxels.mean(axis=0))
            changes.append(LesionChange(category, volume_ml, tuple(center.tolist())))
            net_ml += sign * volume_ml
    changes.sort(key=lambda change: (order.index(change.category), -change.volume_ml))
    net_ml += _integrate_border_shift(before, after, labels > 0) * grid.voxel_ml
    white = np.maximum(before.wm, after.wm) > 0.5
    coverage = float((before.image[white] > 0).mean())
    images = before.image, after.image
    return LesionComparison(labels, changes, net_ml, threshold, coverage, images)


def _find_growth(
    reference: AlignedFlair, visit: AlignedFlair, threshold: float, grid: Grid
) -> Iterator[tuple[bool, np.ndarray]]:
    """Yield whether each lesion that grew is in ``reference``, and its added (voxel, 3) indices."""
    difference = visit.image - reference.image
    is_possible = (reference.wm > 0.5) | (visit.wmh >= MIN_WMH_FRACTION)
    is_possible &= reference.image > _MIN_TISSUE_INTENSITY
    # A border that has moved by a voxel may be misregistered
    ceiling = ndimage.grey_dilation(reference.image, footprint=_CROSS)
    excess = visit.image - ceiling - _CONTRAST_TOLERANCE * (reference.image - 1).clip(0)
    seeds = is_possible & (excess > threshold) & (visit.image > _MIN_LESION_INTENSITY)
    candidates, _ = ndimage.label(seeds | (dilate_mask(seeds, 1) & is_possible), _CUBE)
    precursors = label_lesions(reference.wmh >= MIN_WMH_FRACTION, grid)
    points = nb.affines.apply_affine(np.linalg.inv(grid.affine), np.reshape(visit.erased, (-1, 3)))
    is_erased = np.zeros(grid.shape, bool)
    is_erased[*np.rint(points).astype(int).clip(0, np.subtract(grid.shape, 1)).T] = True
    parts: dict[int, list[np.ndarray]] = {}
    for label, box in enumerate(ndimage.find_objects(candidates), 1):
        box = tuple(slice(max(part.start - 3, 0), part.stop + 3) for part in box)
        candidate = candidates[box] == label
        peak = np.percentile(difference[box][candidate & seeds[box]], 90)
        # The border of a blurred step lies at half its height
        changed = candidate & (difference[box] > min(peak / 2, 2 * threshold))
        is_confirmed = visit.wmh[box][changed].max(initial=0) >= _MIN_CONFIRMING_FRACTION
        if changed.sum() * grid.voxel_ml * 1000 < _MIN_VOLUME_MM3:
            continue
        if not is_confirmed and is_erased[box][dilate_mask(changed, 2)].any():
            continue
        # Without the network, only a focal change within WM is told from an artifact
        shell = dilate_mask(changed, 3) & ~dilate_mask(changed, 1)
        if not is_confirmed and (
            excess[box][changed].max() - max(np.median(difference[box][shell]), 0)
            < _UNCONFIRMED_FACTOR * threshold
            or reference.wm[box][shell].mean() < _MIN_SURROUNDING_WM
        ):
            continue
        voxels = np.argwhere(changed) + [part.start for part in box]
        touched = precursors[box][dilate_mask(changed, 2)]
        if not touched.any():
            yield False, voxels
        elif is_confirmed:
            parts.setdefault(int(np.bincount(touched[touched > 0]).argmax()), []).append(voxels)
    for voxel_sets in parts.values():
        yield True, np.concatenate(voxel_sets)


def _integrate_border_shift(
    before: AlignedFlair, after: AlignedFlair, changed: np.ndarray
) -> float:
    """Return the boundary shift integral around the lesions and outside ``changed``, in voxels."""
    darker, mean = np.minimum(before.image, after.image), (before.image + after.image) / 2
    region = dilate_mask(np.minimum(before.wmh, after.wmh) >= MIN_WMH_FRACTION, 2) & ~changed
    region &= (np.minimum(before.wm, after.wm) > 0.5) & (darker > _MIN_TISSUE_INTENSITY)
    contrast = np.maximum(ndimage.maximum_filter(mean, 5)[region], _MIN_LESION_INTENSITY) - 1
    # The window is the middle half of each lesion's own contrast
    first, second = (
        (2 * (visit.image[region] - 1) / contrast - 0.5).clip(0, 1) for visit in (before, after)
    )
    return float((second - first).sum(dtype=float))

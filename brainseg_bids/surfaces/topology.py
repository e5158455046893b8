"""A mesh of genus 0 around the white matter.

The mask is 6-connected and its complement 26-connected. A region that grows by simple points
(Bertrand 1994) keeps the topology of its seed, so it stops short of closing any loop.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage.measure import marching_cubes

from brainseg_bids.compilation import compile_kernel
from brainseg_bids.image.morphology import (
    dilate_mask,
    fill_holes,
    find_bounding_box,
    find_largest_component,
    make_slices,
)
from brainseg_bids.surfaces.kernels import compile_helper
from brainseg_bids.surfaces.mesh import Mesh

# The volume must be empty this close to its edges
MARGIN_VOXELS = 4
# A handle's hole is filled if that adds less WM than this, in mm³. Otherwise the handle is cut
_MAX_FILL_COST = 4.0
_PRIORITY_COUNT = 256
_OFFSETS = np.argwhere(np.ones((3, 3, 3))) - 1


def _encode_bits(is_member: np.ndarray) -> int:
    return int(is_member @ (1 << np.arange(27)))


# Sets of voxels of the 3 x 3 x 3 neighborhood, as bits
_NEIGHBORS_6, _NEIGHBORS_18, _NEIGHBORS_26 = (
    _encode_bits(np.isin(np.abs(_OFFSETS).sum(axis=1), range(1, count + 1))) for count in (1, 2, 3)
)
_NOT_FIRST_Y, _NOT_LAST_Y, _NOT_FIRST_Z, _NOT_LAST_Z = (
    _encode_bits(_OFFSETS[:, axis] != end) for axis in (1, 2) for end in (-1, 1)
)


class CorrectedMask(NamedTuple):
    """A ``mask`` that is a topological ball, and the number of sites that were filled or cut."""

    mask: np.ndarray
    defect_count: int


def correct_topology(fraction: np.ndarray) -> CorrectedMask:
    """Threshold ``fraction`` (x, y, z) at 0.5, and remove islands, cavities and handles."""
    original = fill_holes(find_largest_component(fraction > 0.5))
    smoothed = (ndimage.gaussian_filter(fraction, 1.2, truncate=2.5) + fraction) / 2
    outside = np.pad(np.zeros(np.subtract(original.shape, 2), bool), 1, constant_values=True)
    # The background fills the far field first, and the voxels that most resemble WM last
    priorities = np.where(dilate_mask(original, 2), 0.9 * (1 - smoothed), 1)
    _grow_region(outside, priorities, ~original, is_6_connected=False)
    fills, fill_count = ndimage.label(~outside & ~original, np.ones((3, 3, 3)))
    is_filled = fills > 0
    costs = np.bincount(fills[is_filled], (0.55 - fraction[is_filled]).clip(0), fill_count + 1)
    is_cheap = np.r_[False, costs[1:] < _MAX_FILL_COST]
    mask = original | is_cheap[fills]

    depths = ndimage.distance_transform_cdt(mask, "taxicab")
    inside = np.zeros(mask.shape, bool)
    inside.flat[depths.argmax()] = True
    _grow_region(inside, (smoothed + 0.1 * depths.clip(0, 5)) / 1.5, mask, is_6_connected=True)
    cut_count = ndimage.label(mask & ~inside, np.ones((3, 3, 3)))[1]
    return CorrectedMask(inside, int(is_cheap.sum()) + cut_count)


def remove_simple_points(mask: np.ndarray, removable: np.ndarray) -> np.ndarray:
    """Remove from ``mask`` as much of ``removable`` as its topology allows, from the outside in."""
    outside = ~mask
    if removable.any():
        box = make_slices(*find_bounding_box(removable, 1))
        region = outside[box].copy()
        _grow_region(region, np.ones(region.shape), removable[box], is_6_connected=False)
        outside[box] = region
    return ~outside


def extract_mesh(mask: np.ndarray) -> tuple[np.ndarray, Mesh]:
    """Return the vertices and the mesh of the boundary of the 6-connected ``mask``."""
    # A level near 1 separates diagonal neighbors, as 6-connectivity does
    vertices, faces, _, _ = marching_cubes(mask, 0.9, gradient_direction="ascent")
    # Each vertex then moves to the middle of its edge
    return (np.floor(vertices) + np.ceil(vertices)) / 2, Mesh(faces)


def _grow_region(
    region: np.ndarray, priorities: np.ndarray, allowed: np.ndarray, *, is_6_connected: bool
) -> None:
    """Add ``allowed`` simple points to ``region``, by descending ``priorities`` from 1 to 0."""
    levels = (priorities.clip(0, 1) * (_PRIORITY_COUNT - 2)).astype(np.uint8) + np.uint8(1)
    levels *= allowed & ~region
    steps = _OFFSETS @ [region.shape[1] * region.shape[2], region.shape[2], 1]
    seeds = np.flatnonzero(dilate_mask(region, 1) & (levels > 0))
    _add_simple_points(region.reshape(-1), levels.ravel(), seeds, steps, is_6_connected)


@compile_helper
def _has_one_component(bits: int, seeds: int, is_6_connected: bool) -> bool:
    """Return whether exactly one component of ``bits`` meets ``seeds``."""
    seeds &= bits
    reached, previous = seeds & -seeds, 0
    while reached != previous:
        previous = reached
        reached |= (reached & _NOT_LAST_Z) << 1 | (reached & _NOT_FIRST_Z) >> 1
        source = previous if is_6_connected else reached
        reached |= (source & _NOT_LAST_Y) << 3 | (source & _NOT_FIRST_Y) >> 3
        source = previous if is_6_connected else reached
        reached = (reached | source << 9 | source >> 9) & bits
    return seeds != 0 and seeds & ~reached == 0


@compile_kernel
def _add_simple_points(
    region: np.ndarray,
    levels: np.ndarray,
    seeds: np.ndarray,
    steps: np.ndarray,
    is_6_connected: bool,
) -> None:
    # A first-in, first-out queue for each level, as linked lists. Index 0 is never queued
    links, is_queued = np.zeros(len(region), np.int32), np.zeros(len(region), np.bool_)
    heads, tails = np.zeros(_PRIORITY_COUNT, np.int32), np.zeros(_PRIORITY_COUNT, np.int32)
    origin, candidates, top = 0, seeds, 0
    while True:
        for step in candidates:
            index = origin + step
            if levels[index] and not region[index] and not is_queued[index]:
                level = int(levels[index])
                if heads[level]:
                    links[tails[level]] = index
                else:
                    heads[level] = index
                tails[level], links[index], is_queued[index] = index, 0, True
                top = max(top, level)
        candidates = steps
        while True:
            while top and not heads[top]:
                top -= 1
            if not top:
                return
            origin = int(heads[top])
            heads[top], is_queued[origin] = links[origin], False
            bits = 0
            for bit in range(27):
                bits |= int(region[origin + steps[bit]] == is_6_connected) << bit
            if _has_one_component(bits & _NEIGHBORS_18, _NEIGHBORS_6, True) and _has_one_component(
                ~bits & _NEIGHBORS_26, _NEIGHBORS_26, False
            ):
                region[origin] = True
                break

"""Division of a volume into overlapping tiles, which a network's finest levels run on."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

# Voxels on each side of a tile that its last convolution and the layer before it read
_CONTEXT_SIZE = 2


class Tile(NamedTuple):
    """Slices along x, y and z: ``target`` is computed from ``context``, which encloses it."""

    context: tuple[slice, ...]
    target: tuple[slice, ...]

    def read_context(self, volume: np.ndarray, scale: float = 1) -> np.ndarray:
        """Crop ``volume`` (x, channel, y, z), whose resolution is ``scale`` times the tile's."""
        x, y, z = (slice(int(s.start * scale), int(s.stop * scale)) for s in self.context)
        return volume[x, :, y, z]

    def write_target(self, volume: np.ndarray, values: np.ndarray) -> None:
        """Copy ``values`` into ``volume``. Both are (x, channel, y, z)."""
        x, y, z = self.target
        volume[x, :, y, z] = values


def split_tiles(
    shape: tuple[int, ...], tile_size: tuple[int, int], roi_mask: np.ndarray | None = None
) -> list[Tile]:
    """Cover a volume with tiles that have even ends.

    Parameters
    ----------
    shape
        The volume's even sizes along x, y and z.
    tile_size
        A tile's size along x, and its largest size along y.
    roi_mask : (x, y, z) ndarray of bool, optional
        If given, each tile is cropped to its part of the mask.
    """
    tiles, (slab_size, max_row_count) = [], tile_size
    for first in range(0, shape[0], slab_size):
        slab = slice(first, min(first + slab_size, shape[0]))
        plane = np.ones(shape[1:], bool) if roi_mask is None else roi_mask[slab].any(axis=0)
        if not plane.any():
            continue
        all_rows = _find_extent(plane.any(axis=1))
        tile_count = -(-(all_rows.stop - all_rows.start) // max_row_count)
        ends = 2 * np.linspace(all_rows.start / 2, all_rows.stop / 2, tile_count + 1).astype(int)
        for rows in (slice(*pair) for pair in pairwise(ends.tolist())):
            if plane[rows].any():
                columns = _find_extent(plane[rows].any(axis=0))
                context = _add_context(slab, slice(0, shape[0])), _add_context(rows, all_rows)
                tiles.append(Tile((*context, columns), (slab, rows, columns)))
    return tiles


def _find_extent(is_selected: np.ndarray) -> slice:
    """Return the range of the true items of ``is_selected`` and their context, with even ends."""
    first, last = (np.flatnonzero(is_selected)[[0, -1]] // 2 * 2).tolist()
    return _add_context(slice(first, last + 2), slice(0, len(is_selected)))


def _add_context(indices: slice, limits: slice) -> slice:
    return slice(
        max(indices.start - _CONTEXT_SIZE, limits.start),
        min(indices.stop + _CONTEXT_SIZE, limits.stop),
    )

"""Small operations on binary volumes."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage


def find_largest_component(mask: np.ndarray) -> np.ndarray:
    """Return the largest 6-connected component of a boolean volume."""
    component_labels, count = ndimage.label(mask)
    return mask if count < 2 else component_labels == np.bincount(component_labels[mask]).argmax()


def fill_holes(mask: np.ndarray) -> np.ndarray:
    """As ``ndimage.binary_fill_holes``, in one pass instead of one per voxel of depth."""
    component_labels, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    return component_labels[1:-1, 1:-1, 1:-1] != component_labels[0, 0, 0]


def dilate_mask(mask: np.ndarray, steps: int) -> np.ndarray:
    """As ``ndimage.binary_dilation`` with its default cross, and some twenty times as fast."""
    for _ in range(steps):
        dilated = mask.copy(order="K")
        for axis in range(mask.ndim):
            before, after = np.moveaxis(mask, axis, 0), np.moveaxis(dilated, axis, 0)
            after[1:] |= before[:-1]
            after[:-1] |= before[1:]
        mask = dilated
    return mask


def fill_along_axes(mask: np.ndarray) -> np.ndarray:
    """Add to ``mask`` every voxel that lies between two of its voxels along an axis."""
    filled = mask.copy()
    for axis in range(mask.ndim):
        steps: np.ndarray = np.indices(mask.shape, np.int16, sparse=True)[axis]
        first = np.where(mask, steps, np.int16(steps.size)).min(axis, keepdims=True)
        last = (mask * steps).max(axis, keepdims=True)
        filled |= (first <= steps) & (steps <= last)
    return filled


def find_bounding_box(
    mask: np.ndarray, margin: np.ndarray | float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and stop of the box around a nonempty mask.

    The box extends by at least ``margin`` voxels, or to the edge of the array.
    """
    spans = [np.flatnonzero(mask.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    start, last = np.transpose([span[[0, -1]] for span in spans])
    margin = np.ceil(margin).astype(int)
    return np.maximum(start - margin, 0), np.minimum(last + 1 + margin, mask.shape)


def make_slices(*ends: Iterable[int]) -> tuple[slice, ...]:
    """Build a tuple of slices from per-axis starts, stops and optionally steps."""
    return tuple(map(slice, *ends, strict=True))


def gather_voxels(volumes: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Select flat ``indices`` from (channel, x, y, z); the result has shape (channel, voxel)."""
    return volumes.reshape(len(volumes), -1).take(indices, axis=1)


def scatter_voxels(values: np.ndarray, indices: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Invert ``gather_voxels``: return (channel, *shape), with zeros at other indices."""
    volumes = np.zeros((len(values), *shape), values.dtype)
    for volume, channel in zip(volumes, values, strict=True):
        volume.reshape(-1)[indices] = channel
    return volumes

"""Array operations on a few channels of many voxels, faster than NumPy's and SciPy's own."""

from itertools import batched, product

import numpy as np


def find_largest_channel(values: np.ndarray) -> np.ndarray:
    """As ``values.argmax(axis=0)``, as uint8, for finite ``values`` of at most 255 channels."""
    ranks = np.arange(len(values), 0, -1, dtype=np.uint8).reshape(-1, *[1] * (values.ndim - 1))
    return np.uint8(len(values)) - ((values == values.max(axis=0)) * ranks).max(axis=0)


def divide_among_channels(amounts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each channel's total of ``amounts`` (..., voxel), of shape (channel, ...).

    Each voxel's amount is divided in proportion to ``weights`` (channel, voxel).
    """
    return weights @ (amounts / np.maximum(weights.sum(axis=0), 1e-9)).T


def sample_channels(volumes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Interpolate trilinearly. Points outside the volumes get the nearest edge's values.

    ``registration.sampling`` is faster on many points, but importing numba takes half a second.

    Parameters
    ----------
    volumes : (channel, x, y, z) ndarray
        In C order, with at least 2 voxels along each axis.
    points : (3, point) ndarray
        In voxels.

    Returns
    -------
    (channel, point) ndarray of float32
    """
    shape, channels = volumes.shape[1:], volumes.reshape(len(volumes), -1)
    strides = shape[1] * shape[2], shape[2], 1
    origins, weights = np.zeros(points.shape[1], np.intp), []
    for coordinates, size, stride in zip(points, shape, strides, strict=True):
        lower = np.floor(coordinates).clip(0, size - 2)
        weights.append((coordinates - lower).clip(0, 1).astype(np.float32, copy=False))
        origins += lower.astype(np.intp) * stride
    offsets = [int(np.dot(corner, strides)) for corner in product((0, 1), repeat=3)]
    samples = np.empty((len(channels), len(origins)), np.float32)
    for sample, channel in zip(samples, channels, strict=True):
        # The indices are valid, and "clip" is the faster mode
        corners = [channel[offset:].take(origins, mode="clip") for offset in offsets]
        corners = [corner.astype(np.float32, copy=False) for corner in corners]
        for weight in reversed(weights):
            for low, high in batched(corners, 2, strict=True):
                high -= low
                high *= weight
                low += high
            corners = corners[::2]
        sample[:] = corners[0]
    return samples

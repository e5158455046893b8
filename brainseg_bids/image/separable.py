"""Linear operations that act on one axis at a time, as small matrix products."""

from collections.abc import Sequence

import numpy as np


def build_interpolation_matrix(
    positions: np.ndarray, size: int, *, cubic: bool = False, step: float = 1.0
) -> np.ndarray:
    """Build the matrix of a 1D interpolation that repeats the edge values.

    Parameters
    ----------
    positions
        Coordinates to read, in input samples, shape (position,).
    size
        Number of input samples.
    cubic
        Use the Catmull-Rom kernel instead of the linear one.
    step
        Distance between positions. Above 1, each output is the mean over its interval.

    Returns
    -------
    ndarray
        Shape (position, size).
    """
    count = int(np.ceil(step - 0.05))
    spread = np.linspace(-0.5, 0.5, count) * (step - 1) if count > 1 else np.zeros(1)
    points = np.clip(positions + spread[:, None], 0, size - 1)
    distance = np.abs(points[..., None] - np.arange(size)).astype(np.float32)
    if cubic:
        inner = (1.5 * distance - 2.5) * distance**2 + 1
        outer = -0.5 * (distance - 1) * (distance - 2) ** 2
        weights = np.where(distance < 1, inner, np.where(distance < 2, outer, 0))
    else:
        weights = np.maximum(1 - distance, 0)
    return (weights / weights.sum(axis=-1, keepdims=True)).mean(axis=0)


def apply_along_axes(volume: np.ndarray, matrices: Sequence[np.ndarray | None]) -> np.ndarray:
    """Multiply each axis of a volume by its (new size, old size) matrix, if it has one."""
    first, second, third = matrices
    if all(matrix is None for matrix in matrices):
        return volume
    volume = np.ascontiguousarray(volume, np.result_type(volume, np.float32))
    if first is not None:
        volume = (first @ volume.reshape(len(volume), -1)).reshape(-1, *volume.shape[1:])
    if second is not None:
        volume = second @ volume
    if third is not None:
        volume = (volume.reshape(-1, volume.shape[2]) @ third.T).reshape(*volume.shape[:2], -1)
    return volume

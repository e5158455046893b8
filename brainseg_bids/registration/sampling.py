"""Compiled interpolation at arbitrary points, several times as fast as SciPy's."""

from functools import partial

import numpy as np

from brainseg_bids.compilation import compile_kernel
from brainseg_bids.parallel import map_in_threads, split_into_chunks

_CHUNK_SIZE = 100_000
_kernel = partial(compile_kernel, fastmath={"contract", "reassoc"})


def interpolate_volume(
    volume: np.ndarray, coordinates: np.ndarray, margin: float = np.inf, thread_count: int = 1
) -> np.ndarray:
    """Interpolate linearly.

    Parameters
    ----------
    volume : ndarray of shape (x, y, z) or (channel, x, y, z)
    coordinates : ndarray of shape (3, ...)
        In voxels.
    margin : float
        The distance in voxels over which the edge values repeat. The result is 0 beyond it.
    thread_count : int

    Returns
    -------
    ndarray of float32, of shape (...) or (channel, ...)
    """
    channels = _prepare_array(volume).reshape(-1, *volume.shape[-3:])
    points = _prepare_array(coordinates).reshape(3, -1)
    values = np.zeros((len(channels), points.shape[1]), np.float32)

    def sample_chunk(chunk: slice) -> None:
        start, stop, _ = chunk.indices(points.shape[1])
        _sample_linear(channels, points, float(margin), values, start, stop)

    map_in_threads(sample_chunk, split_into_chunks(points.shape[1], _CHUNK_SIZE), thread_count)
    return values.reshape(*volume.shape[:-3], *coordinates.shape[1:])


def evaluate_spline(coefficients: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Evaluate a 3D cubic B-spline with mirrored edges at voxel `coordinates` of shape (3, n)."""
    values = np.empty(coordinates.shape[1], np.float32)
    padded = np.pad(np.asarray(coefficients, np.float32), [(1, 2)] * 3, "reflect")
    _sample_cubic(_prepare_array(padded), _prepare_array(coordinates), values)
    return values


def _prepare_array(array: np.ndarray) -> np.ndarray:
    # Any other type, layout or flag would compile the kernel again.
    return np.require(array, np.float32, ["C", "W", "E"])


@_kernel
def _split_coordinate(position: np.float32, last_index: int) -> tuple[np.uint32, np.float32]:
    """Clip `position` to the array, NaN included, and return its integer and fractional parts."""
    last = np.float32(last_index)
    clipped = (position if position < last else last) if position > 0 else np.float32(0)
    index = np.uint32(clipped)
    return index, clipped - np.float32(index)


@_kernel
def _sample_linear(
    channels: np.ndarray,
    points: np.ndarray,
    margin: float,
    values: np.ndarray,
    start: int,
    stop: int,
) -> None:
    channel_count, size_x, size_y, size_z = channels.shape
    # Unsigned indices spare numba's test for negative ones, which takes a third of the time
    for n in range(np.uint64(start), np.uint64(stop)):
        x, y, z = points[0, n], points[1, n], points[2, n]
        if x < -margin or y < -margin or z < -margin:
            continue
        if x + 1 - size_x > margin or y + 1 - size_y > margin or z + 1 - size_z > margin:
            continue
        i, u = _split_coordinate(x, size_x - 1)
        j, v = _split_coordinate(y, size_y - 1)
        k, w = _split_coordinate(z, size_z - 1)
        next_i, next_j, next_k = i + np.uint32(u > 0), j + np.uint32(v > 0), k + np.uint32(w > 0)
        for c in range(np.uint64(channel_count)):
            a = _blend(channels[c, i, j, k], channels[c, i, j, next_k], w)
            b = _blend(channels[c, i, next_j, k], channels[c, i, next_j, next_k], w)
            near = _blend(a, b, v)
            a = _blend(channels[c, next_i, j, k], channels[c, next_i, j, next_k], w)
            b = _blend(channels[c, next_i, next_j, k], channels[c, next_i, next_j, next_k], w)
            values[c, n] = _blend(near, _blend(a, b, v), u)


@_kernel
def _blend(first: float, second: float, fraction: float) -> float:
    return first + fraction * (second - first)


@_kernel
def _compute_spline_weights(t: float) -> tuple[float, float, float, float]:
    s = 1 - t
    return s * s * s / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t * t * t / 6


@_kernel
def _sample_cubic(padded: np.ndarray, points: np.ndarray, values: np.ndarray) -> None:
    for n in range(points.shape[1]):
        i, u = _split_coordinate(points[0, n], padded.shape[0] - 4)
        j, v = _split_coordinate(points[1, n], padded.shape[1] - 4)
        k, w = _split_coordinate(points[2, n], padded.shape[2] - 4)
        x_weights, y_weights = _compute_spline_weights(u), _compute_spline_weights(v)
        w0, w1, w2, w3 = _compute_spline_weights(w)
        total = 0.0
        for a in range(4):
            for b in range(4):
                x, y = i + a, j + b
                row = w0 * padded[x, y, k] + w1 * padded[x, y, k + 1]
                row += w2 * padded[x, y, k + 2] + w3 * padded[x, y, k + 3]
                total += x_weights[a] * y_weights[b] * row
        values[n] = total

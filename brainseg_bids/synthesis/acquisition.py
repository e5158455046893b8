"""What a scanner does to an ideal image: bias, noise, blur, thick slices and motion."""

import numpy as np

from brainseg_bids.image.separable import apply_along_axes, build_interpolation_matrix


def sample_smooth_field(
    rng: np.random.Generator, shape: tuple[int, ...], knot_count: int
) -> np.ndarray:
    """Return unit noise on ``knot_count`` knots an axis, interpolated to ``shape``."""
    matrices = [
        build_interpolation_matrix(np.linspace(0, knot_count - 1, size), knot_count, cubic=True)
        for size in shape
    ]
    return apply_along_axes(rng.standard_normal((knot_count,) * 3, np.float32), matrices)


def add_rician_noise(rng: np.random.Generator, image: np.ndarray, sigma: float) -> np.ndarray:
    """Return the magnitude of ``image`` plus complex Gaussian noise of deviation ``sigma``."""
    real, imaginary = sigma * rng.standard_normal((2, *image.shape), np.float32)
    return np.hypot(image + real, imaginary)


def create_blur_matrix(size: int, sigma: float) -> np.ndarray:
    """Return the (size, size) operator of a Gaussian blur of ``sigma`` voxels."""
    indices = np.arange(size, dtype=np.float32)
    # The limit keeps denormal numbers, which are slow, out of the result
    weights = np.exp(-np.minimum(0.5 * ((indices[:, None] - indices) / sigma) ** 2, 30))
    return weights / weights.sum(axis=1, keepdims=True)


def sample_resolution_operators(
    rng: np.random.Generator, size: int, voxel_mm: float, thick_slice_probability: float
) -> np.ndarray:
    """Return a (3, size, size) operator for the point spread and slice profile of each axis.

    Thick slices are interpolated back to the grid, as conforming does.
    """
    operators = np.tile(np.eye(size, dtype=np.float32), (3, 1, 1))
    if rng.random() < 0.6:
        sigma = rng.uniform(0.2, 0.7)
        ringing = rng.uniform(0, 0.35) if rng.random() < 0.4 else 0
        sharpen = (1 + ringing) * operators[0] - ringing * create_blur_matrix(size, 1.0)
        for axis in range(3):
            operators[axis] = sharpen @ create_blur_matrix(size, sigma * rng.uniform(0.8, 1.2))
    spacing_mm = np.zeros(3)
    if rng.random() < 0.06:
        spacing_mm[:] = rng.uniform(1.15, 2.2)
    elif rng.random() < thick_slice_probability:
        axis = rng.choice(3, p=[0.25, 0.25, 0.5])
        spacing_mm[axis] = rng.uniform(1.2, 3 if rng.random() < 0.45 else 8.5)
    for axis, step in enumerate(spacing_mm / voxel_mm):
        if step > 1:
            centers = np.arange(-rng.uniform(0, step), size + step, step)
            width = max(step * rng.uniform(0.7, 1), 1)
            distance = np.abs(centers.clip(0, size - 1)[:, None] - np.arange(size))
            profile = np.clip((width + 1) / 2 - distance, 0, 1)
            positions = (np.arange(size) - centers[0]) / step
            upsample = build_interpolation_matrix(positions, len(centers), cubic=True)
            operators[axis] = upsample @ (profile / profile.sum(1, keepdims=True)) @ operators[axis]
    return operators


def sample_motion_operators(rng: np.random.Generator, size: int) -> np.ndarray:
    """Return (2, 3, size, size) operators: the artifact is the first's result less the second's.

    The artifact is a ghost, or the ringing of k-space lines taken from a shifted head, or nothing.
    """
    operators = np.tile(np.eye(size, dtype=np.float32), (2, 3, 1, 1))
    axis, kind = rng.integers(3), rng.random()
    if kind < 0.07:
        operators[0, axis] = np.roll(operators[0, axis], rng.integers(2, 14), axis=0)
        operators[:, axis] *= rng.uniform(-0.08, 0.14)
    elif kind < 0.16:
        for shifted_axis, shift in enumerate(rng.integers(-4, 5, 3)):
            operators[0, shifted_axis] = np.roll(operators[0, shifted_axis], shift, axis=0)
        lines = np.abs(np.fft.rfftfreq(size) - rng.uniform(0.08, 0.35)) < rng.uniform(0.01, 0.04)
        band = np.fft.irfft(np.fft.rfft(np.eye(size)) * lines, size)
        operators[:, axis] = rng.uniform(0.3, 1) * band @ operators[:, axis]
    return operators

"""The resolution that an image's voxels have, whatever its header says."""

import nibabel as nb
import numpy as np
from scipy import fft, linalg, ndimage

from brainseg_bids.image.grids import Grid, resample_oblique, resample_volume
from brainseg_bids.image.morphology import find_bounding_box

_CUBE_MM = 80
# In cycles per mm. Any scan that shows gyri has its full power here
_REFERENCE_BAND = (0.05, 0.0875)
# Of the power in that band. With it, slices of 2 mm or more give their own thickness
_MIN_POWER = 0.004
# Along the grid's axes, tilted slices of 3 mm gave 1.8 mm or more
_MIN_TILTED_SIZE_MM = 1.6
# Thicker slices show along the grid's axes, or by a harmonic
_PERIOD_RANGE_MM = (2.2, 5.5)
_MIN_TILT_COSINE = 0.7
# A cube of this size stays within the measured one when it is tilted
_TILTED_CUBE_MM = 64
# Of the period. Resampling a sharp image leaves a periodic pattern too, but keeps the rank
_MIN_SIZE_RATIO = 0.8


def estimate_voxel_size(voxels: np.ndarray, grid: Grid, mask: np.ndarray, mask_grid: Grid) -> float:
    """Return the longest edge, in mm, of the voxels from which an image may have been resampled.

    Lines of voxels that were interpolated from n samples span n dimensions, with any kernel, and
    blur lowers their rank likewise. So this counts the eigenvalues of the lines' covariance along
    each axis. Anatomy has little power at high frequencies, so sharp scans give 1 to 1.8 mm.
    Slices that were tilted against the grid, as by a registration, are measured along their normal.

    Parameters
    ----------
    voxels, grid
        The image, of shape (x, y, z), and its grid.
    mask, mask_grid
        The brain, in whose center the image is measured, and its grid.
    """
    start, stop = grid.find_bounding_box(mask_grid.crop(*find_bounding_box(mask)))
    margin = np.maximum(stop - start - np.rint(_CUBE_MM / grid.spacing).astype(int), 0) // 2
    box = grid.crop(start + margin, stop - margin)
    size_mm = _measure_rank_size(voxels, grid, box)
    if size_mm < _MIN_TILTED_SIZE_MM or 2 * grid.spacing.max() > _PERIOD_RANGE_MM[0]:
        return size_mm
    cube = np.ascontiguousarray(resample_volume(voxels, grid, box), np.float32)
    frequency = _find_slice_frequency(cube, box.spacing)
    tilted = _tilt_cube(box, frequency)
    samples = resample_oblique(cube, box, tilted, order=1, extend=True)
    tilted_mm = _measure_rank_size(samples, tilted, tilted)
    is_confirmed = tilted_mm * np.linalg.norm(frequency) >= _MIN_SIZE_RATIO
    return max(size_mm, tilted_mm) if is_confirmed else size_mm


def _measure_rank_size(voxels: np.ndarray, grid: Grid, box: Grid) -> float:
    """Return the largest extent of ``box``, a part of ``grid``, per dimension of its lines."""
    extents, spectra, references = box.spacing * box.shape, [], []
    for axis, extent in enumerate(extents):
        # Averaging across the lines keeps in-plane detail out of slices that lie obliquely
        spacing = np.maximum(grid.spacing, 2)
        spacing[axis] = grid.spacing[axis]
        lines = np.moveaxis(resample_volume(voxels, grid, box.rescale(spacing)), axis, 0)
        lines = lines.reshape(len(lines), -1).astype(float)
        lines -= lines.mean(axis=1, keepdims=True)
        # As a power spectral density, which does not depend on the lines' length or number
        spectra.append(np.linalg.eigvalsh(lines @ lines.T / lines.size)[::-1] * extent)
        low, high = np.rint(2 * extent * np.array(_REFERENCE_BAND)).astype(int)
        references.extend(spectra[-1][low:high])
    threshold = _MIN_POWER * np.exp(np.log(np.maximum(references, 1e-30)).mean())
    return float(np.max(extents / [max(np.sum(values > threshold), 1) for values in spectra]))


def _find_slice_frequency(voxels: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Return the normal of the interpolated slices over their distance, of shape (3,), in 1/mm.

    Interpolation bends most at the original slices, so the curvature has their period.
    """
    curvatures = [np.abs(np.diff(voxels, 2, axis)) for axis in range(3)]
    axis = int(np.argmin([curvature.mean() for curvature in curvatures] / spacing**2))
    # Relative to the local mean, so that strong edges do not dominate
    pattern = curvatures[axis] / (ndimage.uniform_filter(curvatures[axis], 7) + 1e-20)
    pattern -= pattern.mean()
    frequencies = list(map(fft.fftfreq, pattern.shape, spacing, strict=True))
    components = np.meshgrid(*frequencies, indexing="ij", sparse=True)
    radii = np.sqrt(sum(np.square(component) for component in components))
    is_candidate = (radii * _PERIOD_RANGE_MM[0] < 1) & (radii * _PERIOD_RANGE_MM[1] > 1)
    is_candidate &= components[axis] > _MIN_TILT_COSINE * radii
    amplitudes = np.abs(fft.fftn(pattern)) * is_candidate
    # One bin is a tilt of 2 degrees, which is a whole slice across the cube
    refined = []
    peak = np.unravel_index(amplitudes.argmax(), amplitudes.shape)
    for values, index, step_mm in zip(frequencies, peak, spacing, strict=True):
        refined.append(values[index] + values[1] * np.linspace(-0.7, 0.7, 15))
        phases = 2j * np.pi * np.outer(step_mm * np.arange(len(values)), refined[-1])
        pattern = np.tensordot(pattern, np.exp(phases).astype(np.complex64), (0, 0))
    peak = np.unravel_index(np.abs(pattern).argmax(), pattern.shape)
    return np.array([values[index] for values, index in zip(refined, peak, strict=True)])


def _tilt_cube(box: Grid, normal: np.ndarray) -> Grid:
    """Return a 1 mm grid in the center of ``box``, whose first axis is ``normal`` in its axes."""
    axes = linalg.qr(normal[:, None])[0] / box.spacing[:, None]
    origin = (np.array(box.shape) - 1) / 2 - axes @ np.full(3, (_TILTED_CUBE_MM - 1) / 2)
    return Grid((_TILTED_CUBE_MM,) * 3, box.affine @ nb.affines.from_matvec(axes, origin))

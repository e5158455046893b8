"""The resolution that an image's voxels have, whatever its header says."""

import numpy as np

from brainseg_bids.image.grids import Grid, resample_volume
from brainseg_bids.image.morphology import find_bounding_box

_CUBE_MM = 80
# In cycles per mm. Any scan that shows gyri has its full power here
_REFERENCE_BAND = (0.05, 0.0875)
# Of the power in that band. With it, slices of 2 mm or more give their own thickness
_MIN_POWER = 0.004


def estimate_voxel_size(voxels: np.ndarray, grid: Grid, mask: np.ndarray, mask_grid: Grid) -> float:
    """Return the longest edge, in mm, of the voxels from which an image may have been resampled.

    Lines of voxels that were interpolated from n samples span n dimensions, with any kernel, and
    blur lowers their rank likewise. So this counts the eigenvalues of the lines' covariance along
    each axis. Anatomy has little power at high frequencies, so sharp scans give 1 to 1.8 mm.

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

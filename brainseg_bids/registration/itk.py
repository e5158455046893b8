"""Conversion between arrays and the images of SimpleITK, from the registration extra."""

from importlib.util import find_spec

import numpy as np

from brainseg_bids.errors import UsageError
from brainseg_bids.image.grids import Grid

if not find_spec("SimpleITK"):
    raise UsageError('registration needs an extra: pip install ".[registration]" in a clone')

import SimpleITK as sitk

# ITK's world coordinates negate x and y. The matrix is its own inverse.
TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def to_itk_image(voxels: np.ndarray, grid: Grid, *, lps: bool = True) -> sitk.Image:
    """Convert an array to a float32 SimpleITK image.

    Parameters
    ----------
    voxels : ndarray of shape (x, y, z)
    grid : Grid
        The grid of `voxels`.
    lps : bool
        Use LPS world coordinates, as ITK's transform files require. If false, keep RAS, so that a
        transform between two such images applies directly to nibabel's coordinates.
    """
    affine = TO_LPS @ grid.affine if lps else grid.affine
    image = sitk.GetImageFromArray(np.asarray(voxels, np.float32).T)
    image.SetOrigin(affine[:3, 3].tolist())
    image.SetSpacing(grid.spacing.tolist())
    image.SetDirection((affine[:3, :3] / grid.spacing).ravel().tolist())
    return image


def get_itk_data(image: sitk.Image) -> np.ndarray:
    """Return a copy of the image's array, of shape (x, y, z) or (component, x, y, z)."""
    return sitk.GetArrayFromImage(image).T


def make_reference_image(grid: Grid, *, lps: bool = True) -> sitk.Image:
    """Return a zero image on `grid`, for filters that take their output grid from an image."""
    return to_itk_image(np.zeros(grid.shape, np.float32), grid, lps=lps)

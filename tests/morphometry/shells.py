"""Analytic folded shells of known thickness, for testing and benchmarking the thickness method."""

from itertools import product
from typing import NamedTuple

import nibabel as nb
import numpy as np
from scipy.spatial.transform import Rotation

from brainseg_bids.image.grids import Grid, Image

_FIELD_OF_VIEW_MM = 48
_BLADE_RADIUS_MM = 1.5
_WALL_HEIGHT_MM = 10.0
_SUBSAMPLE_COUNT = 3
# Oblique, so that the walls meet the voxel grid at every angle and offset
_ROTATION = Rotation.from_euler("xyz", [24, 13, 37], degrees=True).as_matrix()
# The aseg labels of cortex, white matter and CSF
_TISSUE_LABELS = np.array([3, 2, 24], np.uint8)


class Shell(NamedTuple):
    """The maps of a phantom, as a segmentation would give them."""

    gm: Image
    wm: Image
    csf: Image
    structures: Image


def make_folded_shell(
    thickness_mm: float,
    gap_mm: float,
    *,
    thinning_mm: float = 0.0,
    spacing_mm: tuple[float, float, float] = (1.0, 1.0, 1.0),
    noise: float = 0.0,
) -> Shell:
    """Make a cortex of constant thickness that is folded into concentric gyri.

    Parameters
    ----------
    thickness_mm
        The distance from the white surface to the pial surface.
    gap_mm
        The width of the CSF in the sulci. At 0 the banks touch.
    thinning_mm
        Moves the pial surface inward and leaves the white surface unchanged.
    spacing_mm
        The voxel size.
    noise
        The standard deviation of seeded noise that moves each voxel's fractions between adjacent
        tissues, as a fraction of the contrast between them.
    """
    spacing = np.array(spacing_mm)
    shape = np.rint(_FIELD_OF_VIEW_MM / spacing).astype(int)
    grid = Grid(tuple(shape), nb.affines.from_matvec(np.diag(spacing), -spacing * (shape - 1) / 2))
    centers = nb.affines.apply_affine(grid.affine, np.indices(grid.shape).reshape(3, -1).T)
    offsets = (np.arange(_SUBSAMPLE_COUNT) + 0.5) / _SUBSAMPLE_COUNT - 0.5
    fundus_radius, ramp_mm = thickness_mm + gap_mm / 2, spacing.mean() / _SUBSAMPLE_COUNT
    pial_depth = thickness_mm - thinning_mm
    wm, csf = np.zeros((2, len(centers)))
    for offset in product(offsets, repeat=3):
        points = (centers + spacing * offset) @ _ROTATION
        depths, far_depths = _compute_white_distances(points, fundus_radius)
        wm += np.clip(0.5 - depths / ramp_mm, 0, 1)
        # Both banks are subtracted, so that a gap narrower than the ramp has its true volume
        banks = np.clip(0.5 + (pial_depth - np.array([depths, far_depths])) / ramp_mm, 0, 1)
        csf += np.maximum(1 - banks.sum(axis=0), 0)
    wm, csf = wm / _SUBSAMPLE_COUNT**3, csf / _SUBSAMPLE_COUNT**3
    if noise:
        intensity = wm - csf + np.random.default_rng(0).normal(0, noise, wm.shape)
        wm, csf = intensity.clip(0, 1), (-intensity).clip(0, 1)
    fractions = np.array([1 - wm - csf, wm, csf], np.float32).clip(0, 1).reshape(3, *shape)
    labels = _TISSUE_LABELS[fractions.argmax(axis=0)]
    return Shell(*(grid.make_image(volume) for volume in (*fractions, labels)))


def _compute_white_distances(
    points: np.ndarray, fundus_radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the signed distances in mm to the white surface, and to the opposite bank's wall.

    The surface is the revolution of a profile of semicircular crowns and fundi joined by walls.
    """
    half_period = _BLADE_RADIUS_MM + fundus_radius
    radii, heights = np.hypot(points[:, 0], points[:, 1]), points[:, 2] + _WALL_HEIGHT_MM / 2
    from_blade = np.abs((radii + half_period) % (2 * half_period) - half_period)
    above = np.maximum(heights - _WALL_HEIGHT_MM, 0)
    near, far = np.hypot([from_blade, 2 * half_period - from_blade], above) - _BLADE_RADIUS_MM
    fundus = fundus_radius - np.hypot(half_period - from_blade, heights)
    return np.where(heights < 0, fundus, near), np.where(heights < 0, np.inf, far)

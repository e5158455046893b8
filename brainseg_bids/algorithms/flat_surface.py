"""Find the flat surface that a cut leaves on the brain."""

import numpy as np
from scipy.spatial import ConvexHull

from brainseg_bids.image.morphology import dilate_mask

# In voxels. Interpolation darkens the outermost voxels, which may then be classified as CSF
_RIM_WIDTH = 3
_LAYER_MM = 1.0
_MAX_POINT_COUNT = 12_000
_FACET_COUNT = 250
_REFINED_FACET_COUNT = 12
_REFINEMENT_COUNT = 3
_FITTED_LAYER_MM = 3.0
_SAMPLE_OUTLIER_COUNT, _OUTLIER_COUNT = 5, 30


def measure_flat_area(tissue: np.ndarray, has_signal: np.ndarray, spacing: np.ndarray) -> float:
    """Return the largest flat area, in mm², in which ``tissue`` borders voxels without signal.

    The plane may have any direction. The curved surface of a skull-stripped brain gives some
    hundreds of mm².

    Parameters
    ----------
    tissue, has_signal
        Boolean volumes of shape (x, y, z).
    spacing
        Voxel size in mm, about 1; shape (3,).
    """
    indices = np.flatnonzero(tissue & dilate_mask(~has_signal, _RIM_WIDTH))
    if len(indices) < _FACET_COUNT:
        return 0.0
    rng = np.random.default_rng(0)
    rim = np.transpose(np.unravel_index(indices, tissue.shape)) * spacing
    points = rim[rng.choice(len(rim), min(len(rim), _MAX_POINT_COUNT), replace=False)]
    # QJ perturbs the points, which may all lie in one plane
    hull = ConvexHull(points, qhull_options="QJ")
    a, b, c = points[hull.simplices.T]
    largest = np.argsort(np.linalg.norm(np.cross(b - a, c - a), axis=1))[-_FACET_COUNT:]
    planes = hull.equations[largest].astype(np.float32)
    counts = (planes[:, :3] @ np.float32(points.T) > -_FITTED_LAYER_MM - planes[:, 3:]).sum(axis=1)
    normals = planes[np.argsort(counts)[-_REFINED_FACET_COUNT:], :3]
    # One protruding voxel tilts every facet, so each plane is fitted to the points beneath it
    for _ in range(_REFINEMENT_COUNT):
        layers = _compute_depths(points, normals, _SAMPLE_OUTLIER_COUNT) < _FITTED_LAYER_MM
        fitted = np.array([np.linalg.eigh(np.cov(points[layer].T))[1][:, 0] for layer in layers])
        normals = fitted * np.sign(np.vecdot(fitted, normals))[:, None]
    # Every point counts here: in a sample, the plane sinks as a tight mask adds sulci to the rim
    depths = _compute_depths(rim, normals, _OUTLIER_COUNT)
    # A layer of 0.99 mm holds one slice of 1 mm, not two
    return float((depths < _LAYER_MM - 0.01).sum(axis=1).max() * spacing.prod() / _LAYER_MM)


def _compute_depths(points: np.ndarray, normals: np.ndarray, outlier_count: int) -> np.ndarray:
    """Return (normal, point): the depth beneath all points but the ``outlier_count`` outermost."""
    heights = normals @ points.T
    return np.partition(heights, -outlier_count, axis=1)[:, -outlier_count, None] - heights

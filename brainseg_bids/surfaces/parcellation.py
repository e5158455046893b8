"""The parcels and the medial wall of a surface."""

import numpy as np

from brainseg_bids.surfaces.mesh import Mesh
from brainseg_bids.surfaces.placement import sample_nearest
from brainseg_bids.surfaces.template import CLASS_COUNT

# The distances outside the white surface at which a vertex looks for cortex, in order
_DEPTHS_MM = (1.0, 1.5, 0.5)
# Where the medial wall has this prior, a vertex that no cortex covers belongs to it
_MIN_WALL_PRIOR = 0.05


def sample_parcels(mesh: Mesh, white: np.ndarray, parcels: np.ndarray) -> np.ndarray:
    """Return the label of ``parcels`` (x, y, z) just outside each vertex, or 0 if it has none."""
    normals, labels = mesh.compute_normals(white), np.zeros(mesh.vertex_count, parcels.dtype)
    for depth_mm in _DEPTHS_MM:
        labels = np.where(labels, labels, sample_nearest(parcels, white + depth_mm * normals))
    return labels


def find_covered_vertices(mesh: Mesh, sampled: np.ndarray) -> np.ndarray:
    """Return where cortex covers the white surface. ``sampled`` is from `sample_parcels`."""
    return mesh.smooth_values(sampled > 0, 8) > 0.5


def label_vertices(mesh: Mesh, is_covered: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Give each vertex its most probable class in the registered ``priors`` (vertex, class).

    ``is_covered`` is from `find_covered_vertices`. Each class, including the medial wall, forms
    one connected region.
    """
    is_wall = ~is_covered & (priors[:, 0] > _MIN_WALL_PRIOR)
    return _remove_islands(mesh, np.where(is_wall, 0, priors.argmax(axis=1)))


def _remove_islands(mesh: Mesh, labels: np.ndarray) -> np.ndarray:
    """Keep each label's largest component, and grow the kept ones over the others."""
    components = mesh.label_components(labels)
    sizes, max_sizes = np.bincount(components)[components], np.zeros(CLASS_COUNT, int)
    np.maximum.at(max_sizes, labels, sizes)
    pending = np.flatnonzero(sizes < max_sizes[labels])
    labels[pending] = -1
    while pending.size:
        rows = mesh.mean_operator[pending]
        labels[pending] = np.maximum.reduceat(labels[rows.indices], rows.indptr[:-1])
        pending = pending[labels[pending] < 0]
    return labels.astype(np.int32)

"""Registering a hemisphere to fsaverage on the sphere.

As in Fischl et al. (1999), the match of the folding pattern is balanced against metric distortion.
The match here includes rough parcels, which keep a sulcus from locking onto its neighbor.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from brainseg_bids.surfaces.hierarchy import Level
from brainseg_bids.surfaces.mesh import Mesh, dot_rows, normalize_rows
from brainseg_bids.surfaces.search import SphereLocator
from brainseg_bids.surfaces.sphere import SphereEmbedding
from brainseg_bids.surfaces.template import CLASS_COUNT, Template


class Stage(NamedTuple):
    """A level's minimum size, the features' smoothing, and the weights of the match."""

    vertex_count: int
    smoothing_count: int
    iteration_count: int
    depth_weight: float
    curvature_weight: float
    parcel_weight: float


STAGES = (
    Stage(150, 40, 16, 2, 0, 50),
    Stage(600, 20, 24, 4, 0, 35),
    Stage(2400, 5, 14, 9, 1, 14),
    Stage(9000, 1, 5, 9, 3, 8),
)
_SWEEP_COUNT = 8
# Of fsaverage's medial wall to its cortex, on the sphere
_WALL_AREA_RATIO = 0.1


class Features(NamedTuple):
    """Each vertex's sulcal ``depth``, ``curvature``, and rough class in ``parcels``."""

    depth: np.ndarray
    curvature: np.ndarray
    parcels: np.ndarray


def register_sphere(
    levels: list[Level],
    inflated: np.ndarray,
    areas: np.ndarray,
    features: Features,
    template: Template,
    stages: Sequence[Stage] = STAGES,
) -> SphereEmbedding:
    """Place the level of the last of ``stages`` on ``template``. No face is inverted.

    ``levels``, ``inflated`` and the white surface's vertex ``areas`` are as for `SphereEmbedding`.
    """
    # The features are smoothed on a mesh like the template's, so that both get the same width
    base = next((v for v in levels if len(v.indices) >= stages[-1].vertex_count), levels[-1])
    folding = levels[-1].mesh.smooth_values(np.column_stack(features[:2]), 20)[base.indices]
    classes = np.eye(CLASS_COUNT, dtype=np.float32)[features.parcels[base.indices]]
    source = _stack_channels(folding, base.mesh.smooth_values(classes, 1))
    target = _stack_channels(np.column_stack([template.depth, template.curvature]), template.priors)
    locator = SphereLocator(template.sphere, template.mesh.faces)
    is_wall = features.parcels == 0
    scale = max(_WALL_AREA_RATIO * areas[~is_wall].sum() / (areas[is_wall].sum() + 1), 1)
    embedding = SphereEmbedding(levels, inflated, np.where(is_wall, scale * areas, areas))
    for stage in stages:
        embedding.refine(stage.vertex_count)
        rows = np.searchsorted(base.indices, embedding.level.indices)
        scales = np.sqrt([*stage[3:5], *[stage.parcel_weight] * CLASS_COUNT], dtype=np.float32)
        moving = base.mesh.smooth_values(source, stage.smoothing_count)[rows] * scales
        fixed = template.mesh.smooth_values(target, stage.smoothing_count) * scales
        if stage is stages[0]:
            centroids = template.priors.T @ template.sphere, moving[:, 2:].T @ embedding.points
            rotation = Rotation.align_vectors(*map(normalize_rows, centroids))[0]
            embedding.points = embedding.points @ rotation.as_matrix().T
        gradients = _compute_gradients(template.mesh, template.sphere, fixed)
        for _ in range(stage.iteration_count):
            forces = _linearize_match(embedding.points, moving, fixed, gradients, locator, template)
            embedding.relax(_SWEEP_COUNT, forces)
    return embedding


def _stack_channels(folding: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Standardize ``folding`` in the cortex, and fade it out on the medial wall."""
    weights = 1 - classes[:, 0]
    folding = folding - np.average(folding, 0, weights)
    folding *= weights[:, None] / np.sqrt(np.average(folding**2, 0, weights))
    return np.column_stack([folding, classes]).astype(np.float32)


def _compute_gradients(mesh: Mesh, sphere: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the gradient of ``values`` (vertex, channel) in each face, as (face, 3, channel)."""
    a, b, c = (sphere[column] for column in mesh.faces.T)
    normals = np.cross(b - a, c - a)
    slopes = np.cross(normals[:, None], np.stack([c - b, a - c, b - a], axis=1))
    slopes /= dot_rows(normals, normals)[:, None, None]
    return slopes.astype(np.float32).mT @ values[mesh.faces]


def _linearize_match(
    points: np.ndarray,
    moving: np.ndarray,
    fixed: np.ndarray,
    gradients: np.ndarray,
    locator: SphereLocator,
    template: Template,
) -> np.ndarray:
    """Return the Gauss-Newton model of the squared difference, for `SphereEmbedding.relax`."""
    location = locator.locate(points)
    residuals = location.interpolate(template.mesh.faces, fixed) - moving
    jacobians, area = gradients[location.faces], 4 * np.pi / len(points)
    # As in the demons algorithm, this damping keeps a step within about one edge
    damping = dot_rows(residuals, residuals) / (4 * area)
    hessians = jacobians @ jacobians.mT + damping[:, None, None] * np.eye(3)
    offsets = np.matvec(jacobians, residuals) - np.matvec(hessians, points)
    return area * np.concatenate([hessians, offsets[:, None]], axis=1)

"""Mapping a surface to the unit sphere without inverting a face.

The hierarchy is embedded from its tetrahedron upward (Praun and Hoppe 2003). A vertex is inserted
where all of its faces are upright, and no step can remove more than a part of a face's area. The
energy of a face is its Dirichlet energy plus a barrier that is inversely proportional to its area.
"""

from collections.abc import Sequence

import numpy as np

from brainseg_bids.compilation import compile_kernel
from brainseg_bids.surfaces.hierarchy import Level
from brainseg_bids.surfaces.inflation import measure_shrinkage
from brainseg_bids.surfaces.kernels import (
    add_scaled,
    compute_squared_distance,
    cross,
    dot,
    get_vector,
    normalize,
    set_vector,
    subtract,
)
from brainseg_bids.surfaces.mesh import Mesh, dot_rows, normalize_rows

# The weight of area against angles
_BARRIER_WEIGHT = 2.0
_OVERRELAXATION = 1.5
# Inflation shrinks a pocket or a spike up to 500-fold. One such vertex in a coarse level would
# claim a large part of the sphere
_MAX_DENSITY_RATIO = 1.8
# The vertex updates that a new level gets, within limits on the sweeps
_UPDATE_COUNT = 30000
_TETRAHEDRON = normalize_rows(np.array([[1.0, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]))


class SphereEmbedding:
    """One level of a hierarchy on the unit sphere.

    Parameters
    ----------
    levels
        From ``build_hierarchy``.
    shape : (vertex, 3)
        The smooth surface whose angles the map tries to keep.
    areas : (vertex,)
        The areas whose proportions the map tries to keep.

    Attributes
    ----------
    level
        The present level.
    points : (vertex, 3) float64
        Its vertices. They may be rotated, but must otherwise be moved by `relax`.
    """

    def __init__(self, levels: Sequence[Level], shape: np.ndarray, areas: np.ndarray) -> None:
        self._pending, self._shape = list(reversed(levels)), shape
        densities = measure_shrinkage(levels[-1].mesh, areas, shape)
        self._densities = densities.clip(0, _MAX_DENSITY_RATIO * np.median(densities))
        self._enter_next_level()
        self.points = _TETRAHEDRON * np.sign(np.linalg.det(_TETRAHEDRON[self.level.mesh.faces[0]]))

    def refine(self, vertex_count: float = np.inf) -> None:
        """Go to the first level with ``vertex_count`` vertices or more, or else to the finest."""
        while self._pending and len(self.points) < vertex_count:
            self._enter_next_level()
            mesh, is_kept = self.level.mesh, self.level.is_kept
            points = np.zeros((mesh.vertex_count, 3))
            points[is_kept] = self.points
            self.points, inserted = points, np.flatnonzero(~is_kept)
            _insert_vertices(points, inserted, self.level.parents, mesh.offsets, mesh.corners)
            self._relax_vertices(inserted, 4, np.zeros((0, 4, 3)))
            self.relax(int(np.clip(_UPDATE_COUNT / mesh.vertex_count, 1, 40)))

    def relax(self, sweep_count: int, forces: np.ndarray | None = None) -> None:
        """Lower the energy by Gauss-Seidel sweeps.

        ``forces`` (vertex, 4, 3) adds to it a quadratic term for each vertex ``x``, whose gradient
        is ``forces[:3] @ x + forces[3]``.
        """
        forces = np.zeros((0, 4, 3)) if forces is None else forces
        self._relax_vertices(np.arange(len(self.points)), sweep_count, forces)

    def _relax_vertices(self, indices: np.ndarray, sweep_count: int, forces: np.ndarray) -> None:
        mesh = self.level.mesh
        _relax(self.points, indices, sweep_count, mesh.offsets, mesh.corners, self._weights, forces)

    def _enter_next_level(self) -> None:
        self.level = level = self._pending.pop()
        self._weights = _compute_weights(
            self._shape[level.indices],
            self._densities[level.indices],
            level.mesh.offsets,
            level.mesh.corners,
        )
        self._weights[:, 2] *= 12 * np.pi / self._weights[:, 2].sum()


def count_inverted_faces(mesh: Mesh, sphere: np.ndarray) -> int:
    """Count the faces of ``sphere``, which is centered on the origin, that do not face outward."""
    a, b, c = (sphere[column].astype(float) for column in mesh.faces.T)
    return int(np.count_nonzero(dot_rows(np.cross(b - a, c - a), a) <= 0))


@compile_kernel
def _compute_weights(
    shape: np.ndarray, densities: np.ndarray, offsets: np.ndarray, corners: np.ndarray
) -> np.ndarray:
    """Return, for each corner, half the cotangent opposite each of its edges, and the area."""
    weights = np.empty((len(corners), 3))
    for vertex in range(len(shape)):
        for row in range(offsets[vertex], offsets[vertex + 1]):
            first, second = corners[row, 0], corners[row, 1]
            a = compute_squared_distance(get_vector(shape, vertex), get_vector(shape, first))
            b = compute_squared_distance(get_vector(shape, vertex), get_vector(shape, second))
            c = compute_squared_distance(get_vector(shape, first), get_vector(shape, second))
            # Lengthening every edge keeps a sliver's weights finite
            extra = 0.02 * (a + b + c) + 1e-3
            a, b, c = a + extra, b + extra, c + extra
            area = np.sqrt(4 * a * b - (a + b - c) * (a + b - c)) / 4
            weights[row, 0], weights[row, 1] = (b + c - a) / (8 * area), (a + c - b) / (8 * area)
            weights[row, 2] = area * (densities[vertex] + densities[first] + densities[second])
    return weights


@compile_kernel
def _insert_vertices(
    points: np.ndarray,
    indices: np.ndarray,
    parents: np.ndarray,
    offsets: np.ndarray,
    corners: np.ndarray,
) -> None:
    for vertex in indices:
        # At its parent, a vertex has two faces without area. This direction opens both
        parent, direction, step = parents[vertex], (0.0, 0.0, 0.0), 1.0
        start = get_vector(points, parent)
        for row in range(offsets[vertex], offsets[vertex + 1]):
            if corners[row, 0] == parent or corners[row, 1] == parent:
                a, b = get_vector(points, corners[row, 0]), get_vector(points, corners[row, 1])
                direction = add_scaled(direction, 1.0, normalize(cross(a, b)))
        direction = normalize(direction)
        for row in range(offsets[vertex], offsets[vertex + 1]):
            normal = cross(get_vector(points, corners[row, 0]), get_vector(points, corners[row, 1]))
            if (
                corners[row, 0] != parent
                and corners[row, 1] != parent
                and dot(normal, direction) < 0
            ):
                step = min(step, -dot(normal, start) / dot(normal, direction))
        set_vector(points, vertex, normalize(add_scaled(start, step / 2, direction)))


@compile_kernel
def _relax(
    points: np.ndarray,
    indices: np.ndarray,
    sweep_count: int,
    offsets: np.ndarray,
    corners: np.ndarray,
    weights: np.ndarray,
    forces: np.ndarray,
) -> None:
    """Take Newton steps in the tangent plane, one vertex at a time."""
    planes = np.empty((len(corners), 2))
    for _ in range(sweep_count):
        for vertex in indices:
            x = get_vector(points, vertex)
            u = normalize(cross(x, (1.0, 0.0, 0.0) if abs(x[0]) < 0.7 else (0.0, 1.0, 0.0)))
            v = cross(x, u)
            gu = gv = huu = huv = hvv = 0.0
            start, stop = offsets[vertex], offsets[vertex + 1]
            for row in range(start, stop):
                a = subtract(get_vector(points, corners[row, 0]), x)
                b = subtract(get_vector(points, corners[row, 1]), x)
                normal = add_scaled(add_scaled(cross(a, b), 1.0, cross(x, b)), 1.0, cross(a, x))
                # The face's area is linear in x. These are the slopes of its logarithm
                inverse = 1 / dot(normal, x)
                du, dv = dot(normal, u) * inverse, dot(normal, v) * inverse
                planes[row - start, 0], planes[row - start, 1] = du, dv
                energy = 2 * _BARRIER_WEIGHT * weights[row, 2] * weights[row, 2] * inverse
                pull = add_scaled(
                    add_scaled((0.0, 0.0, 0.0), weights[row, 0], a), weights[row, 1], b
                )
                stiffness = weights[row, 0] + weights[row, 1]
                gu -= dot(pull, u) + energy * du
                gv -= dot(pull, v) + energy * dv
                huu += stiffness + 2 * energy * du * du
                huv += 2 * energy * du * dv
                hvv += stiffness + 2 * energy * dv * dv
            if len(forces):
                for axis in range(3):
                    line = forces[vertex, axis, 0], forces[vertex, axis, 1], forces[vertex, axis, 2]
                    gradient = dot(line, x) + forces[vertex, 3, axis]
                    gu, gv = gu + gradient * u[axis], gv + gradient * v[axis]
                    huu += dot(line, u) * u[axis]
                    huv += dot(line, v) * u[axis]
                    hvv += dot(line, v) * v[axis]
            factor = _OVERRELAXATION / (huu * hvv - huv * huv)
            su, sv = factor * (huv * gv - hvv * gu), factor * (huv * gu - huu * gv)
            # No face loses over half of its area, and no step is longer than half a radian
            excess = max(1.0, 2 * (abs(su) + abs(sv)))
            for row in range(stop - start):
                excess = max(excess, -2 * (planes[row, 0] * su + planes[row, 1] * sv))
            if abs(su) + abs(sv) < np.inf:
                moved = add_scaled(add_scaled(x, su / excess, u), sv / excess, v)
                set_vector(points, vertex, normalize(moved))

"""Coarser and coarser versions of a mesh of genus 0, down to a tetrahedron."""

from typing import NamedTuple

import numpy as np

from brainseg_bids.compilation import compile_kernel
from brainseg_bids.surfaces.kernels import compute_squared_distance, get_vector
from brainseg_bids.surfaces.mesh import Mesh


class Level(NamedTuple):
    """One mesh of the hierarchy.

    Attributes
    ----------
    indices : (vertex,)
        Its vertices in the finest mesh.
    parents : (vertex,)
        The neighbor that each vertex merges with in the next coarser mesh, or else itself. No two
        vertices that merge are neighbors.
    """

    mesh: Mesh
    indices: np.ndarray
    parents: np.ndarray

    @property
    def is_kept(self) -> np.ndarray:
        """Whether each vertex is in the next coarser mesh."""
        return self.parents == np.arange(len(self.parents))


def build_hierarchy(mesh: Mesh, vertices: np.ndarray) -> list[Level]:
    """Collapse short edges of the smooth surface ``vertices``. The tetrahedron comes first."""
    levels, indices = [], np.arange(mesh.vertex_count, dtype=np.int32)
    while mesh.vertex_count > 4:
        points = vertices[indices]
        order = np.argsort(mesh.compute_areas(points), kind="stable")
        level = Level(mesh, indices, _choose_parents(points, order, mesh.offsets, mesh.corners))
        if (is_kept := level.is_kept).all():
            raise ValueError(f"no edge of {mesh.vertex_count} vertices collapses; expected genus 0")
        levels.append(level)
        a, b, c = (np.cumsum(is_kept, dtype=np.int32) - 1)[level.parents][mesh.faces].T
        mesh = Mesh(np.column_stack([a, b, c])[(a != b) & (b != c) & (c != a)])
        indices = indices[is_kept]
    return [Level(mesh, indices, np.arange(4, dtype=np.int32)), *reversed(levels)]


@compile_kernel
def _choose_parents(
    points: np.ndarray, order: np.ndarray, offsets: np.ndarray, corners: np.ndarray
) -> np.ndarray:
    parents, marks = np.empty(len(points), np.int32), np.empty(len(points), np.int32)
    for vertex in range(len(points)):
        parents[vertex], marks[vertex] = vertex, -1
    is_locked, is_target = np.zeros(len(points), np.bool_), np.zeros(len(points), np.bool_)
    remaining_count = len(points)
    for vertex in order:
        if is_locked[vertex] or remaining_count == 4:
            continue
        for row in range(offsets[vertex], offsets[vertex + 1]):
            marks[corners[row, 0]] = vertex
        best_cost = np.inf
        for row in range(offsets[vertex], offsets[vertex + 1]):
            target = corners[row, 0]
            if is_target[target]:
                continue
            shared_count, cost = 0, 0.0
            for other in range(offsets[target], offsets[target + 1]):
                shared_count += marks[parents[corners[other, 0]]] == vertex
            for other in range(offsets[vertex], offsets[vertex + 1]):
                cost += compute_squared_distance(
                    get_vector(points, target), get_vector(points, corners[other, 0])
                )
            cost *= offsets[target + 1] - offsets[target]
            # With a third shared neighbor, the collapse would pinch the surface
            if shared_count == 2 and cost < best_cost:
                best_cost, parents[vertex] = cost, target
        if parents[vertex] != vertex:
            is_target[parents[vertex]] = True
            remaining_count -= 1
            for row in range(offsets[vertex], offsets[vertex + 1]):
                is_locked[corners[row, 0]] = True
    return parents

"""Inflating a surface, which also gives the sulcal depth (Fischl et al. 1999)."""

import numpy as np

from brainseg_bids.compilation import compile_kernel
from brainseg_bids.surfaces.mesh import Mesh, dot_rows

_ROUND_COUNT = 14
# In a round, the normals stay the same
_STEP_COUNT = 5
_MOMENTUM = np.float32(0.9)
# Of the springs that restore the edges' lengths, relative to those that smooth
_STIFFNESS = np.float32(0.5)
# Inflation shrinks 99% of a normal surface by a factor of under 5
_MIN_SPIKE_SHRINKAGE = 10


def inflate_surface(mesh: Mesh, vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Smooth the folds away, while springs keep the edges' lengths.

    Returns
    -------
    inflated : (vertex, 3) float32
        With the centroid and the area of ``vertices``.
    depth : (vertex,) float32
        The outward movement in mm, with a mean of 0. It is positive in sulci.
    """
    center, area = vertices.mean(axis=0, dtype=float), mesh.compute_areas(vertices).sum(dtype=float)
    points = np.ascontiguousarray(vertices - center, np.float32)
    starts = np.repeat(np.arange(len(points), dtype=np.uint32), np.diff(mesh.offsets))
    ends = mesh.corners[:, 0].astype(np.uint32)
    starts, ends = starts[starts < ends], ends[starts < ends]
    edges = points[ends] - points[starts]
    squared_lengths, inverse_masses = (
        dot_rows(edges, edges),
        np.float32(0.9 / np.diff(mesh.offsets)),
    )
    velocities, depth = np.zeros_like(points), np.zeros(len(points), np.float32)
    for _ in range(_ROUND_COUNT):
        normals, areas = mesh.measure_vertices(points)
        points *= np.float32(np.sqrt(area / areas.sum(dtype=float)))
        previous = points.copy()
        _advance(points, velocities, inverse_masses, starts, ends, squared_lengths)
        depth += dot_rows(points - previous, normals)
    points *= np.float32(np.sqrt(area / mesh.compute_areas(points).sum(dtype=float)))
    points += center - points.mean(axis=0, dtype=float)
    return points, depth - depth.mean()


def measure_shrinkage(mesh: Mesh, areas: np.ndarray, inflated: np.ndarray) -> np.ndarray:
    """Return the local ratio of the vertex ``areas`` to those of the surface ``inflated``."""
    sums = mesh.smooth_values(np.column_stack([areas, mesh.compute_areas(inflated)]), 10)
    return sums[:, 0] / sums[:, 1]


def measure_spike_area(
    mesh: Mesh, areas: np.ndarray, inflated: np.ndarray, is_cortex: np.ndarray
) -> float:
    """Sum ``areas`` over the spikes and pockets of the cortex, which collapse in ``inflated``."""
    is_spike = measure_shrinkage(mesh, areas, inflated) > _MIN_SPIKE_SHRINKAGE
    return float(areas[is_cortex & is_spike].sum())


@compile_kernel
def _advance(
    points: np.ndarray,
    velocities: np.ndarray,
    inverse_masses: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    squared_lengths: np.ndarray,
) -> None:
    forces = np.zeros(points.shape, np.float32)
    for _ in range(_STEP_COUNT):
        for edge in range(len(starts)):
            a, b, rest = starts[edge], ends[edge], squared_lengths[edge]
            x, y = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1]
            z = points[b, 2] - points[a, 2]
            square = x * x + y * y + z * z
            tension = np.float32(1) + _STIFFNESS * (square - rest) / (square + rest)
            x, y, z = tension * x, tension * y, tension * z
            forces[a, 0], forces[b, 0] = forces[a, 0] + x, forces[b, 0] - x
            forces[a, 1], forces[b, 1] = forces[a, 1] + y, forces[b, 1] - y
            forces[a, 2], forces[b, 2] = forces[a, 2] + z, forces[b, 2] - z
        for vertex in range(len(points)):
            for axis in range(3):
                change = inverse_masses[vertex] * forces[vertex, axis]
                velocities[vertex, axis] = _MOMENTUM * velocities[vertex, axis] + change
                points[vertex, axis] += velocities[vertex, axis]
                forces[vertex, axis] = 0

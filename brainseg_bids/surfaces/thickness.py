"""Cortical thickness and volume between corresponding white and pial surfaces."""

import numpy as np

from brainseg_bids.algorithms.thickness import MAX_THICKNESS_MM
from brainseg_bids.compilation import compile_kernel
from brainseg_bids.surfaces.kernels import (
    add_scaled,
    compute_squared_distance,
    cross,
    dot,
    get_vector,
    subtract,
)
from brainseg_bids.surfaces.mesh import Mesh, dot_rows


def compute_vertex_thickness(
    mesh: Mesh, white: np.ndarray, pial: np.ndarray, is_cortex: np.ndarray
) -> np.ndarray:
    """Return the mean of the distances from each surface to the other (Fischl and Dale 2000).

    The nearest point is sought from the corresponding vertex, so it lies on the same bank of a
    sulcus, and only in faces of ``is_cortex``. Each distance is at most ``MAX_THICKNESS_MM``.
    """
    is_kept = is_cortex[mesh.corners[:, 0]] & is_cortex[mesh.corners[:, 1]]
    offsets = np.cumulative_sum(is_kept, dtype=np.int32, include_initial=True)[mesh.offsets]
    outward, inward = (
        _measure_distances(source, target, offsets, mesh.corners[is_kept]).clip(0, MAX_THICKNESS_MM)
        for source, target in ((white, pial), (pial, white))
    )
    return (outward + inward) / 2


def compute_vertex_volumes(mesh: Mesh, white: np.ndarray, pial: np.ndarray) -> np.ndarray:
    """Return a third of the volume, in mm³, that each vertex's faces sweep from white to pial."""
    shifts = (pial - white)[mesh.faces.T].mean(axis=0)
    volumes = np.zeros(len(mesh.faces))
    # A face's area vector is quadratic in the depth, so Simpson's rule is exact
    for weight, surface in (1, white), (4, (white + pial) / 2), (1, pial):
        a, b, c = (surface[column] for column in mesh.faces.T)
        volumes += weight / 12 * dot_rows(np.cross(b - a, c - a), shifts)
    return np.bincount(mesh.faces.ravel(), np.repeat(volumes / 3, 3))


@compile_kernel
def _measure_distances(
    source: np.ndarray, target: np.ndarray, offsets: np.ndarray, corners: np.ndarray
) -> np.ndarray:
    distances = np.empty(len(source), np.float32)
    for vertex in range(len(source)):
        point, nearest, previous = get_vector(source, vertex), vertex, -1
        best = compute_squared_distance(point, get_vector(target, vertex))
        while nearest != previous:
            previous = nearest
            # Two rings, which steps over a single rough vertex
            for row in range(offsets[previous], offsets[previous + 1]):
                neighbor = corners[row, 0]
                for other in range(offsets[neighbor], offsets[neighbor + 1]):
                    square = compute_squared_distance(point, get_vector(target, corners[other, 0]))
                    if square < best:
                        best, nearest = square, corners[other, 0]
        center = get_vector(target, nearest)
        offset = subtract(point, center)
        for row in range(offsets[nearest], offsets[nearest + 1]):
            a = subtract(get_vector(target, corners[row, 0]), center)
            b = subtract(get_vector(target, corners[row, 1]), center)
            along = dot(offset, a) / dot(a, a)
            if 0 < along < 1:
                on_edge = add_scaled(offset, -along, a)
                best = min(best, dot(on_edge, on_edge))
            normal = cross(a, b)
            u, v = dot(cross(offset, b), normal), dot(cross(a, offset), normal)
            if u > 0 and v > 0 and u + v < dot(normal, normal):
                best = min(best, dot(offset, normal) * dot(offset, normal) / dot(normal, normal))
        distances[vertex] = np.sqrt(best)
    return distances

"""The connectivity of a closed triangle mesh, and measurements at its vertices."""

from functools import cached_property

import numpy as np
from scipy import sparse

from brainseg_bids.compilation import compile_kernel
from brainseg_bids.surfaces.kernels import (
    add_scaled,
    cross,
    dot,
    get_vector,
    normalize,
    set_vector,
    subtract,
)


class Mesh:
    """The faces that all surfaces of one hemisphere share.

    Attributes
    ----------
    faces : (face, 3) int32
    offsets : (vertex + 1,) int32
        Vertex ``v`` has the rows ``offsets[v]`` to ``offsets[v + 1]`` of ``corners``.
    corners : (3 * face, 2) int32
        For each face of a vertex, its other two vertices in counterclockwise order. So the first
        column lists each neighbor once.
    """

    def __init__(self, faces: np.ndarray) -> None:
        self.faces = np.ascontiguousarray(faces, np.int32)
        self.vertex_count = int(self.faces.max()) + 1
        self.offsets, self.corners = _sort_corners(self.faces, self.vertex_count)

    @cached_property
    def mean_operator(self) -> sparse.csr_array:
        """The sparse matrix that gives each vertex the mean of its neighbors."""
        degrees = np.diff(self.offsets)
        weights = np.repeat(np.float32(1) / degrees.astype(np.float32), degrees)
        shape = self.vertex_count, self.vertex_count
        return sparse.csr_array((weights, self.corners[:, 0].copy(), self.offsets), shape)

    def smooth_values(self, values: np.ndarray, iteration_count: int) -> np.ndarray:
        """Replace ``values`` (vertex, ...) by their neighbors' mean repeatedly, in float32."""
        values = np.asarray(values, np.float32)
        for _ in range(iteration_count):
            values = self.mean_operator @ values
        return values

    def dilate_mask(self, mask: np.ndarray) -> np.ndarray:
        """Add to a boolean ``mask`` of vertices their neighbors."""
        return mask | (self.smooth_values(mask, 1) > 0)

    def label_components(self, labels: np.ndarray) -> np.ndarray:
        """Number the connected sets of vertices that have equal ``labels``."""
        graph = self.mean_operator.copy()
        graph.data *= np.repeat(labels, np.diff(self.offsets)) == labels[graph.indices]
        graph.eliminate_zeros()
        return sparse.csgraph.connected_components(graph, connection="strong")[1]

    def compute_normals(self, vertices: np.ndarray) -> np.ndarray:
        """Return each vertex's outward unit normal, as float32."""
        return self.measure_vertices(vertices)[0]

    def compute_areas(self, vertices: np.ndarray) -> np.ndarray:
        """Return a third of the area of each vertex's faces."""
        return self.measure_vertices(vertices)[1]

    def compute_curvature(self, vertices: np.ndarray) -> np.ndarray:
        """Return the smoothed mean curvature in 1/mm. It is positive in sulci, as FreeSurfer's."""
        normals = self.compute_normals(vertices)
        edges = vertices[self.corners[:, 0]] - np.repeat(vertices, np.diff(self.offsets), axis=0)
        heights = dot_rows(self.mean_operator @ vertices - vertices, normals)
        squares = np.add.reduceat(dot_rows(edges, edges), self.offsets[:-1]) / np.diff(self.offsets)
        # A circle of curvature k rises by k d² / 2 at the distance d
        return 2 * self.smooth_values(heights, 4) / self.smooth_values(squares, 4)

    def measure_vertices(self, vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the results of `compute_normals` and `compute_areas`, in one pass."""
        return _sum_faces(np.ascontiguousarray(vertices, np.float32), self.offsets, self.corners)


def dot_rows(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the dot products along the last axis."""
    return np.einsum("...i,...i->...", a, b)


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale ``vectors`` to unit length along the last axis. Zero stays zero."""
    return vectors / np.sqrt(dot_rows(vectors, vectors) + 1e-30)[..., None]


@compile_kernel
def _sort_corners(faces: np.ndarray, vertex_count: int) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.zeros(vertex_count + 2, np.int32)
    for face in range(len(faces)):
        for corner in range(3):
            offsets[faces[face, corner] + 2] += 1
    for vertex in range(2, vertex_count + 2):
        offsets[vertex] += offsets[vertex - 1]
    corners = np.empty((3 * len(faces), 2), np.int32)
    for face in range(len(faces)):
        for corner in range(3):
            row = offsets[faces[face, corner] + 1]
            offsets[faces[face, corner] + 1] += 1
            corners[row, 0] = faces[face, (corner + 1) % 3]
            corners[row, 1] = faces[face, (corner + 2) % 3]
    return offsets[:-1], corners


@compile_kernel
def _sum_faces(
    vertices: np.ndarray, offsets: np.ndarray, corners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    normals, areas = np.empty((len(vertices), 3), np.float32), np.empty(len(vertices), np.float32)
    for vertex in range(len(vertices)):
        center, total, area = get_vector(vertices, vertex), (0.0, 0.0, 0.0), 0.0
        for row in range(offsets[vertex], offsets[vertex + 1]):
            product = cross(
                subtract(get_vector(vertices, corners[row, 0]), center),
                subtract(get_vector(vertices, corners[row, 1]), center),
            )
            total = add_scaled(total, 1.0, product)
            area += np.sqrt(dot(product, product))
        set_vector(normals, vertex, normalize(total))
        areas[vertex] = area / 6
    return normals, areas

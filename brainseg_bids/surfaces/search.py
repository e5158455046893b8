"""Finding the faces at given points, through a uniform grid of cells."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from brainseg_bids.compilation import compile_kernel
from brainseg_bids.surfaces.kernels import (
    compile_helper,
    cross,
    dot,
    get_vector,
    set_vector,
)
from brainseg_bids.surfaces.mesh import dot_rows, normalize_rows

# Rays are shifted by this, in mm, so that none meets an edge of a mesh that is aligned with a grid
_RAY_SHIFT = (1.2345e-6, 2.7183e-6, 0.0)


class FaceGrid(NamedTuple):
    """The faces whose bounding boxes meet each cubic cell.

    Cell ``(i, j, k)`` has the index ``(i * shape[1] + j) * shape[2] + k``, and the faces
    ``members[offsets[index]:offsets[index + 1]]``. ``boxes`` has each face's minimum and maximum,
    in cells.
    """

    shape: np.ndarray
    offsets: np.ndarray
    members: np.ndarray
    boxes: np.ndarray


def build_face_grid(vertices: np.ndarray, faces: np.ndarray, margin: float = 0.0) -> FaceGrid:
    """Bin ``faces``, widened by ``margin``. ``vertices`` are in cells, and at least ``margin``."""
    shape = np.array([column.max() + margin for column in vertices.T]).astype(np.int64) + 1
    return FaceGrid(shape, *_bin_faces(np.ascontiguousarray(vertices, float), faces, shape, margin))


class Location(NamedTuple):
    """For each point, the index of its face and its barycentric ``weights`` (point, 3)."""

    faces: np.ndarray
    weights: np.ndarray

    def interpolate(self, faces: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Interpolate ``values``, (vertex,) or (vertex, channel), of the mesh with ``faces``."""
        offsets = np.arange(0, self.weights.size + 1, 3)
        entries = self.weights.ravel(), faces[self.faces].ravel(), offsets
        return sparse.csr_array(entries, (len(self.faces), len(values))) @ values


class SphereLocator:
    """Locates directions on a spherical mesh that is centered on the origin."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        self._vertices, self._faces = normalize_rows(np.asarray(vertices, float)), faces
        self._radius = min(np.sqrt(len(faces)) / 5, 48.0)
        # The sphere bulges beyond a face by less than a third of its longest edge's square
        a, b, c = (self._vertices[column] for column in faces.T)
        square = max(dot_rows(edges, edges).max() for edges in (b - a, c - b, a - c))
        self._margin = self._radius * float(square) / 3
        self._grid = build_face_grid(self._convert_to_cells(self._vertices), faces, self._margin)

    def locate(self, points: np.ndarray) -> Location:
        """Locate the directions ``points`` (point, 3)."""
        points = normalize_rows(np.ascontiguousarray(points, float))
        cells = np.ravel_multi_index(
            tuple(self._convert_to_cells(points).astype(int).T), tuple(self._grid.shape)
        )
        grid = self._grid.offsets, self._grid.members
        return Location(*_locate_directions(points, cells, self._vertices, self._faces, *grid))

    def _convert_to_cells(self, points: np.ndarray) -> np.ndarray:
        return (points + 1) * self._radius + self._margin


def cast_rays(
    vertices: np.ndarray, faces: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, Location]:
    """Follow a ray from each of ``points`` along the third axis. Cells measure 1 unit.

    Returns
    -------
    is_inside : (point,) bool
        Whether the closed surface encloses the point.
    Location
        The ray's last intersection. Its face is -1 if there is none.
    """
    start = np.array([column.min() for column in vertices.T], float)
    vertices = np.ascontiguousarray(vertices - start)
    grid = build_face_grid(vertices * [1, 1, 0], faces)
    points = np.ascontiguousarray(points - start + _RAY_SHIFT)
    windings, *location = _cast_rays(points, vertices, faces, *grid[:3])
    return windings != 0, Location(*location)


@compile_kernel
def _bin_faces(
    vertices: np.ndarray, faces: np.ndarray, shape: np.ndarray, margin: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    boxes = np.empty((len(faces), 6))
    for face in range(len(faces)):
        for axis in range(3):
            a, b = vertices[faces[face, 0], axis], vertices[faces[face, 1], axis]
            c = vertices[faces[face, 2], axis]
            boxes[face, axis] = min(a, min(b, c)) - margin
            boxes[face, axis + 3] = max(a, max(b, c)) + margin
    offsets = np.zeros(shape[0] * shape[1] * shape[2] + 2, np.int32)
    members = np.empty(0, np.int32)
    # The first pass counts each cell's faces, and the second stores them
    for is_storing in range(2):
        for face in range(len(faces)):
            for i in range(int(boxes[face, 0]), int(boxes[face, 3]) + 1):
                for j in range(int(boxes[face, 1]), int(boxes[face, 4]) + 1):
                    for k in range(int(boxes[face, 2]), int(boxes[face, 5]) + 1):
                        slot = (i * shape[1] + j) * shape[2] + k + 2 - is_storing
                        if is_storing:
                            members[offsets[slot]] = face
                        offsets[slot] += 1
        if not is_storing:
            for slot in range(1, len(offsets)):
                offsets[slot] += offsets[slot - 1]
            members = np.empty(np.int64(offsets[-1]), np.int32)
    return offsets[:-1], members, boxes


@compile_helper
def _compute_weights(
    point: tuple, a: tuple, b: tuple, c: tuple
) -> tuple[tuple[float, float, float], float]:
    """Return the barycentric weights of the direction ``point``, and their unscaled sum."""
    u, v, w = dot(point, cross(b, c)), dot(point, cross(c, a)), dot(point, cross(a, b))
    total = u + v + w
    return (u / total, v / total, w / total), total


@compile_kernel
def _locate_directions(
    points: np.ndarray,
    cells: np.ndarray,
    vertices: np.ndarray,
    faces: np.ndarray,
    offsets: np.ndarray,
    members: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    indices, weights = np.zeros(len(points), np.int32), np.zeros((len(points), 3), np.float32)
    for point in range(len(points)):
        best = -np.inf
        for slot in range(offsets[cells[point]], offsets[cells[point] + 1]):
            face = members[slot]
            candidate, _ = _compute_weights(
                get_vector(points, point),
                get_vector(vertices, faces[face, 0]),
                get_vector(vertices, faces[face, 1]),
                get_vector(vertices, faces[face, 2]),
            )
            # Rounding can put a point on an edge slightly outside both of its faces
            smallest = min(candidate[0], min(candidate[1], candidate[2]))
            if smallest > best:
                best, indices[point] = smallest, face
                set_vector(weights, point, candidate)
                if best >= 0:
                    break
    return indices, weights


@compile_kernel
def _cast_rays(
    points: np.ndarray,
    vertices: np.ndarray,
    faces: np.ndarray,
    shape: np.ndarray,
    offsets: np.ndarray,
    members: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    windings, weights = np.zeros(len(points), np.int32), np.zeros((len(points), 3), np.float32)
    indices = np.empty(len(points), np.int32)
    # The crossings of one line serve all consecutive points on it, such as a column of voxels
    heights, signs = np.empty(len(faces)), np.empty(len(faces), np.int32)
    count, top, top_face, top_weights = 0, -np.inf, -1, (0.0, 0.0, 0.0)
    for point in range(len(points)):
        x, y, z = get_vector(points, point)
        if point == 0 or x != points[point - 1, 0] or y != points[point - 1, 1]:
            count, top, start, stop = 0, -np.inf, 0, 0
            if 0 <= x < shape[0] and 0 <= y < shape[1]:
                cell = int(x) * shape[1] + int(y)
                start, stop = offsets[cell], offsets[cell + 1]
            for slot in range(start, stop):
                face = members[slot]
                a, b = get_vector(vertices, faces[face, 0]), get_vector(vertices, faces[face, 1])
                c = get_vector(vertices, faces[face, 2])
                (u, v, w), area = _compute_weights(
                    (0.0, 0.0, 1.0),
                    (a[0] - x, a[1] - y, 0.0),
                    (b[0] - x, b[1] - y, 0.0),
                    (c[0] - x, c[1] - y, 0.0),
                )
                if u > 0 and v > 0 and w > 0:
                    heights[count] = u * a[2] + v * b[2] + w * c[2]
                    signs[count] = 1 if area > 0 else -1
                    if heights[count] > top:
                        top, top_face, top_weights = heights[count], face, (u, v, w)
                    count += 1
        for crossing in range(count):
            windings[point] += signs[crossing] * (heights[crossing] > z)
        indices[point] = top_face if top > z else -1
        set_vector(weights, point, top_weights)
    return windings, indices, weights

"""Finding and removing the self-intersections of a surface."""

import numpy as np

from brainseg_bids.compilation import compile_kernel
from brainseg_bids.surfaces.kernels import (
    Vector,
    compile_helper,
    cross,
    dot,
    get_vector,
    subtract,
)
from brainseg_bids.surfaces.mesh import Mesh
from brainseg_bids.surfaces.search import build_face_grid

_CELL_MM = 1.5
# Faces whose vertices are all farther apart than this are assumed not to cross after a small move
_NEARBY_CELLS = 3
# The grid that marks those cells wraps around, which can only add faces to the test
_GRID_SIZE = 128
_GRID_MASK, _GRID_OFFSET = _GRID_SIZE - 1, 32 * _GRID_SIZE
# In each round, the fraction of the way to the fallback surface that an offending vertex moves
_RETREAT_FRACTIONS = np.geomspace(0.015, 0.6, 30)


def find_intersecting_faces(
    vertices: np.ndarray, faces: np.ndarray, is_moved: np.ndarray | None = None
) -> np.ndarray:
    """Return whether each face crosses another.

    If ``is_moved`` (vertex,) is given, only pairs of faces with such a vertex are tested.
    """
    if is_moved is None:
        return _find_crossings(vertices, faces, np.ones(len(faces), bool))
    selected, is_tested = _select_nearby_faces(np.ascontiguousarray(vertices), faces, is_moved)
    is_crossing = np.zeros(len(faces), bool)
    if selected.size:
        used, local_faces = np.unique_inverse(faces[selected])
        is_crossing[selected] = _find_crossings(
            vertices[used], local_faces.astype(np.int32), is_tested
        )
    return is_crossing


def remove_intersections(
    mesh: Mesh,
    vertices: np.ndarray,
    fallback: np.ndarray,
    is_free: np.ndarray,
    is_moved: np.ndarray | None = None,
) -> np.ndarray:
    """Smooth ``vertices`` where faces cross, and move them toward the surface ``fallback``.

    ``fallback`` must be free of intersections. Only the vertices of ``is_free`` move.
    ``is_moved`` limits the first search, as in `find_intersecting_faces`.
    """
    vertices = vertices.copy()
    for round_index, fraction in enumerate(_RETREAT_FRACTIONS):
        is_crossing = find_intersecting_faces(vertices, mesh.faces, is_moved)
        if not is_crossing.any():
            break
        is_moved = np.zeros(mesh.vertex_count, bool)
        is_moved[mesh.faces[is_crossing]] = True
        if round_index % 4 == 3:
            is_moved = mesh.dilate_mask(is_moved)
        indices = np.flatnonzero(is_moved & is_free)
        mean_operator = mesh.mean_operator[indices]
        for _ in range(2 if fraction < 0.2 else 0):
            vertices[indices] += 0.5 * (mean_operator @ vertices - vertices[indices])
        vertices[indices] += fraction * (fallback[indices] - vertices[indices])
    return vertices


def _find_crossings(vertices: np.ndarray, faces: np.ndarray, is_tested: np.ndarray) -> np.ndarray:
    cells = (vertices - np.array([column.min() for column in vertices.T], float)) / _CELL_MM
    return _test_pairs(cells, faces, is_tested, *build_face_grid(cells, faces))


@compile_helper
def _get_hashed_cell(point: Vector) -> int:
    """Return the index of the cell of ``point``, in a grid that repeats along each axis."""
    i, j, k = (
        int(point[0] / _CELL_MM + _GRID_OFFSET) & _GRID_MASK,
        int(point[1] / _CELL_MM + _GRID_OFFSET) & _GRID_MASK,
        int(point[2] / _CELL_MM + _GRID_OFFSET) & _GRID_MASK,
    )
    return (i * _GRID_SIZE + j) * _GRID_SIZE + k


@compile_kernel
def _select_nearby_faces(
    vertices: np.ndarray, faces: np.ndarray, is_moved: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the faces near a vertex of ``is_moved``, and whether each has such a vertex."""
    is_marked = np.zeros(_GRID_SIZE**3, np.bool_)
    for vertex in range(len(vertices)):
        if is_moved[vertex]:
            x, y, z = get_vector(vertices, vertex)
            for i in range(-_NEARBY_CELLS, _NEARBY_CELLS + 1):
                for j in range(-_NEARBY_CELLS, _NEARBY_CELLS + 1):
                    for k in range(-_NEARBY_CELLS, _NEARBY_CELLS + 1):
                        point = x + i * _CELL_MM, y + j * _CELL_MM, z + k * _CELL_MM
                        is_marked[_get_hashed_cell(point)] = True
    flags = np.empty(len(vertices), np.uint8)
    for vertex in range(len(vertices)):
        is_near = is_marked[_get_hashed_cell(get_vector(vertices, vertex))]
        flags[vertex] = is_near + 2 * is_moved[vertex]
    selected, is_tested, count = np.empty(len(faces), np.int32), np.empty(len(faces), np.bool_), 0
    for face in range(len(faces)):
        flag = max(flags[faces[face, 0]], flags[faces[face, 1]], flags[faces[face, 2]])
        if flag > 0:
            selected[count], is_tested[count] = face, flag > 1
            count += 1
    return selected[:count], is_tested[:count]


@compile_helper
def _has_piercing_edge(vertices: np.ndarray, faces: np.ndarray, face: int, other: int) -> bool:
    """Return whether an edge of ``other`` that shares no vertex with ``face`` passes through it."""
    i, j, k = faces[face, 0], faces[face, 1], faces[face, 2]
    a = get_vector(vertices, i)
    ab, ac = subtract(get_vector(vertices, j), a), subtract(get_vector(vertices, k), a)
    normal, is_pierced = cross(ab, ac), False
    for corner in range(3):
        first, second = faces[other, corner], faces[other, (corner + 1) % 3]
        if first == i or first == j or first == k or second == i or second == j or second == k:  # noqa: SIM109
            continue
        p, q = subtract(get_vector(vertices, first), a), subtract(get_vector(vertices, second), a)
        if dot(p, normal) * dot(q, normal) < -1e-24:
            direction = subtract(q, p)
            moment, determinant = cross(p, direction), dot(direction, normal)
            u, v = -dot(ac, moment) / determinant, dot(ab, moment) / determinant
            is_pierced |= u > 0 and v > 0 and u + v < 1
    return is_pierced


@compile_kernel
def _test_pairs(
    vertices: np.ndarray,
    faces: np.ndarray,
    is_tested: np.ndarray,
    shape: np.ndarray,
    offsets: np.ndarray,
    members: np.ndarray,
    boxes: np.ndarray,
) -> np.ndarray:
    is_crossing, is_complete = np.zeros(len(faces), np.bool_), is_tested.all()
    for cell in range(len(offsets) - 1):
        start, stop = np.uintp(offsets[cell]), np.uintp(offsets[cell + 1])
        if stop < start + 2:
            continue
        i, j, k = cell // (shape[1] * shape[2]), cell // shape[2] % shape[1], cell % shape[2]
        for slot in range(start, stop):
            face = np.uintp(members[slot])
            if not is_tested[face]:
                continue
            low = boxes[face, 0], boxes[face, 1], boxes[face, 2]
            high = boxes[face, 3], boxes[face, 4], boxes[face, 5]
            for other_slot in range(slot + np.uintp(1) if is_complete else start, stop):
                other = np.uintp(members[other_slot])
                # A pair is tested once: in the first cell of its boxes' overlap
                x, y = max(low[0], boxes[other, 0]), max(low[1], boxes[other, 1])
                z = max(low[2], boxes[other, 2])
                if (
                    (x <= min(high[0], boxes[other, 3]))
                    & (y <= min(high[1], boxes[other, 4]))
                    & (z <= min(high[2], boxes[other, 5]))
                    & (x >= i)
                    & (y >= j)
                    & (z >= k)
                    & ((other_slot > slot) | (not is_tested[other]))
                ) and (
                    _has_piercing_edge(vertices, faces, face, other)
                    or _has_piercing_edge(vertices, faces, other, face)
                ):
                    is_crossing[face] = is_crossing[other] = True
    return is_crossing

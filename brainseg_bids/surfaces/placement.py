"""Placing the white and the pial surface on the volume fractions."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from brainseg_bids.image.morphology import dilate_mask
from brainseg_bids.image.sampling import sample_channels
from brainseg_bids.surfaces.intersections import remove_intersections
from brainseg_bids.surfaces.mesh import Mesh, dot_rows, normalize_rows
from brainseg_bids.surfaces.search import cast_rays
from brainseg_bids.surfaces.topology import correct_topology, extract_mesh, remove_simple_points

# These two were chosen to match FreeSurfer on two heads. A level below 0.5 keeps thin blades of WM,
# and moves a straight boundary outward by about 0.1 mm
_WHITE_LEVEL = 0.38
_WHITE_SHARPENING = 0.45
_WHITE_ITERATION_COUNT = 10
_PIAL_SHARPENING = 1.0
_PIAL_ITERATION_COUNT = 20
_PIAL_STEP_MM = 0.36
_DISTANCE_SIGMA_MM = 0.8


class WhiteSurface(NamedTuple):
    """The ``vertices`` and the ``mesh``, the ``mask`` they enclose, and its ``defect_count``."""

    vertices: np.ndarray
    mesh: Mesh
    mask: np.ndarray
    defect_count: int


def place_white_surface(inner: np.ndarray, removable: np.ndarray | None = None) -> WhiteSurface:
    """Find the boundary of ``inner``, the fraction of each voxel inside the white surface.

    The voxels of the mask ``removable`` are left outside wherever that creates no handle.
    """
    field = _sharpen_volume(inner, _WHITE_SHARPENING) + np.float32(0.5 - _WHITE_LEVEL)
    mask, defect_count = correct_topology(field.clip(0, 1))
    if removable is not None:
        mask = remove_simple_points(mask, removable)
        field[removable & ~mask] = 0
    initial, mesh = extract_mesh(mask)
    # Where the topology was corrected, the mask decides
    field = np.where(mask, field.clip(0.6, 1.3), field.clip(-0.3, 0.4))
    vertices = initial
    for iteration in range(_WHITE_ITERATION_COUNT):
        if iteration % 3 == 0:
            normals = normalize_rows(mesh.smooth_values(mesh.compute_normals(vertices), 1))
        shifts = mesh.smooth_values(vertices, 1) - vertices
        # Smoothing is weaker along the normal, where it would shrink the gyri
        heights = 0.6 * (sample_volume(field, vertices) - 0.5) - 0.2 * dot_rows(shifts, normals)
        vertices = vertices + 0.5 * shifts + heights[:, None] * normals
    vertices = remove_intersections(mesh, vertices, initial, np.ones(mesh.vertex_count, bool))
    return WhiteSurface(vertices, mesh, mask, defect_count)


def place_pial_surface(
    white: WhiteSurface, tissue: np.ndarray, is_cortex: np.ndarray
) -> np.ndarray:
    """Move the vertices of ``is_cortex`` outward to the boundary of the fractions ``tissue``."""
    mesh, origins = white.mesh, white.vertices
    # Streamlines of one smooth field do not cross, and they stop where two banks meet
    distances = ndimage.distance_transform_edt(~white.mask).astype(np.float32)
    distances -= ndimage.distance_transform_cdt(white.mask, "taxicab")
    fields = np.array(
        [
            _sharpen_volume(tissue, _PIAL_SHARPENING),
            *np.gradient(ndimage.gaussian_filter(distances, _DISTANCE_SIGMA_MM, truncate=3)),
        ],
        order="C",
    )
    normals = normalize_rows(mesh.smooth_values(mesh.compute_normals(origins), 2))
    # Smoothing ignores the medial wall, which would thin the cortex beside it
    inverse_weights = 1 / mesh.smooth_values(is_cortex, 1).clip(0.01)[:, None]
    shifts = 0.2 * normals * is_cortex[:, None]
    for _ in range(_PIAL_ITERATION_COUNT):
        samples = sample_channels(fields, (origins + shifts).T)
        flow = samples[1:].T
        speeds = (3 * (samples[0] - 0.5)).clip(-1, 1) * (dot_rows(flow, normals) > 0)
        shifts += _PIAL_STEP_MM * speeds[:, None] * flow
        shifts += 0.4 * (mesh.smooth_values(shifts, 1) * inverse_weights - shifts)
        shifts += (0.1 - dot_rows(shifts, normals)).clip(0)[:, None] * normals
        shifts *= is_cortex[:, None]
    return _repair_pial_surface(white, origins + shifts, normals, is_cortex)


def _repair_pial_surface(
    white: WhiteSurface, pial: np.ndarray, normals: np.ndarray, is_cortex: np.ndarray
) -> np.ndarray:
    """Remove self-intersections, and move the vertices that are inside ``white`` out of it."""
    near_white, origins = dilate_mask(white.mask, 2), white.vertices

    def find_enclosed(points: np.ndarray, is_tested: np.ndarray) -> np.ndarray:
        is_inside = is_tested & sample_nearest(near_white, points)
        is_inside[is_inside] = cast_rays(origins, white.mesh.faces, points[is_inside])[0]
        return is_inside

    is_lifted = find_enclosed(pial, is_cortex)
    checked, is_free, is_moved = pial.copy(), is_cortex.copy(), None
    pial[is_lifted] = (origins + 0.05 * normals)[is_lifted]
    # Each round fixes at least one more vertex on the white surface
    while True:
        pial = remove_intersections(white.mesh, pial, origins, is_free, is_moved)
        is_moved = find_enclosed(pial, is_free & (pial != checked).any(axis=1))
        if not is_moved.any():
            return pial
        pial[is_moved], is_free[is_moved], checked = origins[is_moved], False, pial


def sample_nearest(volume: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the voxel of ``volume`` (x, y, z) that is nearest to each of ``points`` (point, 3)."""
    return ndimage.map_coordinates(volume, points.T, order=0, mode="nearest")


def sample_volume(volume: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Interpolate ``volume`` (x, y, z) trilinearly at ``points`` (point, 3)."""
    return sample_channels(np.ascontiguousarray(volume)[None], points.T)[0]


def _sharpen_volume(fraction: np.ndarray, amount: float) -> np.ndarray:
    """Restore the contrast of sheets that are thinner than a voxel. Straight edges stay."""
    return fraction + amount * (fraction - ndimage.gaussian_filter(fraction, 1.0, truncate=3))

"""The rotation of the head, estimated from the coarse segmentation."""

from itertools import permutations, product

import numpy as np
from scipy.spatial.transform import Rotation

from brainseg_bids.image.grids import Grid
from brainseg_bids.labels import Region
from brainseg_bids.limits import format_exceeding

# Elevation of the line from the cerebellum's centroid to that of the deep nuclei, in a head whose
# commissures are level
_LANDMARK_ELEVATION_DEGREES = 33
_SIGNED_PERMUTATIONS = [
    np.eye(3)[:, order] * signs
    for order in permutations(range(3))
    for signs in product((1, -1), repeat=3)
]
# The 24 rotations that map axes to axes, with the identity first
AXIS_ROTATIONS = [matrix for matrix in _SIGNED_PERMUTATIONS if np.linalg.det(matrix) > 0]
# In degrees: about the left-right axis, and about any axis across it
_MAX_TRAINED_PITCH = 32
_MAX_TRAINED_TILT = 18
# A head this far from upright may instead have a header with swapped or flipped axes
MAX_ROTATION_DEGREES = 50
# Swapped or flipped axes leave the head's left-right axis this close to a coordinate axis
_MAX_YAW_DEGREES = 15


def estimate_rotation(probabilities: np.ndarray) -> np.ndarray:
    """Return the head's right, anterior and superior directions as the columns of a (3, 3) array.

    ``probabilities`` has shape (class, x, y, z), on an isotropic grid in which the head is within
    about 60° of upright. The directions are in that grid's voxel coordinates.
    """
    cerebellum, nuclei = (
        np.argwhere(probability >= probability.max() / 2)
        for probability in (
            probabilities[Region.CEREBELLAR_GM] + probabilities[Region.CEREBELLAR_WM],
            probabilities[Region.DEEP_GREY],
        )
    )
    # The cerebellum is about twice as wide as it is long or high
    right = np.linalg.eigh(np.cov(cerebellum.T, bias=True))[1][:, -1]
    right *= np.copysign(1, right[0])
    line = nuclei.mean(axis=0) - cerebellum.mean(axis=0)
    if not np.cross(right, line).any():
        return np.eye(3)
    elevation = np.radians(_LANDMARK_ELEVATION_DEGREES)
    upright = [[1, 0, 0], [0, np.cos(elevation), np.sin(elevation)]]
    return Rotation.align_vectors([right, line / np.linalg.norm(line)], upright)[0].as_matrix()


def is_nearly_upright(rotation: np.ndarray) -> bool:
    """Return whether the networks were trained on heads with this (3, 3) ``rotation``."""
    pitch, roll, yaw = Rotation.from_matrix(rotation).as_rotvec(degrees=True)
    return bool(abs(pitch) <= _MAX_TRAINED_PITCH and np.hypot(roll, yaw) <= _MAX_TRAINED_TILT)


def measure_angle(rotation: np.ndarray) -> float:
    """Return the angle of a (3, 3) rotation matrix, in degrees."""
    return float(np.degrees(np.arccos(np.clip((np.trace(rotation) - 1) / 2, -1, 1))))


def get_directions(grid: Grid) -> np.ndarray:
    """Return the unit vectors of the grid's axes in RAS coordinates, as columns."""
    return grid.affine[:3, :3] / grid.spacing


def check_rotation(rotation: np.ndarray) -> tuple[list[str], bool]:
    """Check the head's (3, 3) ``rotation`` in RAS coordinates.

    Returns
    -------
    warnings
        One sentence if the head is far from upright.
    sides_known
        False if swapped or flipped axes would explain the rotation, and would mirror the head.
    """
    if (angle := measure_angle(rotation)) <= MAX_ROTATION_DEGREES:
        return [], True
    warning = (
        f"The head is rotated by {format_exceeding(angle, MAX_ROTATION_DEGREES, '.0f')}° from "
        f"upright (limit {MAX_ROTATION_DEGREES}°), and was segmented in that position. Unless it "
        "lay so, the header's orientation is wrong, and left and right may be exchanged."
    )
    right, min_cosine = rotation[:, 0], np.cos(np.radians(_MAX_YAW_DEGREES))
    return [warning], bool(right[0] >= min_cosine or np.abs(right).max() < min_cosine)

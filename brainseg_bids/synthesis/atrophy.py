"""Deformations that change the volume of chosen structures, at the expense of CSF."""

from collections.abc import Collection

import numpy as np
from scipy import fft


def compute_atrophy_field(is_structure: np.ndarray, is_fluid: np.ndarray) -> np.ndarray:
    """Return the displacement whose divergence is 1 in a structure and 0 in all other tissue.

    The fluid takes up the difference evenly, so the volume of the cranium does not change. The
    field is the gradient of the solution of Poisson's equation.

    Parameters
    ----------
    is_structure, is_fluid : (x, y, z) ndarray of bool
        Disjoint masks with 1 mm voxels.

    Returns
    -------
    (3, x, y, z) ndarray of float32
        In mm. Each component is at the voxel's upper face along that component's axis.
    """
    divergence = is_structure - np.float32(is_structure.sum() / is_fluid.sum()) * is_fluid
    # The cosine transform diagonalizes the 7-point Laplacian with no flow through the border
    frequencies = np.ix_(*(np.arange(size, dtype=np.float32) / size for size in divergence.shape))
    eigenvalues = -4 * np.asarray(sum(np.sin(np.pi / 2 * axis) ** 2 for axis in frequencies))
    eigenvalues[0, 0, 0] = np.inf
    potential = fft.idctn(fft.dctn(divergence) / eigenvalues)
    return np.stack(
        [np.diff(potential, axis=axis, append=potential.take([-1], axis)) for axis in range(3)]
    )


def sample_atrophy_field(field: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the (3, n) displacements of ``field`` at ``positions`` (3, n), in voxels.

    Each component is interpolated between the two faces of its voxel, which keeps the divergence
    exact within that voxel.
    """
    shape = field.shape[1:]
    indices = find_nearest_voxels(positions, shape)
    strides = (shape[1] * shape[2], shape[2], 1)
    displacements = np.empty_like(positions)
    for axis, stride in enumerate(strides):
        upper_weight = positions[axis] - np.rint(positions[axis]) + 0.5
        lower, upper = field[axis].take(indices - stride), field[axis].take(indices)
        displacements[axis] = lower + upper_weight * (upper - lower)
    return displacements


def find_nearest_voxels(positions: np.ndarray, shape: Collection[int]) -> np.ndarray:
    """Return the flat index of the voxel that is nearest to each of ``positions`` (3, n)."""
    indices = tuple(np.rint(positions).astype(np.intp))
    return np.ravel_multi_index(indices, tuple(shape), mode="clip")

"""Smooth displacement fields: their Gauss-Newton solver, derivatives and integration.

A field is a float32 array of shape (3, x, y, z) on an isotropic grid. Its components lie along the
grid's axes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from brainseg_bids.image.separable import apply_along_axes
from brainseg_bids.parallel import map_in_threads
from brainseg_bids.registration.sampling import interpolate_volume

# The (row, column) of each stored element of a symmetric 3 x 3 matrix.
HESSIAN_ELEMENTS = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
_HESSIAN_ROWS = ((0, 3, 4), (3, 1, 5), (4, 5, 2))
_SQUARING_COUNT = 4


@dataclass(frozen=True)
class SineBasis:
    """Products of sine functions that vanish on the faces of a box.

    Each has a mean square of 1, so coefficients have the same meaning on every grid of the box.

    Attributes
    ----------
    shape : tuple of int
        The grid on which the functions are sampled.
    spacing_mm : float
        Its voxel size.
    resolution_mm : float
        Half of the shortest wavelength. At least `spacing_mm`.
    """

    shape: tuple[int, ...]
    spacing_mm: float
    resolution_mm: float

    @cached_property
    def mode_counts(self) -> tuple[int, ...]:
        """The number of functions along each axis."""
        return tuple(round(n * self.spacing_mm / self.resolution_mm) - 1 for n in self.shape)

    @cached_property
    def _matrices(self) -> list[np.ndarray]:
        phases = (
            np.outer((np.arange(size) + 0.5) / size, np.pi * np.arange(1, count + 1))
            for size, count in zip(self.shape, self.mode_counts, strict=True)
        )
        return [(np.sqrt(2) * np.sin(phase)).astype(np.float32) for phase in phases]

    @cached_property
    def squared_wavenumbers(self) -> np.ndarray:
        """The eigenvalues of the negative Laplacian, in 1/mm², of shape `mode_counts`."""
        x, y, z = (
            np.square(np.pi * np.arange(1, count + 1, dtype=np.float32) / (size * self.spacing_mm))
            for size, count in zip(self.shape, self.mode_counts, strict=True)
        )
        return x[:, None, None] + y[:, None] + z

    def pad_coefficients(self, coefficients: np.ndarray) -> np.ndarray:
        """Express the coefficients of a coarser basis of the same box in this basis."""
        missing = np.subtract(self.mode_counts, coefficients.shape[1:])
        return np.pad(coefficients, [(0, 0), *((0, count) for count in missing)])

    def evaluate_field(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the field of coefficients of shape (3, *mode_counts)."""
        return np.stack([self.evaluate_component(part) for part in coefficients])

    def evaluate_component(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the volume of coefficients of shape `mode_counts`."""
        return apply_along_axes(coefficients, self._matrices)

    def project_component(self, volume: np.ndarray) -> np.ndarray:
        """Return the coefficients that best approximate one component of a field."""
        return apply_along_axes(volume, [m.T / np.float32(len(m)) for m in self._matrices])


def solve_field_update(
    basis: SineBasis,
    coefficients: np.ndarray,
    force: np.ndarray,
    hessian: np.ndarray,
    penalty: np.ndarray,
    iteration_count: int,
    thread_count: int = 1,
) -> np.ndarray:
    """Take one Gauss-Newton step, by preconditioned conjugate gradients.

    The step d, with field u, minimizes mean(u·H·u - 2 force·u) + sum(penalty (coefficients + d)²).

    Parameters
    ----------
    basis : SineBasis
    coefficients : ndarray of shape (3, *basis.mode_counts)
        The current field, in mm.
    force : ndarray of shape (3, *basis.shape)
        The negative gradient of the image term.
    hessian : ndarray of shape (6, x, y, z)
        H, in the order of `HESSIAN_ELEMENTS`. A coarser grid of the same box is faster.
    penalty : ndarray of shape ``basis.mode_counts``
    iteration_count : int
        A fixed count keeps the result a continuous function of the images.
    thread_count : int

    Returns
    -------
    ndarray
        ``coefficients + d``.
    """
    spacing_mm = basis.spacing_mm * basis.shape[0] / hessian.shape[1]
    hessian_basis = SineBasis(hessian.shape[1:], spacing_mm, basis.resolution_mm)
    preconditioner = 1 / (penalty + hessian[:3].mean())
    residual = np.stack(map_in_threads(basis.project_component, force, thread_count))
    residual -= penalty * coefficients
    direction = preconditioner * residual
    norm = _compute_inner_product(residual, direction)
    for _ in range(iteration_count):
        if norm == 0:
            break
        curvature = _apply_hessian(hessian_basis, hessian, direction, thread_count)
        curvature += penalty * direction
        step = norm / _compute_inner_product(direction, curvature)
        coefficients = coefficients + step * direction
        residual -= step * curvature
        preconditioned = preconditioner * residual
        previous_norm, norm = norm, _compute_inner_product(residual, preconditioned)
        direction = preconditioned + norm / previous_norm * direction
    return coefficients


def _apply_hessian(
    basis: SineBasis, hessian: np.ndarray, coefficients: np.ndarray, thread_count: int
) -> np.ndarray:
    """Return the coefficients of `hessian` times the field of `coefficients`."""
    field = map_in_threads(basis.evaluate_component, coefficients, thread_count)

    def project_row(row: tuple[int, int, int]) -> np.ndarray:
        product = hessian[row[0]] * field[0]
        product += hessian[row[1]] * field[1]
        product += hessian[row[2]] * field[2]
        return basis.project_component(product)

    return np.stack(map_in_threads(project_row, _HESSIAN_ROWS, thread_count))


def _compute_inner_product(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.einsum("cxyz,cxyz->cx", first, second).sum(dtype=float))


def compute_gradient(volume: np.ndarray, spacing_mm: float) -> np.ndarray:
    """Return the central differences of a volume, per mm, of shape (3, x, y, z)."""
    return np.stack(np.gradient(volume, np.float32(spacing_mm)))


def average_neighbors(volume: np.ndarray) -> np.ndarray:
    """Filter with the binomial kernel (1, 2, 1) / 4 along each axis, with 0 beyond the edges."""
    for axis in range(3):
        source = np.moveaxis(volume, axis, 0)
        volume = volume * np.float32(2)
        total = np.moveaxis(volume, axis, 0)
        total[1:] += source[:-1]
        total[:-1] += source[1:]
    return volume / np.float32(64)


def compute_field_determinant(displacement: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return the Jacobian determinant of a displacement field, by central differences.

    The columns of the 3 x 3 `axes` are the voxel steps, in the coordinates of `displacement`.
    """
    x, y, z = (
        [slope + step for slope, step in zip(np.gradient(component), row, strict=True)]
        for component, row in zip(displacement, axes.astype(np.float32), strict=True)
    )
    determinant = sum(x[i] * (y[i - 2] * z[i - 1] - y[i - 1] * z[i - 2]) for i in range(3))
    return np.divide(determinant, float(np.linalg.det(axes)))


def integrate_velocity_field(velocity: np.ndarray, thread_count: int = 1) -> np.ndarray:
    """Return the displacement of a stationary velocity field, by scaling and squaring.

    Both are in voxels. The negated velocity gives the inverse transform.
    """
    identity = np.indices(velocity.shape[1:], np.float32)
    displacement = velocity / np.float32(2**_SQUARING_COUNT)
    for _ in range(_SQUARING_COUNT):
        points = identity + displacement
        displacement += interpolate_volume(displacement, points, thread_count=thread_count)
    return displacement

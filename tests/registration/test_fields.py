"""The field solver and integrator, against closed-form answers."""

import numpy as np
from scipy import linalg

from brainseg_bids.registration.fields import (
    SineBasis,
    compute_field_determinant,
    integrate_velocity_field,
    solve_field_update,
)


def test_linear_velocity_integrates_to_the_matrix_exponential():
    matrix = np.array([[0.05, -0.1, 0], [0.1, 0.02, 0.03], [0, 0.04, -0.03]])
    points = np.indices((21,) * 3) - 10
    displacement = integrate_velocity_field(np.float32(np.tensordot(matrix, points, 1)))
    expected = np.tensordot(linalg.expm(matrix) - np.eye(3), points, 1)
    interior = np.s_[..., 5:-5, 5:-5, 5:-5]
    np.testing.assert_allclose(displacement[interior], expected[interior], atol=0.01)
    determinant = compute_field_determinant(displacement, np.eye(3))
    np.testing.assert_allclose(determinant[interior], np.exp(np.trace(matrix)), atol=0.002)


def test_solver_matches_the_solution_for_a_constant_hessian():
    basis = SineBasis((8, 10, 12), 2.0, 3.0)
    matrix = np.array([[2, 0.5, 0.1], [0.5, 1, 0.3], [0.1, 0.3, 1.5]])
    hessian = np.ones((6, *basis.shape), np.float32)
    hessian *= np.float32([2, 1, 1.5, 0.5, 0.1, 0.3])[:, None, None, None]
    force = np.random.default_rng(0).standard_normal((3, *basis.mode_counts), np.float32)
    penalty = basis.squared_wavenumbers
    actual = solve_field_update(
        basis, np.zeros_like(force), basis.evaluate_field(force), hessian, penalty, 15
    )
    inverses = np.linalg.inv(matrix + penalty[..., None, None] * np.eye(3))
    np.testing.assert_allclose(actual, np.einsum("xyzij,jxyz->ixyz", inverses, force), atol=1e-4)

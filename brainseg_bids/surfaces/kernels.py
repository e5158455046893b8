"""The vector arithmetic that the compiled kernels share."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

type Vector = tuple[float, float, float]


def compile_helper(function: Callable[..., Any]) -> Any:
    """Compile ``function`` as part of the kernels that call it. Python cannot call it."""
    return numba.njit(  # type: ignore[call-overload]
        function,
        error_model="numpy",
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )


@compile_helper
def get_vector(array: np.ndarray, row: int) -> Vector:
    # An unsigned index is not checked for wrapping around
    index = np.uintp(row)
    return np.float64(array[index, 0]), np.float64(array[index, 1]), np.float64(array[index, 2])


@compile_helper
def set_vector(array: np.ndarray, row: int, a: Vector) -> None:
    array[row, 0], array[row, 1], array[row, 2] = a


@compile_helper
def add_scaled(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@compile_helper
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@compile_helper
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@compile_helper
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@compile_helper
def normalize(a: Vector) -> Vector:
    factor = 1 / np.sqrt(dot(a, a) + 1e-60)
    return factor * a[0], factor * a[1], factor * a[2]


@compile_helper
def compute_squared_distance(a: Vector, b: Vector) -> float:
    difference = subtract(a, b)
    return dot(difference, difference)

"""The fast array operations, held to NumPy's and SciPy's."""

import numpy as np
import pytest
from scipy import ndimage

from brainseg_bids.image.sampling import (
    divide_among_channels,
    find_largest_channel,
    sample_channels,
)


@pytest.mark.parametrize("shape", [(1, 9), (19, 500), (255, 4, 3)])
def test_the_largest_channel_is_the_first_of_equals(shape):
    values = np.random.default_rng(0).integers(-2, 3, shape).astype(np.float32)
    assert np.array_equal(find_largest_channel(values), values.argmax(axis=0))


def test_amounts_are_divided_in_proportion_to_the_weights():
    weights = np.array([[1.0, 0, 0], [3, 2, 0]])
    np.testing.assert_allclose(divide_among_channels(np.array([8, 5, 0]), weights), [2, 11])


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_samples_equal_those_of_scipy_inside_and_outside(dtype):
    generator = np.random.default_rng(0)
    volumes = generator.integers(0, 256, (3, 2, 5, 7)).astype(dtype)
    points = generator.uniform(-2, 9, (3, 2000))
    points[:, :500] = points[:, :500].round()
    expected = [ndimage.map_coordinates(v, points, float, 1, "nearest") for v in volumes]
    np.testing.assert_allclose(sample_channels(volumes, points), expected, atol=1e-4)

"""The compiled interpolators, against SciPy's."""

import numpy as np
from scipy import ndimage

from brainseg_bids.registration.sampling import evaluate_spline, interpolate_volume

CHANNELS = np.random.default_rng(0).random((2, 5, 6, 7))
POINTS = np.random.default_rng(1).uniform(-2, 8, (3, 2000))


def test_linear_interpolation_repeats_the_edges():
    expected = [ndimage.map_coordinates(c, POINTS, order=1, mode="nearest") for c in CHANNELS]
    np.testing.assert_allclose(interpolate_volume(CHANNELS, POINTS), expected, atol=1e-5)


def test_linear_interpolation_is_zero_beyond_the_margin():
    expected = ndimage.map_coordinates(CHANNELS[0].T, POINTS, order=1)
    np.testing.assert_allclose(interpolate_volume(CHANNELS[0].T, POINTS, 0), expected, atol=1e-5)


def test_coordinates_that_are_not_finite_read_within_the_volume():
    points = np.tile([np.nan, np.inf, -np.inf], (3, 1))
    expected = CHANNELS[0][(0, -1, 0), (0, -1, 0), (0, -1, 0)]
    np.testing.assert_allclose(interpolate_volume(CHANNELS[0], points), expected, atol=1e-6)


def test_cubic_spline_mirrors_the_edges():
    points = POINTS.clip(0, np.subtract(CHANNELS.shape[1:], 1)[:, None])
    expected = ndimage.map_coordinates(CHANNELS[0], points, mode="mirror", prefilter=False)
    np.testing.assert_allclose(evaluate_spline(CHANNELS[0], points), expected, atol=1e-5)

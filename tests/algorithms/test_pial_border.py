"""A flat sheet of cortex, in which the true volumes are known."""

import numpy as np
import pytest

from brainseg_bids.algorithms.pial_border import find_pial_border, redistribute_residuals
from brainseg_bids.image.grids import Grid
from brainseg_bids.labels import CLASS_COUNT, Region

GRID = Grid((16, 48, 48), np.eye(4))
MEANS = np.array([0.7, 1.0, 0.25], np.float32)


def make_fractions():
    """Along x: WM, two voxels of cortex, one that is half cortex, and CSF."""
    fractions = np.zeros((3, *GRID.shape), np.float32)
    fractions[1, :5], fractions[0, 5:7], fractions[[0, 2], 7], fractions[2, 8:] = 1, 1, 0.5, 1
    return fractions


def find_border(fractions):
    prior = np.zeros((CLASS_COUNT, *GRID.shape), np.uint8)
    prior[[Region.CEREBRAL_CORTEX, Region.CEREBRAL_WM, Region.OUTER_CSF]] = 255 * fractions
    return find_pial_border(prior)


def test_border_is_the_mixed_layer_and_the_cortex_beside_it():
    assert np.flatnonzero(find_border(make_fractions()).any(axis=(1, 2))).tolist() == [6, 7]


@pytest.mark.parametrize("loss", [0, 0.06, -0.04])
def test_a_local_change_in_pure_voxels_moves_the_border_there_alone(loss):
    fractions = make_fractions()
    image = np.tensordot(MEANS, fractions, 1)
    image[6, :24] += loss * (MEANS[2] - MEANS[0])
    indices = np.flatnonzero(find_border(fractions))
    redistribute_residuals(fractions, indices, image.take(indices), MEANS, GRID, 1)
    thickness = fractions[0].sum(axis=0)
    np.testing.assert_allclose(thickness[:12], 2.5 - loss, atol=0.003)
    np.testing.assert_allclose(thickness[36:], 2.5, atol=0.001)
    np.testing.assert_allclose(fractions.sum(axis=0), 1, atol=1e-6)


def test_fractions_stay_valid_whatever_the_intensities():
    fractions = make_fractions()
    indices = np.flatnonzero(find_border(fractions))
    redistribute_residuals(fractions, indices, np.full(len(indices), 1e6), MEANS, GRID, 1)
    assert 0 <= fractions.min() <= fractions.max() <= 1
    assert fractions[0, 7].min() > 0.5

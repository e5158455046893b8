"""The voxel size of resampled images is recovered."""

import nibabel as nb
import numpy as np
import pytest
from scipy import ndimage

from brainseg_bids.bids.demo import DEMO_HEAD
from brainseg_bids.image.grids import Grid
from brainseg_bids.image.resolution import estimate_voxel_size

GRID = Grid((96, 96, 96), np.eye(4))


@pytest.fixture(scope="module")
def voxels():
    return np.asarray(nb.load(DEMO_HEAD).dataobj[42:138, 60:156, 40:136], np.float32)


def estimate(voxels):
    return estimate_voxel_size(voxels, GRID, np.ones(GRID.shape, bool), GRID)


def resample(voxels, sizes, order):
    shape = [n for size in sizes for n in (96 // size, size)]
    coarse = voxels.reshape(shape).mean(axis=(1, 3, 5))
    return ndimage.zoom(coarse, sizes, order=order, grid_mode=True, mode="nearest")


def test_a_sharp_image_is_under_2_mm(voxels):
    assert estimate(voxels) < 1.9


@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize("sizes", [(1, 1, 3), (1, 4, 1), (6, 1, 1), (3, 3, 3)])
def test_resampled_voxels_give_their_size(sizes, order, voxels):
    # A cubic kernel reaches samples beyond the measured cube, which adds up to 3 dimensions
    assert (
        80 / (80 / max(sizes) + 3) <= estimate(resample(voxels, sizes, order)) < 1.15 * max(sizes)
    )


def tilt(voxels, degrees, axes=(1, 2)):
    return ndimage.rotate(voxels, degrees, axes, reshape=False, order=1, mode="nearest")


def test_oblique_slices_are_detected(voxels):
    assert estimate(tilt(resample(voxels, (1, 1, 6), 1), 15)) > 2.3


@pytest.mark.parametrize(("sizes", "degrees"), [((1, 1, 3), 4), ((1, 1, 3), -16), ((1, 4, 1), 9)])
def test_tilted_slices_give_their_size(sizes, degrees, voxels):
    tilted = tilt(resample(voxels, sizes, 1), degrees)
    assert estimate(tilted) == pytest.approx(max(sizes), rel=0.15)


def test_tilting_a_sharp_image_gives_no_slices(voxels):
    assert estimate(tilt(voxels, 18)) < 1.9

"""Skull stripping is recognized, on spheres."""

import numpy as np
import pytest

from brainseg_bids.image.skull import is_skull_stripped

SPACING = np.full(3, 4.0)
POINTS = 4 * (np.indices((64, 64, 64)) - 31.5)
RADIUS = np.linalg.norm(POINTS, axis=0)


@pytest.mark.parametrize("brain_radius", [50, 85])
@pytest.mark.parametrize("background", [0.0, 0.15])
@pytest.mark.parametrize("extra", ["nothing", "neck", "scalp"])
def test_only_scalp_makes_a_head(brain_radius, background, extra):
    brain = brain_radius > RADIUS
    scalp = abs(RADIUS - brain_radius - 8) < 3
    neck = (POINTS[2] < 0) & (np.hypot(*POINTS[:2]) < 0.7 * brain_radius)
    voxels = brain | {"nothing": False, "neck": neck, "scalp": scalp}[extra]
    voxels = voxels + background
    assert is_skull_stripped(voxels, SPACING, brain) == (extra != "scalp")


def test_a_cut_head_is_not_stripped():
    slab = np.s_[..., 20:44]
    voxels = np.float32((RADIUS < 70) | (abs(RADIUS - 78) < 3))
    assert not is_skull_stripped(voxels[slab], SPACING, (RADIUS < 70)[slab])

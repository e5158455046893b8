"""Structure volumes from known volume ratios."""

import numpy as np
import pytest
from scipy.special import expit

from brainseg_bids.longitudinal import Visit
from brainseg_bids.longitudinal.volumes import measure_structures


@pytest.mark.parametrize("gm_change", [0, -0.03])
def test_expanding_csf_does_not_mask_the_change_of_a_small_structure(gm_change):
    points = np.indices((24,) * 3) - 11.5
    gm = expit((5 - np.linalg.norm(points, axis=0)) / 0.6)
    wm = (1 - gm) * expit(points[0])
    fractions = np.stack([gm, wm, 1 - gm - wm])
    labels = np.uint8([17, 2, 5])[fractions.argmax(axis=0)]
    ratios = [np.ones_like(gm), 1 + gm_change * gm + 0.2 * fractions[2]]
    visits = [Visit({}, {}, {"left_hippocampus": 4.0})] * 2
    before, after = measure_structures(visits, [labels], fractions, ratios)
    actual = after["left_hippocampus"] / before["left_hippocampus"] - 1
    assert actual == pytest.approx(gm_change, abs=0.002)

from dataclasses import replace

import numpy as np

from brainseg_bids.labels import Region
from brainseg_bids.networks.calibration import calibrate_structures
from brainseg_bids.networks.contract import SPECS, STRUCTURE_GROUPS
from brainseg_bids.networks.inference import Prediction

CHANNELS = [name for members in STRUCTURE_GROUPS.values() for name in members]


def make_prediction():
    """Deep gray matter at odds of 2 against WM: putamen below x = 4, and pallidum above."""
    classes = np.zeros((len(SPECS["tissue"].classes), 8, 4, 4), np.uint8)
    classes[Region.DEEP_GREY], classes[Region.CEREBRAL_WM] = 170, 85
    structures = np.zeros((len(CHANNELS), 4, 2, 2), np.uint8)
    structures[CHANNELS.index("putamen"), :2] = structures[CHANNELS.index("pallidum"), 2:] = 255
    structures[CHANNELS.index("cerebral_cortex")] = 51
    structures[CHANNELS.index("amygdala")] = 204
    return Prediction(classes, structures)


def test_odds_are_multiplied_for_the_named_structures_only():
    classes, structures = prediction = make_prediction()
    odds = {"putamen": 0.25, "amygdala": 0.125}
    calibrate_structures(prediction, replace(SPECS["tissue"], structure_odds=odds))
    assert (classes[Region.DEEP_GREY, :3] == 85).all()
    assert (classes[Region.DEEP_GREY, 5:] == 170).all()
    assert (classes.sum(axis=0) == 255).all()
    assert structures[:3, 0, 0, 0].tolist() == [170, 0, 85]


def test_a_model_without_odds_is_left_unchanged():
    actual = make_prediction()
    calibrate_structures(actual, replace(SPECS["tissue"], structure_odds={}))
    np.testing.assert_equal(actual, make_prediction())

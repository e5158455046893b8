"""The written-out stage interfaces agree with the stage functions."""

import pytest

from brainseg_bids.interfaces import get_stage_interface
from brainseg_bids.interfaces.specs import MethodInputSpec
from brainseg_bids.methods import MASKS, METHODS, OPTIONAL_INPUTS, stage_names

ALL_STAGE_NAMES = {name for method in METHODS for name in stage_names(method, OPTIONAL_INPUTS)}
ALL_STAGE_NAMES.update(*MASKS.values())


@pytest.mark.parametrize("stage_name", sorted(ALL_STAGE_NAMES))
def test_traits_match_stage_signature(stage_name):
    interface = get_stage_interface(stage_name)()
    common_traits = dict(MethodInputSpec().items())
    actual = {
        name: bool(trait.mandatory)
        for name, trait in interface.inputs.items()
        if name not in common_traits
    }
    expected = {
        name: name in interface.stage.required_inputs for name in interface.stage.image_inputs
    }
    assert actual == expected
    assert set(dict(interface.output_spec().items())) == {"facts", *interface.stage.image_outputs}

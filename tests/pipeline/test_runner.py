"""Stages that are connected incorrectly raise an error."""

from typing import NamedTuple

import nibabel as nb
import numpy as np
import pytest

from brainseg_bids.errors import InputError
from brainseg_bids.methods import METHODS, OPTIONAL_INPUTS, stage_names
from brainseg_bids.pipeline import PipelineError, Stage, run_stages, validate_pipeline
from brainseg_bids.settings import Settings
from brainseg_bids.workflows import init_brainseg_wf

REQUIRED = ["t1w", "settings", "threads"]


class NoOutputs(NamedTuple):
    pass


def load_stages(names):
    return [Stage.from_name(name) for name in names]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("supplied", [(), OPTIONAL_INPUTS])
def test_every_method_is_valid(method, supplied):
    validate_pipeline(load_stages(stage_names(method, supplied)), [*REQUIRED, *supplied])


def test_stage_names_default_to_the_default_method():
    assert stage_names()[:2] == ["conform", "locate"]
    assert "fit_skew_normal" in stage_names()
    assert stage_names("rough-fuzzy")[:2] == ["conform", "morphology_mask"]


def test_missing_input_is_rejected_before_any_stage_runs():
    started = []
    with pytest.raises(PipelineError, match=r"network_mask needs .*'prior'"):
        run_stages(["conform", "network_mask"], dict.fromkeys(REQUIRED), on_stage=started.append)
    assert not started


def test_optional_input_that_is_produced_too_late_is_rejected():
    stages = load_stages(["conform", "nonzero_mask", "fit_mico", "place_lesion"])
    with pytest.raises(PipelineError, match=r"fit_mico needs \['lesion'\]"):
        validate_pipeline(stages, [*REQUIRED, "lesion_mask"])


def test_misspelled_optional_parameter_is_rejected():
    def fit(mask, leison=None) -> NoOutputs: ...

    with pytest.raises(PipelineError, match="leison"):
        Stage("fit", fit)


def test_misspelled_extra_input_is_rejected():
    with pytest.raises(PipelineError, match="lesionmask"):
        init_brainseg_wf(extra_inputs=["lesionmask"])


def test_error_repeats_earlier_warnings():
    def fail() -> NoOutputs:
        raise InputError("no brain was found")

    with pytest.raises(InputError, match=r"no brain was found\. Possible cause: An offset"):
        Stage("fail", fail).run({"facts": {"Warnings": ["An offset."]}})


def test_run_stages_continues_from_its_result_and_releases_values():
    voxels = np.zeros((20, 20, 20), np.float32)
    voxels[2:-2, 2:-2, 2:-2] = np.random.default_rng(0).uniform(0.1, 1, (16, 16, 16))
    inputs = {"t1w": nb.Nifti1Image(voxels, np.diag([4, 4, 4, 1])), "settings": Settings()}
    values = run_stages(["nonzero_mask"], run_stages(["conform"], inputs), keep=["mask"])
    assert set(values) == {"mask", "facts", "settings"}
    assert values["facts"]["Stripped"]
    assert values["facts"]["VoxelSize"] == [4, 4, 4]
    assert set(inputs) == {"t1w", "settings"}

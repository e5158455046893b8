"""The reuse of the derivatives by fMRIPrep, through sMRIPrep's own code."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from niworkflows.utils.spaces import Reference, SpatialReferences
from scipy import ndimage
from skimage.morphology import ball

from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.interfaces import FAST
from tests.fmriprep import collect_derivatives
from tests.helpers import compute_agreement, load_voxels
from tests.running import FIRST, SECOND


@pytest.fixture
def anatomical(tmp_path, monkeypatch):
    # The import sets up TemplateFlow's cache, unless the directory is non-empty
    (tmp_path / "occupied").touch()
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(tmp_path))
    return import_module("smriprep.workflows.anatomical")


def build_fit_workflow(anatomical, study, precomputed, directory):
    t1w = [str(study / "bids/sub-01/anat/sub-01_T1w.nii.gz")]
    workflow = anatomical.init_anat_fit_wf(
        bids_root=str(study / "bids"),
        output_dir=str(directory / "smriprep"),
        t1w=t1w,
        t2w=[],
        precomputed=precomputed,
        spaces=SpatialReferences(),
        skull_strip_mode="force",
        skull_strip_template=Reference("anat"),
        omp_nthreads=1,
        **dict.fromkeys(["freesurfer", "hires", "longitudinal", "msm_sulc"], False),
    )
    workflow.remove_nodes([workflow.get_node("anat_reports_wf")])
    workflow.base_dir = str(directory / "work")
    workflow.config["execution"] = {"crashdump_dir": str(directory)}
    return workflow


@pytest.mark.parametrize(("stem", "session"), [(FIRST, None), (SECOND, None), (SECOND, "a")])
def test_smriprep_collects_one_of_each_file(stem, session, study):
    files = OutputDataset(study / "out").get_scan_files(stem)
    assert collect_derivatives(study / "out", stem[4:6], [], session_id=session) == {
        "t1w_preproc": str(files.get_path("preproc")),
        "t1w_mask": str(files.get_path("brain")),
        "t1w_dseg": str(files.get_path("dseg")),
        "t1w_tpms": [str(files.get_path(name)) for name in ("gm", "wm", "csf")],
        "transforms": {},
    }


@pytest.mark.slow
def test_smriprep_skips_its_own_steps(anatomical, study, tmp_path):
    precomputed = collect_derivatives(study / "out", "01", [])
    graph = build_fit_workflow(anatomical, study, precomputed, tmp_path).run("Linear")
    assert {node.name for node in graph if "buffer" not in node.name} == {
        "anat_validate",
        "apply_mask",
    }


@pytest.mark.slow
def test_smriprep_runs_with_the_drop_in_for_fast(anatomical, study, result, tmp_path, monkeypatch):
    monkeypatch.setattr(anatomical, "FAST", FAST)
    precomputed = collect_derivatives(study / "out", "01", [])
    del precomputed["t1w_dseg"], precomputed["t1w_tpms"]
    build_fit_workflow(anatomical, study, precomputed, tmp_path).run("Linear")

    written = collect_derivatives(tmp_path / "smriprep", "01", [])
    assert compute_agreement(load_voxels(Path(written["t1w_dseg"])), load_voxels(result.dseg)) > 0.9
    for path, expected in zip(written["t1w_tpms"], result.probseg.values(), strict=True):
        assert (
            np.corrcoef(load_voxels(Path(path)).ravel(), load_voxels(expected).ravel())[0, 1] > 0.85
        )


@pytest.mark.slow
def test_a_white_matter_mask_survives_acompcor(demo_result):
    gm, wm = (load_voxels(demo_result.probseg[name]) for name in ("GM", "WM"))
    near_gm = ndimage.binary_dilation(gm > 0.05, ball(3))
    wm_mask = (wm > 0.99) & ~near_gm
    # Even on a BOLD grid of 3 mm, with the voxels that are wholly inside
    blocks = wm_mask[:180, :216, :180].reshape(60, 3, 72, 3, 60, 3).all(axis=(1, 3, 5))
    assert wm_mask.sum() / 1000 > 40, "mL"
    assert blocks.sum() > 500

"""One scan has one verdict, with the same reasons, through every entry point."""

import html

import pytest

from brainseg_bids import segment
from brainseg_bids.cli import app
from brainseg_bids.workflows import init_brainseg_wf
from tests.helpers import read_rows, write_dataset
from tests.running import get_first_scan_files, run_participant_level


@pytest.mark.slow
def test_thick_slices_give_the_same_reasons_everywhere(head, tmp_path, capfd, monkeypatch):
    write_dataset(tmp_path / "bids", {"sub-01_T1w.nii": head.slicer[:, :, ::3]})
    path = tmp_path / "bids/sub-01/anat/sub-01_T1w.nii"
    result = segment(path)
    assert result.verdict == "check"
    assert any("voxels are too large" in text for text in result.warnings)

    # -v must not select the Nipype engine
    monkeypatch.setattr("brainseg_bids.execution.graph.run_graph", None)
    assert run_participant_level(tmp_path, "-v") == 0
    terminal = capfd.readouterr()
    assert "sub-01: check_quality" in terminal.err
    assert "mL (check)" in terminal.out
    page = html.unescape((tmp_path / "out/sub-01.html").read_text())
    for text in result.warnings:
        assert f"  warning: {text}\n" in terminal.out
        assert f"<li>{text}</li>" in page
    assert app.main([str(tmp_path / "bids"), str(tmp_path / "out"), "group"]) == 0
    (group_row,) = read_rows(tmp_path / "out/group_volumes.tsv")
    scan_row = read_rows(get_first_scan_files(tmp_path).get_path("structures", ".tsv"))[0]
    assert group_row["verdict"] == scan_row["verdict"] == "check"
    assert group_row["reasons"] == scan_row["warnings"] == " ".join(result.warnings)

    workflow = init_brainseg_wf()
    workflow.base_dir, workflow.inputs.inputnode.t1w = str(tmp_path), str(path)
    (node,) = (node for node in workflow.run("Linear") if node.name == "check_quality")
    assert node.result.outputs.facts["Warnings"] == result.warnings

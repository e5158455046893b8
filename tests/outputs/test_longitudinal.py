"""``--longitudinal`` and ``--average-runs``, on moved copies of one small head."""

import json
import shutil

import nibabel as nb
import nitransforms as nt
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from brainseg_bids.api.run_average import average_run_files
from brainseg_bids.bids.runs import group_runs, merge_runs
from brainseg_bids.bids.scans import Scan
from brainseg_bids.cli import app
from brainseg_bids.derivatives.averages import select_scans
from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.longitudinal.checks import find_weak_matches
from brainseg_bids.outputs.longitudinal.files import LongitudinalFiles
from brainseg_bids.outputs.longitudinal.visits import (
    find_acquisition_changes,
    find_other_acquisitions,
)
from brainseg_bids.workflows import init_single_subject_wf
from tests.fmriprep import collect_derivatives
from tests.helpers import load_voxels, make_like_image, run_program, save_image, write_dataset
from tests.running import copy_study, parse_error_lines, read_file_stamps, run_participant_level

SHIFT = (0, 2, -1)


def make_rescan(head, seed, shift=(0, 0, 0)):
    voxels = ndimage.shift(load_voxels(head).astype(np.float32), shift, order=0)
    noise = np.random.default_rng(seed).normal(0, 0.02 * voxels.max(), voxels.shape)
    return make_like_image(np.float32(np.abs(voxels + noise) * (voxels > 0)), head)


def read_group_table(root, name):
    assert app.main([str(root / "bids"), str(root / "out"), "group"]) == 0
    return pd.read_csv(root / "out" / f"group_{name}.tsv", sep="\t").set_index("scan")


def read_comparison_stamps(root):
    return {path: path.stat().st_mtime_ns for path in root.glob("out/sub-*/longitudinal/*")}


@pytest.fixture(scope="module")
def visits(head, tmp_path_factory):
    """Two visits whose labels are in reverse order, and one whose image is unreadable."""
    root = tmp_path_factory.mktemp("visits")
    files = {
        "sub-01_ses-post_T1w.nii.gz": make_rescan(head, 1, SHIFT),
        "sub-01_ses-pre_T1w.nii.gz": make_rescan(head, 2),
        "sub-01_ses-bad_T1w.nii.gz": b"not an image",
        "sub-01_ses-post_T1w.json": b'{"InversionTime": 1.1, "DeviceSerialNumber": "S-123"}',
        "sub-01_ses-pre_T1w.json": b'{"InversionTime": 0.9, "DeviceSerialNumber": "S-123"}',
    }
    write_dataset(root / "bids", files)
    (root / "bids/sub-01/sub-01_sessions.tsv").write_text(
        "session_id\tacq_time\nses-pre\t2020-01-01T00:00:00\nses-post\t2021-12-31T12:00:00\n"
    )
    (root / "bids/participants.tsv").write_text("participant_id\tage\nsub-01\t30\n")
    assert run_participant_level(root, "--longitudinal") == 65
    return root


@pytest.mark.slow
def test_the_change_table_has_the_later_and_the_failed_visit(visits):
    table = read_group_table(visits, "change")
    assert list(json.loads((visits / "out/group_change.json").read_text()))[3:] == list(table)[2:]
    assert table.verdict.to_dict() == {"sub-01_ses-bad": "failed", "sub-01_ses-post": "check"}
    row = table.loc["sub-01_ses-post"]
    assert (row.baseline, row.interval_years) == ("sub-01_ses-pre", 2)
    assert abs(row.brain_change_percent) < 0.35
    assert abs(row.left_hippocampus_change_percent) < 3
    assert "InversionTime is 1.1 for sub-01_ses-post, and 0.9" in row.reasons
    assert "Device" not in row.reasons
    page = (visits / "out/sub-01.html").read_text()
    assert "sub-01_ses-bad is left out. It failed" in page
    assert 'class="flicker"' in page
    assert "S-123" not in page


@pytest.mark.slow
def test_the_stored_transform_reproduces_the_aligned_visit(visits):
    output, stem = OutputDataset(visits / "out"), "sub-01_ses-post"
    files = LongitudinalFiles.from_dataset(output, "01", "T1w")
    aligned = nb.load(files.get_visit_path(stem, "aligned"))
    transform = nt.linear.load(files.get_visit_path(stem, "transform"), fmt="itk")
    preproc = output.get_scan_files(stem).get_path("preproc")
    expected = nt.resampling.apply(transform, preproc, reference=aligned)
    assert np.corrcoef(load_voxels(expected).ravel(), load_voxels(aligned).ravel())[0, 1] > 0.99


@pytest.mark.slow
def test_other_tools_accept_the_dataset(visits):
    assert run_program("bids-validator-deno", visits / "out").returncode == 0
    first, second = visits.glob("out/sub-01/longitudinal/*_space-individual_*.nii.gz")
    for path in first, second:
        uri = json.loads(path.with_suffix("").with_suffix(".json").read_text())["SpatialReference"]
        assert nb.load(visits / "out" / uri.removeprefix("bids::")).shape == nb.load(path).shape
    collected = collect_derivatives(visits / "out", "01", [], session_id="pre")
    assert isinstance(collected["t1w_preproc"], str)


@pytest.mark.slow
def test_a_rerun_keeps_the_comparison_until_a_visit_is_lost(visits, tmp_path):
    root = copy_study(visits, tmp_path)
    before = read_comparison_stamps(root)
    assert run_participant_level(root, "--longitudinal") == 65
    assert read_comparison_stamps(root) == before
    stamps = read_file_stamps(root / "out")
    (root / "bids/sub-01/ses-pre/anat/sub-01_ses-pre_T1w.nii.gz").write_bytes(b"replaced")
    assert read_group_table(root, "change").brain_change_percent.isna().all()
    assert run_participant_level(root, "--longitudinal") == 65
    assert "No other usable scan" in read_group_table(root, "change").reasons["sub-01_ses-post"]
    assert [path.suffix for path in read_comparison_stamps(root)] == [".json"]
    assert read_file_stamps(root / "out") == stamps


@pytest.mark.slow
def test_a_new_visit_of_another_anatomy_is_left_out(visits, head, tmp_path, capsys):
    root = copy_study(visits, tmp_path)
    expected = read_group_table(root, "change").brain_change_percent["sub-01_ses-post"]
    mirrored = make_like_image(load_voxels(head)[::-1], head)
    write_dataset(root / "bids", {"sub-01_ses-other_T1w.nii.gz": mirrored})
    assert (
        "not in a current comparison"
        in read_group_table(root, "change").reasons["sub-01_ses-other"]
    )
    assert run_participant_level(root, "--longitudinal", "--session-label", "other") == 0
    assert "sub-01_ses-other is left out. Its anatomy correlates" in capsys.readouterr().out
    table = read_group_table(root, "change")
    assert table.verdict["sub-01_ses-other"] == "missing"
    assert table.brain_change_percent["sub-01_ses-post"] == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
def test_an_edit_of_the_baseline_reaches_the_anatomy_that_the_visits_share(visits, tmp_path):
    def read_hippocampus_volumes():
        path = LongitudinalFiles.from_root(root / "out", "01", "T1w").table_path
        tables = read_group_table(root, "structures"), pd.read_csv(path, sep="\t")
        return [table.left_hippocampus_ml.mean() for table in tables]

    root = copy_study(visits, tmp_path)
    before, volumes = read_group_table(root, "change"), read_hippocampus_volumes()
    path = OutputDataset(root / "out").get_scan_files("sub-01_ses-pre").get_path("structures")
    labels = load_voxels(path).copy()
    labels[*np.argwhere(labels == 17)[:200].T] = 18
    write_dataset(root / "edits", {path.name: make_like_image(labels, nb.load(path))})
    assert run_participant_level(root, "-d", root / "edits") == 65
    assert read_group_table(root, "change").brain_change_percent.isna().all()
    assert run_participant_level(root, "-d", root / "edits", "--longitudinal") == 65
    separate, joint = np.subtract(read_hippocampus_volumes(), volumes)
    assert joint == pytest.approx(separate, abs=0.002)
    assert joint < -0.3
    old, new = (
        table.loc["sub-01_ses-post"] for table in (before, read_group_table(root, "change"))
    )
    assert (new.baseline_edits, new.reasons) == ("structures (200 voxels)", old.reasons)
    assert new.brain_change_percent == pytest.approx(old.brain_change_percent, abs=0.01)
    # The label shrank by a fifth in one visit, and the images did not change
    name = "left_hippocampus_change_percent"
    assert new[name] == pytest.approx(old[name], abs=1)


@pytest.mark.slow
def test_sessions_of_unknown_order_get_no_change(visits, tmp_path):
    root = copy_study(visits, tmp_path)
    (root / "bids/sub-01/sub-01_sessions.tsv").unlink()
    table = read_group_table(root, "change")
    assert table.brain_change_percent.isna().all()
    assert "order of the sessions is not known" in table.reasons["sub-01_ses-pre"]


@pytest.mark.slow
def test_a_corrected_age_makes_the_comparison_out_of_date(visits, tmp_path):
    root = copy_study(visits, tmp_path)
    assert read_group_table(root, "change").scale_reference["sub-01_ses-post"] == "skull"
    (root / "bids/participants.tsv").write_text("participant_id\tage\nsub-01\t13\n")
    table = read_group_table(root, "change")
    assert table.brain_change_percent.isna().all()
    assert "of another age" in table.reasons["sub-01_ses-post"]


@pytest.mark.slow
def test_growth_is_kept_and_flagged_if_the_age_is_unknown(visits, tmp_path):
    root = copy_study(visits, tmp_path)
    (root / "bids/participants.tsv").unlink()
    image = nb.load(path := root / "bids/sub-01/ses-post/anat/sub-01_ses-post_T1w.nii.gz")
    affine = np.diag([1.004] * 3 + [1]) @ image.affine
    save_image(nb.Nifti1Image(load_voxels(image), affine, image.header), path)
    assert run_participant_level(root, "--longitudinal") == 65
    row = read_group_table(root, "change").loc["sub-01_ses-post"]
    assert row.brain_change_percent == pytest.approx(1.2, abs=0.35)
    assert "The age is unknown" in row.reasons


@pytest.mark.slow
def test_a_deleted_visit_leaves_the_comparison(visits, tmp_path, capsys):
    root = copy_study(visits, tmp_path)
    shutil.rmtree(root / "bids/sub-01/ses-pre")
    assert read_group_table(root, "change").brain_change_percent.isna().all()
    assert run_participant_level(root, "--longitudinal") == 65
    assert "ses-pre is left out. It is not in the raw dataset" in capsys.readouterr().out


@pytest.mark.slow
def test_the_workflow_gives_the_apps_volumes(visits, tmp_path):
    workflow = init_single_subject_wf(morphometry=True)
    workflow.base_dir = str(tmp_path)
    paths = sorted(visits.glob("bids/sub-01/ses-p*/anat/*.nii.gz"))
    workflow.inputs.inputnode.t1w = list(map(str, paths))
    nodes = {node.name: node for node in workflow.run("Linear")}
    node = nodes["measure_visits"]
    assert [load_voxels(nb.load(p)).max() for p in nodes["segment"].result.outputs.parcels] == [
        2035
    ] * 2
    files = LongitudinalFiles.from_dataset(OutputDataset(visits / "out"), "01", "T1w")
    expected = json.loads(files.sidecar_path.read_text())["Visits"]
    assert node.result.outputs.facts["Visits"] == expected


@pytest.mark.slow
def test_averaged_runs_are_one_result_for_smriprep(head, tmp_path, capsys):
    runs = {"01": make_rescan(head, 1), "02": make_rescan(head, 2, SHIFT)}
    write_dataset(tmp_path / "bids", {f"sub-01_run-{k}_T1w.nii.gz": v for k, v in runs.items()})
    assert run_participant_level(tmp_path, "--average-runs") == 0
    files = OutputDataset(tmp_path / "out").get_scan_files("sub-01")
    assert collect_derivatives(tmp_path / "out", "01", []) == {
        "t1w_preproc": str(files.get_path("preproc")),
        "t1w_mask": str(files.get_path("brain")),
        "t1w_dseg": str(files.get_path("dseg")),
        "t1w_tpms": [str(files.get_path(name)) for name in ("gm", "wm", "csf")],
        "transforms": {},
    }
    sidecar = files.read_sidecar()
    assert sidecar["RunDisplacements"] == pytest.approx([0, 1.625 * np.hypot(2, 1)], abs=0.1)
    assert len(sidecar["Sources"]) == 2
    average = load_voxels(files.get_path("preproc")) * load_voxels(files.get_path("biasfield"))
    mask = load_voxels(files.get_path("brain")) > 0
    errors = [np.std((x - load_voxels(head))[mask]) for x in (average, load_voxels(runs["01"]))]
    assert errors[0] < 0.8 * errors[1]
    assert read_group_table(tmp_path, "volumes").run_count.to_dict() == {"sub-01": 2}

    stamps = read_file_stamps(tmp_path / "out")
    assert run_participant_level(tmp_path, "--average-runs") == 0
    assert run_participant_level(tmp_path) == 73
    assert "made with --average-runs" in parse_error_lines(capsys.readouterr().err)[0]
    assert read_file_stamps(tmp_path / "out") == stamps
    shutil.rmtree(tmp_path / "out")
    assert run_participant_level(tmp_path, "--average-runs", "-w", tmp_path / "work") == 0
    for key in "Volumes", "RunDisplacements", "Notes", "Provenance":
        assert files.read_sidecar()[key] == sidecar[key]
    write_dataset(tmp_path / "bids", {"sub-01_run-03_T1w.nii.gz": head})
    assert read_group_table(tmp_path, "volumes").verdict.to_dict() == {"sub-01": "missing"}


@pytest.mark.slow
def test_the_average_keeps_a_header_without_orientation(head, tmp_path):
    image = nb.Nifti1Image(load_voxels(head), None)
    image.header.set_zooms(head.header.get_zooms())
    paths = [save_image(image, tmp_path / f"run-{index}.nii") for index in (1, 2)]
    average, metadata = average_run_files(paths, "T1w")
    assert average.header["sform_code"] == average.header["qform_code"] == 0
    assert metadata["Warnings"][0].startswith("run-2.nii: ")


def test_a_weak_match_is_flagged():
    (warning,) = find_weak_matches({"ses-1": 0.97, "ses-2": 0.97, "ses-3": 0.84})
    assert "ses-3 correlates at 0.84" in warning


def test_runs_are_merged_within_one_acquisition(tmp_path):
    names = ["run-10_T1w", "run-2_T1w", "acq-b_run-1_T1w", "acq-c_run-1_UNIT1", "acq-c_run-2_UNIT1"]
    scans = [Scan(f"sub-1_{n.rpartition('_')[0]}", {"t1w": tmp_path / n}) for n in names]
    merged = select_scans(scans, OutputDataset(tmp_path), is_averaged=True)
    assert [scan.stem for scan in merged] == ["sub-1", *(scan.stem for scan in scans[2:])]
    assert [path.name for path in merged[0].runs] == ["run-2_T1w", "run-10_T1w"]
    scans[0].inputs["lesion_mask"] = tmp_path / "mask"
    assert "this mask cannot be used" in str(merge_runs(group_runs(scans)[0]).error)


def test_each_session_keeps_its_most_common_acquisition():
    stems = ["ses-1", "ses-1_ce-gad", "ses-2_run-1", "ses-2_run-2", "ses-2_ce-gad", "ses-3_acq-b"]
    assert list(find_other_acquisitions(stems)) == ["ses-1_ce-gad", "ses-2_ce-gad"]


def test_only_known_differences_are_flagged():
    recipe = {"Method": "unet", "Uses": ["t1w"], "Settings": {}, "Models": {}}
    base = {"Provenance": {"Recipe": recipe}, "Protocol": {"EchoTime": 0.00298}}
    similar = base | {"Protocol": {"EchoTime": 0.003}, "Scanner": {"Manufacturer": "GE"}}
    assert find_acquisition_changes({"ses-1": base, "ses-2": similar}) == []
    other = base | {"Scanner": {"Manufacturer": "Philips"}}
    (warning,) = find_acquisition_changes({"ses-1": base, "ses-2": similar, "ses-3_acq-b": other})
    assert "Manufacturer is GE for ses-2, and Philips" in warning
    assert "The acquisition is unnamed for ses-1, and acq-b" in warning

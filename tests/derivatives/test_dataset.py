"""The derivatives dataset, as other software and other people read it."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from bids import BIDSLayout

from brainseg_bids.api import Job
from brainseg_bids.cli import app, participant, tools
from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.errors import InputError
from brainseg_bids.methods import resolve_settings
from brainseg_bids.outputs.spaces.files import SPACE_MAPS
from brainseg_bids.outputs.spaces.step import SpaceStep
from brainseg_bids.registration import normalization
from brainseg_bids.registration.templates import Template
from brainseg_bids.structures import STRUCTURES
from tests.fake_runs import install_fake_segmentation, make_scan
from tests.helpers import read_rows, run_program, write_dataset
from tests.running import build_arguments, list_files, read_image_bytes, run_participant_level

TEMPLATE = "MNI152NLin2009cAsym"


def write_space(files, resolutions, monkeypatch):
    """Store a registration whose maps are a few voxels."""
    names = {res: f"tpl-{TEMPLATE}/tpl-{TEMPLATE}_res-{res or 1}_T1w.nii.gz" for res in resolutions}
    step = SpaceStep(Template(TEMPLATE, None, None, {k: Path(v) for k, v in names.items()}, {}))
    maps = {resolution: dict.fromkeys(SPACE_MAPS, make_scan(1)) for resolution in resolutions}
    result = SimpleNamespace(maps=maps, forward=b"h5", reverse=b"h5", overlay=(), metadata={})
    monkeypatch.setattr(normalization, "normalize_to_template", lambda *_: result)
    monkeypatch.setattr("brainseg_bids.outputs.spaces.figure.render_overlay", lambda: b"JPEG")
    step.write(files, files.directory, 1)
    return step.get_files(files)


@pytest.fixture(scope="module")
def mixed_study(tmp_path_factory):
    """sub-01 has a FLAIR's result and a later T1w's, and sub-a+b has a T2w's."""
    # pybids takes a file's datatype from any directory in its absolute path
    root = tmp_path_factory.mktemp("mixed") / "anat"
    scans = {"sub-01_FLAIR.nii": make_scan(5), "sub-a+b_T2w.nii": make_scan(6)}
    with pytest.MonkeyPatch.context() as monkeypatch:
        install_fake_segmentation(monkeypatch)
        for added_scans in scans, {"sub-01_T1w.nii": make_scan(1)}:
            write_dataset(root / "bids", added_scans)
            assert run_participant_level(root) == 0
    return root


def test_each_contrast_keeps_its_own_result(mixed_study):
    output = OutputDataset(mixed_study / "out")
    actual = {
        (files.get_path("preproc").name, files.read_sidecar()["Volumes"]["GM"])
        for files in output.find_completed_scans()
    }
    assert actual == {
        ("sub-01_desc-preproc_T1w.nii.gz", 1),
        ("sub-01_desc-preproc_FLAIR.nii.gz", 5),
        ("sub-a+b_desc-preproc_T2w.nii.gz", 6),
    }
    assert [output.get_scan_files(stem).contrast for stem in ("sub-01", "sub-a+b")] == [
        "T1w",
        "T2w",
    ]


@pytest.mark.slow
def test_smriprep_collects_only_t1w_results(mixed_study):
    from tests.fmriprep import collect_derivatives

    root = mixed_study / "out"
    assert collect_derivatives(root, "a+b", []) == {"transforms": {}}
    collected = collect_derivatives(root, "01", [])
    assert collected["t1w_dseg"] == str(root / "sub-01/anat/sub-01_dseg.nii.gz")
    assert collected["t1w_mask"] == str(root / "sub-01/anat/sub-01_desc-brain_mask.nii.gz")
    assert len(collected["t1w_tpms"]) == 3


@pytest.mark.slow
@pytest.mark.parametrize("directory", ["out", "out/derivatives/T2w"])
def test_validator_accepts_every_contrast(mixed_study, directory):
    completed = run_program("bids-validator-deno", mixed_study / directory)
    assert completed.returncode == 0, completed.stdout


def test_unsupported_contrast_affects_only_its_scan(tmp_path, monkeypatch, capfd):
    install_fake_segmentation(monkeypatch)
    monkeypatch.setattr(participant, "resolve_settings", resolve_settings)
    scans = {"sub-01_T1w.nii": make_scan(1), "sub-02_FLAIR.nii": make_scan(2)}
    write_dataset(tmp_path / "bids", scans)
    assert run_participant_level(tmp_path, "--method", "fcm") == 0
    assert "sub-02 is skipped: it has no T1w image, which the method" in capfd.readouterr().err
    assert read_image_bytes(tmp_path / "out") == read_image_bytes(tmp_path / "out/sub-01") != {}

    scan = str(tmp_path / "bids/sub-02/anat/sub-02_FLAIR.nii")
    assert tools.main(["segment", scan, "-o", str(tmp_path / "maps"), "--method", "fcm"]) == 64
    assert "fcm needs a T1w" in capfd.readouterr().err


def test_pybids_returns_each_space_its_own_metadata(tmp_path, monkeypatch):
    install_fake_segmentation(monkeypatch)
    write_dataset(tmp_path / "bids", {"sub-01_T1w.nii": make_scan(1)})
    assert run_participant_level(tmp_path) == 0
    files = OutputDataset(tmp_path / "out").get_scan_files("sub-01")
    write_space(files, ["", "2"], monkeypatch)
    layout = BIDSLayout(tmp_path / "out", validate=False, is_derivative=True)
    for path in files.directory.glob("*.nii.gz"):
        actual = layout.get_metadata(str(path))
        expected = json.loads(path.with_name(path.name.replace(".nii.gz", ".json")).read_text())
        assert {key: actual[key] for key in expected} == expected, path.name
        assert (actual["SpatialReference"] == "orig") == ("space-" not in path.name)
        assert ("arped" in actual["Description"]) == ("space-" in path.name)


def test_tables_and_commands_show_warnings(tmp_path, monkeypatch, capfd):
    warning = "4 slices are blank (limit 0)."
    volumes = {item.key: None if item.side else 1.5 for item in STRUCTURES}
    install_fake_segmentation(monkeypatch, Warnings=[warning], StructureVolumes=volumes)
    write_dataset(tmp_path / "bids", {"sub-01_T1w.nii": make_scan(1)})
    scan = str(tmp_path / "bids/sub-01/anat/sub-01_T1w.nii")
    for _ in range(2):
        assert run_participant_level(tmp_path) == 0
        assert tools.main(["segment", scan, "-o", str(tmp_path / "maps")]) == 0
        assert capfd.readouterr().out.count(f"WMH 0.5 mL (check)\n  warning: {warning}") == 2
    tables = list(tmp_path.rglob("sub-01_*dseg.tsv"))
    assert len(tables) == 6
    statuses = {(row["verdict"], row["warnings"]) for path in tables for row in read_rows(path)}
    assert statuses == {("check", warning)}
    rows = {
        row["index"]: row for row in read_rows(tmp_path / "maps/sub-01_desc-structures_dseg.tsv")
    }
    assert len(rows) == 32
    assert (rows["17"]["name"], rows["17"]["volume_ml"]) == ("Left-Hippocampus", "n/a")
    assert (rows["16"]["name"], rows["16"]["volume_ml"]) == ("Brain-Stem", "1.500")


def test_no_stored_file_holds_a_path(tmp_path, monkeypatch):
    root = tmp_path / "jane doe"
    install_fake_segmentation(monkeypatch)
    run_job = Job.run

    def fail_by_subject(job, thread_count):
        if job.stem == "sub-crash":
            raise KeyError(str(root / "work"))
        if job.stem == "sub-refused":
            raise InputError("the mask is empty", root / "masks/mask.nii")
        return run_job(job, thread_count)

    monkeypatch.setattr(Job, "run", fail_by_subject)
    scans = {f"sub-{label}_T1w.nii": make_scan(1) for label in ("01", "crash", "refused")}
    write_dataset(root / "bids", scans | {"sub-empty_T1w.nii": b""})
    write_dataset(root / "masks", {})
    arguments = build_arguments(root, f"--derivatives=masks={root / 'masks'}")
    monkeypatch.setattr(sys, "argv", [str(root / "bin/brainseg-bids"), *arguments])
    assert app.main(arguments) == 1
    names = list_files(root / "out")
    assert {"logs/crashes/sub-crash.txt", "logs/failures/sub-empty.json"} <= set(names)
    for name in names:
        content = (root / "out" / name).read_bytes()
        for text in "jane", str(tmp_path), str(Path(__file__).parents[2]):
            assert text.encode() not in content, name

"""The group level's tables, and what the command writes."""

import os
import shutil

import pandas as pd
import pytest

from brainseg_bids.cli import app
from brainseg_bids.derivatives.provenance import SIGNATURE
from brainseg_bids.files import read_json, write_json
from brainseg_bids.outputs.spaces.files import SpaceFiles
from brainseg_bids.structures import STRUCTURES
from tests.helpers import run_program
from tests.running import list_files


@pytest.mark.slow
def test_the_table_holds_each_scans_volumes_and_the_dataset_stays_valid(study, tmp_path):
    out = shutil.copytree(study / "out", tmp_path / "out")
    process = run_program("brainseg-bids", study / "bids", out, "group")
    assert (process.returncode, process.stderr) == (0, "")
    table = pd.read_csv(out / "group_volumes.tsv", sep="\t", dtype={"run": str})
    assert list(table) == list(read_json(out / "group_volumes.json"))
    row = table.set_index("scan").loc["sub-02_ses-a_run-01"]
    assert list(row[["participant_id", "session_id", "run"]]) == ["sub-02", "ses-a", "01"]
    scan_table = pd.read_csv(out / "sub-02/ses-a/anat/sub-02_ses-a_run-01_dseg.tsv", sep="\t")
    assert list(row[["gm_ml", "wm_ml", "csf_ml"]]) == list(scan_table.volume_ml)
    assert row.ventricles_ml + row.outer_csf_ml == pytest.approx(row.csf_ml, abs=0.01)
    assert row.method == "skew-normal"
    assert row.cjv > 0
    validator = run_program("bids-validator-deno", out)
    assert validator.returncode == 0, validator.stdout


def test_a_selection_limits_the_table_and_a_removed_scan_is_named(synthetic, capsys):
    for subject in "123":
        synthetic.add_result(f"sub-{subject}")
    assert list(synthetic.run_group_level("--participant-label", "2").index) == ["sub-2"]
    assert capsys.readouterr().err == ""
    shutil.rmtree(synthetic.bids / "sub-3")
    assert len(synthetic.run_group_level()) == 3
    assert "not in the raw dataset: sub-3." in capsys.readouterr().err


@pytest.mark.parametrize("name", ["volumes", "structures"])
def test_lesion_volumes_have_their_contrast_or_a_reason(synthetic, name):
    synthetic.add_result(
        "sub-1", {"WMH": 1}, Notes=["White matter lesions were taken from the FLAIR."]
    )
    synthetic.add_result("sub-2", {"WMH": 1})
    synthetic.add_result("sub-3", {"WMH": None})
    synthetic.run_group_level()
    table = synthetic.read_table(name)
    assert list(table.wmh_contrast) == ["FLAIR", "T1w", "n/a"]
    assert ["needs a FLAIR" in note for note in table.wmh_note] == [False, False, True]


def test_the_structures_table_has_every_structure_and_the_warnings(synthetic, template_result):
    volumes = template_result.read_sidecar()["StructureVolumes"]
    synthetic.add_result("sub-1", {"WMH": 12.5})
    withheld = {s.key: None if s.side else volumes[s.key] for s in STRUCTURES}
    synthetic.add_result("sub-2", StructureVolumes=withheld, Warnings=["The sides are unknown."])
    synthetic.add_result("sub-3", StructureVolumes={}, Incomplete=True)
    assert synthetic.run_group_level().wmh_ml["sub-1"] == "12.5"
    table = synthetic.read_table("structures")
    assert {key: float(table[f"{key}_ml"]["sub-1"]) for key in volumes} == volumes
    assert list(table.left_hippocampus_ml[1:]) == ["n/a", "n/a"]
    assert float(table.brain_stem_ml["sub-2"]) == volumes["brain_stem"]
    for name in "volumes", "structures":
        table, dictionary = (
            synthetic.read_table(name),
            read_json(synthetic.out / f"group_{name}.json"),
        )
        assert list(table.verdict) == ["pass", "check", "check"]
        assert table.reasons["sub-2"] == "The sides are unknown."
        assert {"scan", *table} == dictionary.keys()
    assert dictionary["left_hippocampus_ml"]["Units"] == "mL"


def test_registrations_get_a_table_while_they_exist(synthetic):
    space = SpaceFiles(synthetic.add_result("sub-1"), "MNI", ("",))
    synthetic.add_result("sub-2")
    metrics = {"Correlation": 0.86, "VolumeKept": {"GM": 0.99, "WM": 1.0}}
    sidecar = SIGNATURE | {"Template": "MNI", "Resolutions": [""], "Files": {}} | metrics
    write_json(space.sidecar_path, sidecar)
    synthetic.run_group_level()
    table = synthetic.read_table("registration")
    columns = ["MNI_correlation", "MNI_gm_kept", "MNI_max_jacobian"]
    assert table[columns].to_numpy().tolist() == [["0.86", "0.99", "n/a"], ["n/a"] * 3]
    space.sidecar_path.unlink()
    synthetic.run_group_level()
    assert not list(synthetic.out.glob("group_registration.*"))


def test_a_dry_run_writes_nothing(synthetic, tmp_path, capsys):
    for subject in range(9):
        synthetic.add_result(f"sub-{subject}", {"GM": 600 if subject else 900})
    expected = list_files(tmp_path)
    assert app.main([*synthetic.group_command, "--dry-run"]) == 0
    assert list_files(tmp_path) == expected
    assert "group_structures.tsv" in capsys.readouterr().out


def test_text_stays_text_in_the_table(synthetic):
    synthetic.add_result("sub-1", Scanner={"Manufacturer": '=HYPERLINK("x")\tA\nB'})
    rows = "participant_id\t@note\tz\tverdict\nsub-1\t-2+3\t-1.5\tguilty\n"
    (synthetic.bids / "participants.tsv").write_text(rows)
    row = synthetic.run_group_level().loc["sub-1"]
    assert row.manufacturer == '\'=HYPERLINK("x") A B'
    assert list(row[-3:].items()) == [
        ("'@note", "'-2+3"),
        ("z", "-1.5"),
        ("participant_verdict", "guilty"),
    ]
    assert row.verdict == "pass"


def test_a_directory_without_results_is_not_modified(synthetic, capsys):
    synthetic.add_raw("sub-01")
    assert app.main([str(synthetic.bids), str(synthetic.bids), "group"]) == 18
    assert "run the participant level first" in capsys.readouterr().err
    assert not list(synthetic.bids.glob("group*"))


@pytest.mark.slow
def test_the_group_level_writes_nothing_to_home(synthetic, tmp_path):
    synthetic.add_result("sub-a", {"GM": 600})
    (home := tmp_path / "home").mkdir()
    process = run_program(
        "brainseg-bids", *synthetic.group_command, env=os.environ | {"HOME": home}
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert not list(home.iterdir())

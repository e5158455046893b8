"""Compatibility with earlier releases: public names, stored files and the demo head's volumes.

Every expected value is a snapshot of this package's own output. It detects a change, not an error.
"""

import json
import tarfile
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from brainseg_bids.cli import app, tools
from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.derivatives.provenance import SIGNATURE
from brainseg_bids.files import write_json
from brainseg_bids.networks.calibration import calibrate_structures
from brainseg_bids.networks.contract import ModelSpec
from brainseg_bids.networks.inference import Network
from brainseg_bids.outputs.spaces.files import SPACE_MAPS, SpaceFiles
from tests.helpers import read_rows
from tests.public_names import collect_public_names

DATA_DIRECTORY = Path(__file__).parent / "data"
NAMES_SNAPSHOT = json.loads((DATA_DIRECTORY / "public_names_0.1.0.json").read_text())
STORED_VOLUMES_SNAPSHOT = {"gm_ml": 529.742, "wm_ml": 372.762, "csf_ml": 200.489}
# Of the current algorithm version. A change of these needs a new version
DEMO_VOLUMES_SNAPSHOT = {"GM": 939.434, "WM": 633.639, "CSF": 381.357, "Intracranial": 1954.43}


@pytest.fixture
def stored_study(tmp_path):
    with tarfile.open(DATA_DIRECTORY / "derivatives_format1.tar.xz") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def run_level(root, *arguments):
    return app.main([str(root / "bids"), str(root / "out"), *arguments])


def read_anat_files(root):
    return {path.name: path.read_bytes() for path in root.glob("out/sub-01/anat/*")}


def assert_has_released_columns(path, table_name):
    assert set(NAMES_SNAPSHOT["columns"][table_name]) <= set(read_rows(path)[0])


def test_every_released_name_exists():
    actual = collect_public_names()
    missing = [
        (group, name)
        for group, names in NAMES_SNAPSHOT["names"].items()
        for name in names
        if name not in actual.get(group, ())
    ]
    # The changelog gives the upgrade step of each
    assert missing == [
        ("brainseg-bids", "--bids-database-dir"),
        ("Boutiques ids", "bids_database_dir"),
    ]


def test_group_table_of_format_1_matches_snapshot(stored_study):
    table_path, page_path = stored_study / "out/group_volumes.tsv", stored_study / "out/group.html"
    table_path.unlink()
    page_path.unlink()
    assert run_level(stored_study, "group") == 0
    (row,) = read_rows(table_path)
    assert {name: float(row[name]) for name in STORED_VOLUMES_SNAPSHOT} == STORED_VOLUMES_SNAPSHOT
    # Users' exported ratings are joined on the result hash
    assert (row["recipe"], row["result"]) == ("h2f92afef42bd", "hd0ef11ed74ae")
    assert_has_released_columns(table_path, "group_volumes.tsv")
    # The page's script writes the header of the ratings export
    assert (
        json.dumps(NAMES_SNAPSHOT["columns"]["ratings"]).removesuffix("]") in page_path.read_text()
    )


def test_reports_only_reads_stored_derivatives(stored_study):
    expected = read_anat_files(stored_study)
    page_path = stored_study / "out/sub-01.html"
    page_path.unlink()
    assert run_level(stored_study, "participant", "--reports-only") == 0
    page = page_path.read_text()
    assert "529.7" in page
    assert "The voxels are too large" in page
    assert 'data-result="hd0ef11ed74ae"' in page
    assert read_anat_files(stored_study) == expected


def test_participant_level_says_how_to_finish_stored_study(stored_study, capfd):
    expected = read_anat_files(stored_study)
    assert run_level(stored_study, "participant") == 73
    assert "to finish this study, install brainseg-bids 0.1.0" in capfd.readouterr().err
    assert read_anat_files(stored_study) == expected


@pytest.mark.parametrize("suffix", ["dseg.tsv", "label-GM_probseg.nii.gz"])
def test_corrupt_stored_derivatives_are_detected(stored_study, suffix):
    (files,) = OutputDataset(stored_study / "out").find_completed_scans()
    sidecar = files.read_sidecar()
    assert files.describe_corruption(sidecar) is None
    assert "/" not in sidecar["Command"]
    path = files.directory / f"sub-01_{suffix}"
    path.write_bytes(path.read_bytes()[:-100]) if path.suffix == ".gz" else path.unlink()
    assert path.name in files.describe_corruption(sidecar)


def test_a_registration_of_format_1_is_read_and_removed_with_its_result(stored_study):
    files = OutputDataset(stored_study / "out").get_scan_files("sub-01")
    space = SpaceFiles(files, "MNI", ("", "2"))
    paths = [space.forward, space.reverse, space.figure]
    for name, resolution in product(SPACE_MAPS, space.resolutions):
        paths += [space.get_path(name, resolution, suffix) for suffix in (".json", ".nii.gz")]
    for path in paths:
        path.touch()
    write_json(space.sidecar_path, SIGNATURE | {"Template": "MNI", "Resolutions": ["", "2"]})
    assert space.file_set.read_sidecar()["Template"] == "MNI"
    paths[-1].unlink()
    assert space.file_set.read_sidecar() is None
    files.remove()
    assert not any(path.exists() for path in [*paths, space.sidecar_path])


@pytest.fixture
def format_2_study(tmp_path):
    with tarfile.open(DATA_DIRECTORY / "derivatives_format2.tar.xz") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_every_group_table_of_format_2_matches_snapshot(format_2_study):
    expected = {path: read_rows(path) for path in format_2_study.glob("out/group_*.tsv")}
    assert len(expected) == 6
    for path in expected:
        path.unlink()
    assert run_level(format_2_study, "group") == 0
    for path, rows in expected.items():
        actual = [{name: row[name] for name in rows[0]} for row in read_rows(path)]
        assert actual == rows, path.name


def test_change_of_format_2_matches_snapshot_without_an_age(format_2_study):
    (expected,) = read_rows(format_2_study / "out/group_change.tsv")
    (format_2_study / "bids/participants.tsv").unlink()
    assert run_level(format_2_study, "group") == 0
    (actual,) = read_rows(format_2_study / "out/group_change.tsv")
    assert actual["brain_change_percent"] == expected["brain_change_percent"] != "n/a"


def test_the_report_of_format_2_shows_every_output(format_2_study):
    assert run_level(format_2_study, "participant", "--reports-only") == 0
    page = (format_2_study / "out/sub-01.html").read_text()
    for text in "Left lateral", "Registration to MNI152", "_seg-halves_", 'class="flicker"':
        assert text in page
    assert "damaged" not in page


def test_replacing_a_result_of_format_2_finds_every_file_of_its_outputs(format_2_study):
    files = OutputDataset(format_2_study / "out").get_scan_files("sub-01_ses-1")
    files.remove()
    assert list(files.directory.iterdir()) == []


def test_evaluate_keeps_released_columns(stored_study):
    labels = str(stored_study / "out/sub-01/anat/sub-01_dseg.nii.gz")
    assert tools.main(["evaluate", labels, labels, "-o", str(stored_study / "scores.tsv")]) == 0
    assert_has_released_columns(stored_study / "scores.tsv", "evaluate")


def test_format_1_model_matches_snapshot(monkeypatch):
    network = Network(DATA_DIRECTORY / "tissue_format1.onnx", "tissue", 1)
    with np.load(DATA_DIRECTORY / "tissue_format1_output.npz") as stored:
        monkeypatch.setattr(ModelSpec, "compute_position", lambda *_: stored["position"])
        actual, _ = network.predict_probabilities(stored["image"][0], np.zeros(3))
        # Probabilities are rounded to 1/255, and the rounding may differ between processors
        np.testing.assert_allclose(actual.astype(int), stored["probabilities"], atol=1)


def test_format_2_model_matches_snapshot_with_its_own_odds():
    network = Network(DATA_DIRECTORY / "tissue_format2.onnx", "tissue", 1)
    assert network.spec.structure_odds["hippocampus"] == 0.2
    with np.load(DATA_DIRECTORY / "tissue_format2_output.npz") as stored:
        actual = network.predict_probabilities(stored["image"], np.zeros(3))
        calibrate_structures(actual, network.spec)
        for name, values in actual._asdict().items():
            np.testing.assert_allclose(values.astype(int), stored[name], atol=2)


@pytest.mark.slow
def test_label_tables_keep_released_columns(study):
    for name in "dseg.tsv", "sub-01_dseg.tsv", "sub-01_desc-regions_dseg.tsv":
        assert_has_released_columns(next((study / "out").rglob(name)), name)


@pytest.mark.slow
def test_demo_head_volumes_match_snapshot(demo_result):
    actual = {name: demo_result.volumes[name] for name in DEMO_VOLUMES_SNAPSHOT}
    assert actual == pytest.approx(DEMO_VOLUMES_SNAPSHOT, abs=0.1)

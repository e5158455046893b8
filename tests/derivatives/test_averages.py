"""Adding and removing runs under ``--average-runs``."""

import pytest

from brainseg_bids.cli import app
from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.entities import parse_entities
from tests.fake_runs import install_fake_segmentation, make_scan
from tests.helpers import read_rows, write_dataset
from tests.running import list_files, run_participant_level


def set_runs(root, *indices):
    write_dataset(
        root / "bids", {f"sub-1_run-{index}_T1w.nii": make_scan(index) for index in indices}
    )
    for path in list(root.glob("bids/sub-1/anat/*")):
        if int(parse_entities(path.name)["run"]) not in indices:
            path.unlink()


def read_verdicts(root):
    assert app.main([str(root / "bids"), str(root / "out"), "group"]) == 0
    return {row["scan"]: row["verdict"] for row in read_rows(root / "out/group_volumes.tsv")}


@pytest.mark.parametrize(
    "history", [[(1,), (1, 2)], [(1, 2), (2,), (2, 3)], [(1, 2), (1,)], [(1, 2), (1, 2, 3), (2, 3)]]
)
def test_an_acquisition_keeps_one_result_of_its_current_runs(history, tmp_path, monkeypatch):
    install_fake_segmentation(monkeypatch)
    for indices in history:
        set_runs(tmp_path, *indices)
        assert run_participant_level(tmp_path, "--average-runs") == 0
        (files,) = OutputDataset(tmp_path / "out").find_completed_scans()
        sources = files.read_sidecar()["Sources"]
        assert sources == [f"bids:raw:sub-1/anat/sub-1_run-{index}_T1w.nii" for index in indices]
        assert read_verdicts(tmp_path) == {files.stem: "pass"}
    assert not [name for name in list_files(files.directory) if "run-" in name]


@pytest.mark.parametrize("is_averaged", [True, False])
def test_the_opposite_choice_is_refused(is_averaged, tmp_path, monkeypatch, capfd):
    install_fake_segmentation(monkeypatch)
    set_runs(tmp_path, 1, 2)
    assert run_participant_level(tmp_path, *["--average-runs"] * is_averaged) == 0
    assert run_participant_level(tmp_path, *["--average-runs"] * (not is_averaged)) == 73
    assert f"made {'with' if is_averaged else 'without'} --average-runs" in capfd.readouterr().err

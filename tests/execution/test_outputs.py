"""Optional outputs at the scan level and the subject level."""

import errno
from dataclasses import dataclass

import pytest

from brainseg_bids.api import Job
from brainseg_bids.cli import participant
from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.derivatives.derived import DerivedFiles
from brainseg_bids.derivatives.status import ScanStatus, read_scan_statuses
from brainseg_bids.errors import InputError
from brainseg_bids.outputs.steps import Step
from tests.fake_runs import install_fake_segmentation, make_scan
from tests.helpers import read_rows, write_dataset
from tests.running import read_file_stamps, run_participant_level

CONFIGURATION = {"Algorithm": 1}


@dataclass(frozen=True)
class VolumeSum(Step):
    """Writes the sum of the GM volumes of one result, or of a participant's results."""

    name: str = "own"
    is_subject_level: bool = False
    description = "add the volumes"

    def estimate_memory_mb(self, voxel_counts):
        return 1000 * len(voxel_counts)

    def get_files(self, source):
        if isinstance(source, list):
            directory = source[0].directory.parents[1]
            return DerivedFiles(directory / f"{self.name}.json", tuple(source))
        return DerivedFiles(source.directory / f"{source.stem}_{self.name}.json", (source,))

    def is_current(self, source):
        return self.get_files(source).is_current(CONFIGURATION)

    def write(self, source, work_directory, thread_count):
        files = self.get_files(source)
        total = sum(scan.read_sidecar()["Volumes"]["GM"] for scan in files.sources)
        if total > 100:
            raise InputError(f"the sum is {total}, over 100")
        files.write({files.sidecar_path.with_suffix(".txt"): f"{total:g}"}, CONFIGURATION, {}, 1)


@pytest.fixture
def root(tmp_path, monkeypatch):
    install_fake_segmentation(monkeypatch)
    values = {"sub-1_ses-a": 1, "sub-1_ses-b": 2, "sub-2_ses-a": 4}
    write_dataset(tmp_path / "bids", {f"{k}_T1w.nii": make_scan(v) for k, v in values.items()})
    return tmp_path


def select_outputs(monkeypatch, *, enabled=True):
    outputs = [VolumeSum(), VolumeSum("total", is_subject_level=True)] if enabled else []
    monkeypatch.setattr(participant, "_select_steps", lambda arguments: outputs)


def read_sums(root, pattern):
    return [int(path.read_text()) for path in sorted((root / "out").rglob(f"*{pattern}.txt"))]


@pytest.mark.parametrize("use_nipype", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_adding_outputs_segments_nothing(root, use_nipype, monkeypatch, capfd):
    assert run_participant_level(root) == 0
    stamps = read_file_stamps(root / "out")
    select_outputs(monkeypatch)
    monkeypatch.setattr(Job, "run", None)
    assert run_participant_level(root, "--dry-run") == 0
    assert capfd.readouterr().out.count("would add the volumes") == 5
    assert run_participant_level(root, *(["-w", root / "work"] if use_nipype else [])) == 0
    assert (read_sums(root, "own"), read_sums(root, "total")) == ([1, 2, 4], [3, 4])
    assert stamps.items() <= read_file_stamps(root / "out").items()


def test_new_session_makes_only_its_participant_stale(root, monkeypatch):
    select_outputs(monkeypatch)
    assert run_participant_level(root, "--nprocs", 4, "--mem", "16G") == 0
    assert read_sums(root, "total") == [3, 4]
    expected = (root / "out/sub-2/total.txt").stat().st_ino
    scans = {"sub-1_ses-c_T1w.nii": make_scan(8), "sub-1_ses-d_T1w.nii": b"unreadable"}
    write_dataset(root / "bids", scans)
    assert run_participant_level(root) == 65
    assert read_sums(root, "total") == [11, 4]
    assert (root / "out/sub-2/total.txt").stat().st_ino == expected


def test_replacing_a_result_removes_its_outputs_and_repairing_keeps_them(root, monkeypatch):
    select_outputs(monkeypatch)
    assert run_participant_level(root) == 0
    select_outputs(monkeypatch, enabled=False)
    write_dataset(root / "bids", {"sub-1_ses-a_T1w.nii": make_scan(9)})
    (root / "out/sub-2/ses-a/anat/sub-2_ses-a_dseg.tsv").unlink()
    assert run_participant_level(root) == 0
    assert read_sums(root, "own") == [2, 4]
    output = OutputDataset(root / "out")
    is_current = [VolumeSum("total").is_current(output.find_completed_scans(s)) for s in "12"]
    assert is_current == [False, True]


def test_subject_failure_leaves_scans_done(root, monkeypatch):
    select_outputs(monkeypatch)
    write_dataset(root / "bids", {"sub-1_ses-c_T1w.nii": make_scan(99)})
    assert run_participant_level(root) == 65
    output = OutputDataset(root / "out")
    assert output.read_failures() == {}
    assert output.read_subject_failure("1") == "sub-1: the sum is 102.0, over 100"
    assert read_sums(root, "total") == [4]


def test_a_restored_input_returns_its_result_to_the_subject_output(root, monkeypatch):
    select_outputs(monkeypatch)
    assert run_participant_level(root) == 0
    path = root / "bids/sub-1/ses-b/anat/sub-1_ses-b_T1w.nii"
    content = path.read_bytes()
    path.write_bytes(b"unreadable")
    assert (run_participant_level(root), read_sums(root, "total")) == (65, [1, 4])
    path.write_bytes(content)
    assert (run_participant_level(root), read_sums(root, "total")) == (0, [3, 4])


def test_a_rerun_clears_the_subject_failure_of_a_current_output(root, monkeypatch):
    select_outputs(monkeypatch)
    assert run_participant_level(root) == 0
    output = OutputDataset(root / "out")
    output.set_failure("sub-1", "its process was killed", is_subject_level=True)
    assert run_participant_level(root) == 0
    assert output.read_subject_failure("1") is None


def test_a_subject_task_is_budgeted_for_the_results_of_the_same_run(root, monkeypatch, capfd):
    select_outputs(monkeypatch)
    assert run_participant_level(root, "--mem", 2500) == 0
    (warning,) = [line for line in capfd.readouterr().err.splitlines() if "may take" in line]
    assert "2900 MB" in warning


@pytest.mark.slow
def test_a_cluster_plugin_runs_the_subject_steps(root, monkeypatch):
    assert run_participant_level(root) == 0
    steps = [VolumeSum("total", is_subject_level=True)]
    monkeypatch.setattr(participant, "_select_steps", lambda arguments: steps)

    def submit_graph(plugin, graph, config, updatehash=False):
        (root / "submitted.txt").write_text(" ".join(node.name for node in graph))

    monkeypatch.setattr("nipype.pipeline.plugins.SLURMPlugin.run", submit_graph)
    (root / "plugin.yml").write_text("plugin: SLURM")
    assert run_participant_level(root, "--use-plugin", root / "plugin.yml", "-w", root / "w") == 0
    assert (root / "submitted.txt").read_text() == "ds_total"
    assert read_sums(root, "total") == []


def test_a_full_disk_during_an_output_leaves_the_scan_usable(root, monkeypatch, capfd):
    def fill_disk(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    select_outputs(monkeypatch)
    monkeypatch.setattr(VolumeSum, "write", fill_disk)
    assert run_participant_level(root) == 74
    assert "No space left" in capfd.readouterr().err
    assert [scan.verdict for scan in read_scan_statuses(OutputDataset(root / "out"))] == [
        "pass"
    ] * 3


def test_the_warning_of_an_output_reaches_the_scan_and_its_tables(root):
    assert run_participant_level(root) == 0
    files = OutputDataset(root / "out").get_scan_files("sub-2_ses-a")

    def read_verdicts():
        status, row = ScanStatus.from_files(files), read_rows(files.get_path("dseg", ".tsv"))[0]
        return {(status.verdict, *status.reasons), (row["verdict"], row["warnings"])}

    files.set_output_warnings("own", ["Too large."])
    assert read_verdicts() == {("check", "Too large.")}
    files.get_path("gm").unlink()
    assert run_participant_level(root) == 0
    assert read_verdicts() == {("check", "Too large.")}
    files.set_output_warnings("own", [])
    assert read_verdicts() == {("pass",), ("pass", "n/a")}

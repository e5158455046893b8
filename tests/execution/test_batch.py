"""A batch survives bad scans, killed processes, full disks, reruns and other jobs."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import nibabel as nb
import pytest

from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.execution.tasks import ScanTask
from brainseg_bids.pipeline import Stage
from tests.helpers import build_command, run_program, write_dataset
from tests.running import (
    build_arguments,
    copy_study,
    get_first_scan_files,
    list_files,
    parse_error_lines,
    read_file_stamps,
    read_image_bytes,
    run_participant_level,
)

pytestmark = pytest.mark.slow
ONLY_FIRST = "--participant-label", "01"


def wait_for_file(directory, pattern, job):
    while not any(directory.glob(pattern)):
        assert job.poll() is None
        time.sleep(0.01)


def list_temporary_files(directory):
    return list(directory.rglob("*.part"))


def test_each_kind_of_failure_affects_only_its_own_scan(study, head, tmp_path, capfd, monkeypatch):
    content = (study / "bids/sub-01/anat/sub-01_T1w.nii.gz").read_bytes()
    scans = {"bug": head, "cut": content[:50_000], "killed": head, "whole": head}
    write_dataset(tmp_path / "bids", {f"sub-{key}_T1w.nii.gz": scan for key, scan in scans.items()})
    run_stage = Stage.run

    def run_with_faults(stage, values):
        if "sub-killed" in str(values.get("t1w")):
            os.kill(os.getpid(), signal.SIGKILL)
        if "sub-bug" in str(values.get("t1w")):
            raise ZeroDivisionError("a defect")
        return run_stage(stage, values)

    # The workers are forks, and inherit this
    monkeypatch.setattr(Stage, "run", run_with_faults)
    assert run_participant_level(tmp_path, "--nprocs", 2) == 1
    stderr = capfd.readouterr().err
    assert stderr.splitlines()[-4] == "3 of 4 scans failed:"
    bug, cut, killed = sorted(parse_error_lines(stderr))
    assert "sub-bug_T1w.nii.gz: ZeroDivisionError: a defect" in bug
    assert "sub-cut_T1w.nii.gz: the file is truncated" in cut
    assert "sub-killed_T1w.nii.gz: its process was killed" in killed
    output = OutputDataset(tmp_path / "out")
    assert [files.stem for files in output.find_completed_scans()] == ["sub-whole"]
    assert len(output.read_failures()) == 3
    assert all(name.startswith("sub-whole") for name in read_image_bytes(tmp_path / "out"))
    assert "in run_with_faults" in (tmp_path / "out/logs/crashes/sub-bug.txt").read_text()


def test_stop_on_first_crash_starts_nothing_more(head, study, tmp_path):
    content = (study / "bids/sub-01/anat/sub-01_T1w.nii.gz").read_bytes()
    write_dataset(
        tmp_path / "bids", {"sub-1_T1w.nii.gz": content[:50_000], "sub-2_T1w.nii.gz": head}
    )
    assert run_participant_level(tmp_path, "--stop-on-first-crash", "--low-mem") == 65
    assert not read_image_bytes(tmp_path / "out")


def test_after_kill_9_the_same_command_finishes_the_job(study, tmp_path):
    copy_study(study, tmp_path)
    shutil.rmtree(tmp_path / "out/sub-02")
    stamps_before = read_file_stamps(tmp_path / "out")
    command_line = build_arguments(tmp_path, "-w", tmp_path / "work")
    with subprocess.Popen(
        build_command("brainseg-bids", *command_line), start_new_session=True
    ) as job:
        wait_for_file(tmp_path, "out/sub-02/ses-a/anat/.*.part", job)
        os.killpg(job.pid, signal.SIGKILL)
    assert job.returncode == -signal.SIGKILL
    assert read_image_bytes(tmp_path / "out").items() <= read_image_bytes(study / "out").items()
    cached = {path: path.stat().st_mtime_ns for path in tmp_path.glob("work/**/prior.nii")}

    assert run_program("brainseg-bids", *command_line).returncode == 0
    assert read_image_bytes(tmp_path / "out") == read_image_bytes(study / "out")
    assert not list_temporary_files(tmp_path / "out")
    assert stamps_before.items() <= read_file_stamps(tmp_path / "out").items()
    assert [path.stat().st_mtime_ns for path in cached] == list(cached.values()) != []


def test_an_interrupt_during_a_fork_is_not_lost(study, tmp_path):
    copy_study(study, tmp_path, "bids")
    program = (
        "import os, signal, sys; from brainseg_bids.cli import app;"
        "os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGTERM));"
        "sys.exit(app.main(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", program, *build_arguments(tmp_path)]
    job = subprocess.run(command, capture_output=True, text=True)
    assert (job.returncode, parse_error_lines(job.stderr)) == (130, [])


def test_sigterm_ends_the_job_cleanly(study, tmp_path):
    copy_study(study, tmp_path, "bids")
    (temporary_directory := tmp_path / "tmp").mkdir()
    with subprocess.Popen(
        build_command("brainseg-bids", *build_arguments(tmp_path)),
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        stderr=subprocess.PIPE,
        text=True,
    ) as job:
        wait_for_file(temporary_directory, "brainseg-*", job)
        job.terminate()
        stderr = job.communicate()[1]
    assert (job.returncode, parse_error_lines(stderr)) == (130, [])
    assert not list(temporary_directory.iterdir())
    assert not read_image_bytes(tmp_path / "out")


def test_a_full_work_directory_is_an_io_error(study, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    copy_study(study, tmp_path, "bids")
    completed = run_program(
        "brainseg-bids",
        *build_arguments(tmp_path, "-w", tmp_path / "work"),
        preexec_fn=limit_file_size,
    )
    assert completed.returncode == 74
    assert ["File too large" in line for line in parse_error_lines(completed.stderr)] == [
        True,
        True,
    ]
    assert not read_image_bytes(tmp_path / "out")


def test_a_full_output_disk_leaves_no_file_and_the_rerun_finishes(
    study, tmp_path, capfd, monkeypatch
):
    def write_to_full_disk(image, stream):
        stream.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    copy_study(study, tmp_path, "bids")
    options = *ONLY_FIRST, "-w", tmp_path / "work"
    with monkeypatch.context() as patch:
        patch.setattr(nb.Nifti1Image, "to_stream", write_to_full_disk)
        assert run_participant_level(tmp_path, *options) == 74
    assert "No space left" in parse_error_lines(capfd.readouterr().err)[0]
    assert not list_files(tmp_path / "out/sub-01")

    assert run_participant_level(tmp_path, *options) == 0
    assert read_image_bytes(tmp_path / "out") == read_image_bytes(study / "out/sub-01")
    assert not OutputDataset(tmp_path / "out").read_failures()


def test_a_rerun_skips_what_is_done_and_recomputes_a_changed_input(study, head, tmp_path, capfd):
    copy_study(study, tmp_path)
    before = read_file_stamps(tmp_path / "out")
    assert run_participant_level(tmp_path) == 0
    assert "2 of 2 scans are already done" in capfd.readouterr().err
    assert read_file_stamps(tmp_path / "out") == before

    nb.save(head.slicer[1:], tmp_path / "bids/sub-01/anat/sub-01_T1w.nii.gz")
    raw = read_file_stamps(tmp_path / "bids"), list_files(tmp_path / "bids")
    assert run_participant_level(tmp_path) == 0
    assert nb.load(get_first_scan_files(tmp_path).get_path("dseg")).shape[0] == head.shape[0] - 1
    assert read_file_stamps(tmp_path / "out/sub-02").items() <= before.items()
    assert (read_file_stamps(tmp_path / "bids"), list_files(tmp_path / "bids")) == raw


@pytest.mark.parametrize(
    ("options", "recipe", "cause"),
    [
        (["--method", "unet"], {}, "method skew-normal, not unet"),
        (["--set", "beta=3"], {}, "beta="),
        ([], {"Algorithm": 1}, "algorithm version 1"),
        ([], {"Contrast": "T2w"}, "contrast T2w, not T1w"),
        ([], {"Models": {}}, "another model"),
    ],
)
def test_results_of_another_configuration_are_kept(options, recipe, cause, study, tmp_path, capfd):
    files = get_first_scan_files(copy_study(study, tmp_path))
    sidecar = files.read_sidecar()
    sidecar["Provenance"]["Recipe"] |= recipe
    files.sidecar_path.write_text(json.dumps(sidecar))
    before = read_file_stamps(tmp_path / "out")
    assert run_participant_level(tmp_path, *options) == 73
    (line,) = capfd.readouterr().err.splitlines()
    assert cause in line
    assert "--overwrite" in line
    assert read_file_stamps(tmp_path / "out") == before


def test_a_result_that_another_job_wrote_meanwhile_is_kept(study, tmp_path, monkeypatch):
    copy_study(study, tmp_path, "bids")
    run_task = ScanTask.run

    def run_after_other_job(task, *arguments):
        shutil.copytree(study / "out/sub-01", tmp_path / "out/sub-01")
        return run_task(task, *arguments)

    monkeypatch.setattr(ScanTask, "run", run_after_other_job)
    assert run_participant_level(tmp_path, *ONLY_FIRST, "--method", "unet") == 73
    assert read_image_bytes(tmp_path / "out") == read_image_bytes(study / "out/sub-01")


def test_overwrite_leaves_no_stale_file(study, tmp_path):
    files = get_first_scan_files(copy_study(study, tmp_path))
    (files.directory / "notes.txt").write_text("the user's own")
    assert run_participant_level(tmp_path, *ONLY_FIRST, "--method", "fcm", "--overwrite") == 0
    assert files.read_sidecar()["Provenance"]["Recipe"]["Method"] == "fcm"
    names = list_files(files.directory)
    assert "notes.txt" in names
    assert not [name for name in names if "regions" in name]


def test_eight_jobs_share_one_output_and_work_directory(study, tmp_path):
    copy_study(study, tmp_path, "bids")
    command_line = build_command(
        "brainseg-bids", *build_arguments(tmp_path, "-w", tmp_path / "work", "--nprocs", 1)
    )
    selections = [[], ["--participant-label", "01"], ["--participant-label", "02"], []] * 2
    jobs = [
        subprocess.Popen(command_line + selection, stderr=subprocess.PIPE)
        for selection in selections
    ]
    stderr = b"".join(job.communicate()[1] for job in jobs).decode()
    assert [job.returncode for job in jobs] == [0] * 8, stderr
    assert "warning" not in stderr
    assert read_image_bytes(tmp_path / "out") == read_image_bytes(study / "out")
    assert list_files(tmp_path / "out") == list_files(study / "out")

"""Failure records, from worker processes and from a scheduler's jobs."""

import errno
import os
import signal
import sqlite3
import subprocess
import sys

import pytest

from brainseg_bids.api import Job
from brainseg_bids.cli import tools
from brainseg_bids.derivatives.dataset import OutputDataset
from tests.fake_runs import install_fake_segmentation, make_scan
from tests.helpers import write_dataset
from tests.running import build_arguments, parse_error_lines, run_participant_level

# Prints each worker's process id, and then blocks it
BLOCKING_RUN = """
import os, sys, time
from brainseg_bids.cli.app import main
from brainseg_bids.execution.tasks import ScanTask
def run(task, *arguments):
    # The parent may be in the middle of a line
    os.write(2, f"\\nworker {os.getpid()}\\n".encode())
    time.sleep(120)
ScanTask.run = run
main(sys.argv[1:])
"""


@pytest.mark.parametrize(
    ("error", "exit_code", "cause"),
    [
        (MemoryError(), 1, "out of memory"),
        (RuntimeError("Non-zero status code: std::bad_alloc"), 1, "out of memory"),
        (RuntimeError("can't start new thread"), 1, "out of memory"),
        (OSError(errno.ENOMEM, os.strerror(errno.ENOMEM)), 1, "out of memory"),
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), 74, "No space left"),
        (sqlite3.OperationalError("database or disk is full"), 74, "disk is full"),
    ],
)
def test_exhausted_resource_gets_one_line(error, exit_code, cause, tmp_path, monkeypatch, capfd):
    def raise_error(*arguments):
        raise error

    install_fake_segmentation(monkeypatch)
    monkeypatch.setattr(Job, "run", raise_error)
    write_dataset(tmp_path / "bids", {"sub-01_T1w.nii": make_scan(1)})
    scan = tmp_path / "bids/sub-01/anat/sub-01_T1w.nii"
    assert run_participant_level(tmp_path) == exit_code
    assert tools.main(["segment", str(scan), "-o", str(tmp_path / "maps")]) == exit_code
    assert [cause in line for line in parse_error_lines(capfd.readouterr().err)] == [True, True]
    assert not (tmp_path / "out/logs/crashes").exists()


@pytest.mark.slow
def test_workers_end_with_killed_parent(tmp_path):
    write_dataset(tmp_path / "bids", {f"sub-{n}_T1w.nii": make_scan(n) for n in (1, 2)})
    (temporary_directory := tmp_path / "tmp").mkdir()
    arguments = build_arguments(tmp_path, "--nprocs", 2, "--mem", "8G")
    with subprocess.Popen(
        [sys.executable, "-c", BLOCKING_RUN, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(temporary_directory)},
    ) as parent:
        lines = (line for line in parent.stderr if line.startswith("worker"))
        assert len({next(lines), next(lines)}) == 2
        parent.send_signal(signal.SIGKILL)
        # The pipe closes when the last worker has ended
        parent.communicate(timeout=60)
    assert not list(temporary_directory.iterdir())


@pytest.mark.slow
def test_cluster_job_returns_failure_record(tmp_path, monkeypatch):
    # A scheduler that runs each job in a new process as soon as it is submitted
    programs = {
        "sbatch": 'for script; do :; done; bash "$script" >/dev/null 2>&1; echo "Submitted job 1"',
        "squeue": "true",
    }
    (directory := tmp_path / "bin").mkdir()
    for name, script in programs.items():
        (directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("LOGNAME", "test")
    (plugin_path := tmp_path / "plugin.yml").write_text("plugin: SLURM")
    write_dataset(tmp_path / "bids", {"sub-01_T1w.nii": make_scan(0)})
    options = "--use-plugin", plugin_path, "-w", tmp_path / "work"
    assert run_participant_level(tmp_path, *options) == 65
    assert list(tmp_path.glob("work/*/batch/*.sh"))
    cause = OutputDataset(tmp_path / "out").read_failures()["sub-01"]
    assert cause.startswith("sub-01/anat/sub-01_T1w.nii: the image is empty")

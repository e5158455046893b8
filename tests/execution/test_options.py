"""--nprocs, --omp-nthreads, --mem and --use-plugin."""

import pytest

from brainseg_bids.cli import participant
from brainseg_bids.cli.app import build_parser
from brainseg_bids.execution import batch
from brainseg_bids.execution.tasks import ScanTask
from brainseg_bids.workflows import init_brainseg_wf
from tests.helpers import write_dataset
from tests.running import parse_error_lines, run_participant_level


@pytest.mark.parametrize(
    ("option", "mb"),
    [("--mem=4000", 4000), ("--mem=4G", 4096), ("--mem-mb=1.5GB", 1536), ("--mem-gb=2", 2048)],
)
def test_memory_units_match_fmriprep(option, mb):
    assert build_parser().parse_args(["a", "b", "participant", option]).mem == mb


@pytest.mark.parametrize(
    ("options", "worker_count", "thread_count"),
    [
        ("--nprocs 1 --mem 64G", 1, 1),
        ("--nprocs 3 --mem 64G", 3, 1),
        ("--nprocs 8 --mem 64G", 4, 2),
        ("--nprocs 7 --mem 64G --omp-nthreads 3", 2, 3),
        ("--nprocs 2 --mem 64G --omp-nthreads 8", 1, 2),
        ("--nprocs 8 --mem 2500", 2, 4),
        ("--nprocs 8 --mem 2500 --omp-nthreads 1", 2, 1),
        ("--nprocs 8 --mem 100", 1, 8),
        ("--nprocs 4 --mem 64G --low-mem", 1, 4),
        ("--nprocs 8 --mem 64G --use-plugin pair.yml", 2, 1),
        ("--nprocs 8 --mem 64G --use-plugin pair.yml --low-mem", 1, 2),
    ],
)
def test_the_limits_are_obeyed(options, worker_count, thread_count, head, tmp_path, monkeypatch):
    write_dataset(tmp_path / "bids", {f"sub-1_run-{n}_T1w.nii": head for n in range(4)})
    (tmp_path / "pair.yml").write_text("plugin: MultiProc\nplugin_args: {n_procs: 2}\n")
    monkeypatch.chdir(tmp_path)
    workers, allocations = set(), set()

    class CountingWorker(batch._Worker):
        def __init__(self, task, options, thread_count):
            workers.add(self)
            allocations.add((len(workers), thread_count))
            super().__init__(task, options, thread_count)

        def finish(self):
            workers.remove(self)
            return super().finish()

    monkeypatch.setattr(participant, "write_participant_report", lambda output, subject: "")
    monkeypatch.setattr(batch, "_Worker", CountingWorker)
    monkeypatch.setattr(ScanTask, "estimate_memory_mb", lambda task: 1000)
    monkeypatch.setattr(ScanTask, "run", lambda *arguments: None)
    assert run_participant_level(tmp_path, *options.split()) == 0
    assert max(allocations) == (worker_count, thread_count)


def test_every_stage_declares_its_thread_count():
    workflow = init_brainseg_wf(omp_nthreads=3)
    nodes = [workflow.get_node(name) for name in workflow.list_node_names()]
    stages = [node for node in nodes if hasattr(node.interface, "stage")]
    assert {(node.inputs.num_threads, node.n_procs) for node in stages} == {(3, 3)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("plugin: [", "YAML"),
        ("just words", "YAML"),
        ("plugin: MultiProc\nplugin_args: {n_procs: many}", "YAML"),
        ("plugin: SLURMGraph", "must be one of"),
        ("plugin: SLURM", "needs -w"),
    ],
)
def test_invalid_plugin_is_refused(text, cause, tmp_path, capfd):
    (tmp_path / "plugin.yml").write_text(text)
    assert run_participant_level(tmp_path, "--use-plugin", tmp_path / "plugin.yml") == 64
    (line,) = parse_error_lines(capfd.readouterr().err)
    assert cause in line

"""A task as a Nipype graph, for ``-w``, cluster plugins and ``--write-graph``."""

# Disables Nipype's version check, so it must precede any import of Nipype
from brainseg_bids import interfaces

# isort: split
import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import nipype
from nipype.pipeline.engine import Node, Workflow

from brainseg_bids.api.job import Job
from brainseg_bids.api.saving import Destination
from brainseg_bids.derivatives.maps import NATIVE_MAPS
from brainseg_bids.execution.failures import Failure
from brainseg_bids.execution.options import ExecutionOptions
from brainseg_bids.files import read_json, write_json
from brainseg_bids.interfaces.sink import WriteDerivatives, WriteOptionalOutput
from brainseg_bids.methods import get_active_settings, split_runs
from brainseg_bids.outputs.steps import Step
from brainseg_bids.workflows.segmentation import init_brainseg_wf

_LOG_LEVELS = (logging.CRITICAL, logging.INFO, logging.DEBUG)


def build_graph[Source](
    name: str,
    steps: Iterable[Step[Source]],
    source: Source,
    overwrite: bool,
    thread_count: int,
    segmentation: tuple[Job, Destination] | None = None,
) -> Workflow:
    """Build a chain of the ``segmentation``, if there is one, and the ``steps`` on ``source``."""
    workflow = Workflow(name)
    previous = segmentation and _add_segmentation(workflow, *segmentation, thread_count)
    for step in steps:
        writer = partial(step.run, source, overwrite)
        node = Node(WriteOptionalOutput(writer=writer, num_threads=thread_count), f"ds_{step.name}")
        if previous:
            workflow.connect(previous, "done", node, "ready")
        else:
            workflow.add_nodes([node])
        previous = node
    return workflow


def run_graph(
    workflow: Workflow, path: Path, options: ExecutionOptions, work_directory: Path
) -> Failure | None:
    """Run ``workflow`` with the plugin of ``options``. Return any failure, which names ``path``."""
    for logger in nipype.logging.loggers.values():
        logger.setLevel(_LOG_LEVELS[min(options.verbosity, len(_LOG_LEVELS) - 1)])
    directory = work_directory / workflow.name
    workflow.base_dir = str(work_directory)
    workflow.config["execution"] = options.build_nipype_config(directory)
    record_path = directory / "failure.json"
    record_path.unlink(missing_ok=True)
    for name in workflow.list_node_names():
        interface = workflow.get_node(name).interface
        if not isinstance(interface, nipype.IdentityInterface):
            interface._run_interface = _FailureRecorder(interface, path, record_path)
    try:
        workflow.run(options.plugin, options.plugin_args)
    except Exception:
        if not record_path.exists():
            raise
        return Failure(**read_json(record_path))
    return None


@dataclass(frozen=True, eq=False)
class _FailureRecorder:
    """Runs an interface, and stores its exception as a `Failure` in the work directory.

    Nipype keeps only the text of a node's exception. This object is pickled with the node, so it
    runs wherever a plugin runs the node.
    """

    interface: Any
    scan_path: Path
    record_path: Path

    def __call__(self, runtime: Any) -> Any:
        try:
            return type(self.interface)._run_interface(self.interface, runtime)
        except Exception as error:
            # If the disk is full, Nipype's own error says so
            with suppress(OSError):
                write_json(self.record_path, asdict(Failure.from_exception(error, self.scan_path)))
            raise


def _build_segmentation_graph(job: Job, thread_count: int) -> Workflow:
    settings, inputs = job.settings, split_runs(job.inputs)[0]
    workflow = init_brainseg_wf(
        method=settings.method,
        contrast=settings.contrast,
        settings={name: value for name, (value, _) in get_active_settings(settings).items()},
        model=settings.model or None,
        extra_inputs=inputs.keys() - {"t1w"},
        omp_nthreads=thread_count,
    )
    workflow.get_node("inputnode").inputs.trait_set(
        **{name: str(path) for name, path in inputs.items()}
    )
    return workflow


def _add_segmentation(
    workflow: Workflow, job: Job, destination: Destination, thread_count: int
) -> Node:
    """Add the stages of ``job`` and the node that stores its result, and return that node."""
    sink = Node(WriteDerivatives(writer=destination.write, num_threads=thread_count), "ds_maps")
    stages = _build_segmentation_graph(job, thread_count)
    if len(runs := list(map(str, split_runs(job.inputs)[1]))) > 1:
        interface = interfaces.AverageRuns(runs=runs, contrast=job.settings.contrast)
        average = Node(interface, "average_runs")
        for field in "t1w", "facts":
            workflow.connect(average, field, stages, f"inputnode.{field}")
    names = [*NATIVE_MAPS, "facts"]
    workflow.connect([(stages, sink, [(f"outputnode.{name}", name) for name in names])])
    return sink

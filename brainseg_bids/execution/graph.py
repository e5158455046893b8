"""A scan task as a Nipype graph, for ``-w``, ``-v``, cluster plugins and ``--write-graph``."""

# Disables Nipype's version check, so it must precede any import of Nipype
from brainseg_bids import interfaces

# isort: split
import logging
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import nipype
from nipype.pipeline.engine import Node, Workflow

from brainseg_bids.bids.maps import NATIVE_MAPS
from brainseg_bids.execution.failures import Failure
from brainseg_bids.execution.options import ExecutionOptions
from brainseg_bids.execution.outputs import write_pending_output
from brainseg_bids.files import read_json, write_atomically, write_json
from brainseg_bids.interfaces.sink import WriteDerivatives, WriteOptionalOutput
from brainseg_bids.methods import get_active_settings
from brainseg_bids.workflows.segmentation import init_brainseg_wf

if TYPE_CHECKING:
    from brainseg_bids.execution.tasks import PendingSteps, ScanTask

_LOG_LEVELS = (logging.CRITICAL, logging.INFO, logging.DEBUG)


def build_graph(task: ScanTask, *, segmentation: bool, thread_count: int) -> Workflow:
    """Build a chain of the task's ``segmentation``, if it is true, and its optional outputs."""
    workflow, context = Workflow(task.get_work_name()), task.context
    previous = None
    if segmentation:
        writer = partial(
            task.files.write, context=task.build_sidecar_context(), overwrite=context.overwrite
        )
        previous = Node(WriteDerivatives(writer=writer, num_threads=thread_count), "ds_maps")
        stages = _build_segmentation_graph(task, thread_count)
        available = stages.get_node("outputnode").inputs.copyable_trait_names()
        if len(task.scan.runs) > 1:
            runs, contrast = list(map(str, task.scan.runs)), task.scan.contrast
            average = Node(interfaces.AverageRuns(runs=runs, contrast=contrast), "average_runs")
            for field in "t1w", "facts":
                workflow.connect(average, field, stages, f"inputnode.{field}")
        names = [name for name in [*NATIVE_MAPS, "facts"] if name in available]
        workflow.connect([(stages, previous, [(f"outputnode.{name}", name) for name in names])])
    for output in context.scan_outputs:
        step = partial(write_pending_output, output, task.files, context.overwrite)
        node = Node(WriteOptionalOutput(writer=step, num_threads=thread_count), f"ds_{output.name}")
        if previous:
            workflow.connect(previous, "done", node, "ready")
        else:
            workflow.add_nodes([node])
        previous = node
    return workflow


def write_graph(task: ScanTask, path: Path) -> None:
    """Write the graph of all the task's steps to ``path``, in Graphviz's format."""
    with write_atomically(path) as temporary_path:
        workflow = build_graph(task, segmentation=True, thread_count=1)
        workflow.write_hierarchical_dotfile(str(temporary_path), colored=True, simple_form=True)


def run_graph(
    task: ScanTask,
    steps: PendingSteps,
    options: ExecutionOptions,
    work_directory: Path,
    thread_count: int,
) -> Failure | None:
    """Run ``steps`` with the plugin of ``options``, and return the failed node's record."""
    for logger in nipype.logging.loggers.values():
        logger.setLevel(_LOG_LEVELS[min(options.verbosity, len(_LOG_LEVELS) - 1)])
    workflow = build_graph(task, segmentation=steps.segmentation, thread_count=thread_count)
    directory = work_directory / workflow.name
    workflow.base_dir = str(work_directory)
    workflow.config["execution"] = options.build_nipype_config(directory)
    record_path = directory / "failure.json"
    record_path.unlink(missing_ok=True)
    for name in workflow.list_node_names():
        interface = workflow.get_node(name).interface
        if not isinstance(interface, nipype.IdentityInterface):
            interface._run_interface = _FailureRecorder(interface, task.path, record_path)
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


def _build_segmentation_graph(task: ScanTask, thread_count: int) -> Workflow:
    settings, inputs = task.settings, task.scan.stage_inputs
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

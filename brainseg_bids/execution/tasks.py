"""The units of work: one scan's outputs, and one participant's subject-level outputs."""

import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from brainseg_bids.api import Job
from brainseg_bids.bids.derivatives import ScanFiles
from brainseg_bids.bids.file_sets import recover_file_set
from brainseg_bids.bids.inputs import Scan
from brainseg_bids.bids.output import OutputDataset
from brainseg_bids.bids.provenance import (
    build_provenance,
    compute_identifier,
    describe_input_files,
)
from brainseg_bids.bids.reruns import check_no_foreign_files, check_result_current
from brainseg_bids.bids.sources import SourceDataset
from brainseg_bids.execution.failures import Failure
from brainseg_bids.execution.options import ExecutionOptions
from brainseg_bids.execution.outputs import (
    ScanOutput,
    SubjectOutput,
    count_voxels,
    write_pending_output,
)
from brainseg_bids.image.reading import Source
from brainseg_bids.pipeline.metadata import merge_metadata
from brainseg_bids.reports import write_scan_figures
from brainseg_bids.resources import release_free_memory
from brainseg_bids.settings import Settings

_BASE_MEMORY_MB = 900
_BYTES_PER_VOXEL = 45
_BYTES_PER_RUN_VOXEL = 8


class PendingSteps(NamedTuple):
    """The steps of a scan whose files are absent or out of date."""

    segmentation: bool
    outputs: tuple[ScanOutput, ...]


@dataclass(frozen=True)
class RunContext:
    """What all the tasks of a run share.

    Attributes
    ----------
    output, source
        The derivatives dataset, and the datasets that inputs come from.
    environment
        Keys for every result's sidecar, from ``get_runtime_environment``.
    scan_outputs, subject_outputs
        The optional outputs, in the order in which they run.
    overwrite
        Whether to replace stored results of any kind.
    """

    output: OutputDataset
    source: SourceDataset
    environment: Mapping[str, Any]
    scan_outputs: tuple[ScanOutput, ...] = ()
    subject_outputs: tuple[SubjectOutput, ...] = ()
    overwrite: bool = False


@dataclass(frozen=True, eq=False)
class ScanTask:
    """The native result and the optional outputs of one scan."""

    scan: Scan
    settings: Settings
    context: RunContext
    dependencies = ()

    @property
    def name(self) -> str:
        return self.scan.stem

    @property
    def subject(self) -> str:
        return self.scan.subject

    @property
    def path(self) -> Path:
        """The primary image, which error messages name."""
        return self.scan.inputs["t1w"]

    @property
    def files(self) -> ScanFiles:
        return self.context.output.get_scan_files(self.scan.stem, self.scan.contrast)

    def build_provenance(self) -> dict[str, Any]:
        """Build the provenance that a result of the scan's current inputs would have."""
        sidecar = None if self.context.overwrite else self.files.read_sidecar()
        return build_provenance(self.scan.inputs, self.settings, self.scan.stem, sidecar)

    def build_sidecar_context(self) -> dict[str, Any]:
        """Build the keys of the result's sidecar that do not come from the pipeline."""
        # The timestamps are read before the hashes, so that a change in between is detected
        return {
            **self.scan.metadata,
            **self.context.environment,
            "InputFiles": describe_input_files(self.scan.inputs),
            "Provenance": self.build_provenance(),
            "SourceDataset": self.context.source.build_identity(),
        }

    def get_pending_steps(self) -> PendingSteps:
        """Return the steps to run. Raise OutputError if running them would lose a result."""
        files, context = self.files, self.context
        if context.overwrite:
            return PendingSteps(True, context.scan_outputs)
        # Without a result to compare them with, the inputs need not be hashed yet
        if not (sidecar := files.read_sidecar()):
            check_no_foreign_files(files)
            return PendingSteps(True, context.scan_outputs)
        provenance = build_provenance(self.scan.inputs, self.settings, self.scan.stem, sidecar)
        if not check_result_current(files, sidecar, provenance, context.source):
            return PendingSteps(True, context.scan_outputs)
        return PendingSteps(
            False, tuple(output for output in context.scan_outputs if not output.is_current(files))
        )

    def describe_steps(self) -> list[str]:
        """Describe the pending steps, for ``--dry-run``."""
        segmentation, outputs = self.get_pending_steps()
        steps = [output.description for output in outputs]
        if segmentation:
            steps.insert(0, f"segment {', '.join(map(str, self.scan.inputs.values()))}")
        return steps

    def estimate_memory_mb(self) -> int:
        """Estimate an upper bound of the peak memory."""
        # The raw image may have been dropped since the result was made
        is_stored = not self.get_pending_steps().segmentation
        voxel_count = count_voxels(self.files.get_path("dseg") if is_stored else self.path)
        extra_mb = max((output.memory_mb for output in self.context.scan_outputs), default=0)
        voxel_bytes = _BYTES_PER_VOXEL + _BYTES_PER_RUN_VOXEL * (len(self.scan.runs) - 1)
        return _BASE_MEMORY_MB + (voxel_count * voxel_bytes >> 20) + extra_mb

    def get_work_name(self) -> str:
        """Return a directory name that differs by dataset, content and configuration."""
        identity = self.build_provenance(), self.scan.inputs, self.context.output.root
        return f"{re.sub(r'[^A-Za-z0-9]', '_', self.name)}_{compute_identifier(*identity)}"

    def run(
        self, options: ExecutionOptions, work_directory: Path, thread_count: int
    ) -> Failure | None:
        """Run the pending steps. A Nipype node's failure is returned, and any other is raised."""
        # Another job may have been given the same scan, so the steps are checked again
        with self._get_lock():
            recover_file_set(self.files.sidecar_path)
            if not any(steps := self.get_pending_steps()):
                return None
            if options.clean:
                shutil.rmtree(work_directory / self.get_work_name(), ignore_errors=True)
            if not options.needs_nipype:
                self._run_in_memory(steps, work_directory, thread_count)
                return None
            from brainseg_bids.execution.graph import run_graph

            failure = run_graph(self, steps, options, work_directory, thread_count)
            if steps.segmentation and not failure:
                write_scan_figures(self.files, thread_count)
            return failure

    def recover(self) -> None:
        """Clean up after the task's process was killed, unless another job has taken it over."""
        # A lock that is held raises Timeout, which is an OSError
        with suppress(OSError), self._get_lock().acquire(blocking=False):
            recover_file_set(self.files.sidecar_path)

    def _get_lock(self) -> FileLock:
        return FileLock(self.context.output.get_lock_path(self.name))

    def _run_in_memory(self, steps: PendingSteps, work_directory: Path, thread_count: int) -> None:
        files, overwrite = self.files, self.context.overwrite
        if steps.segmentation:
            self._write_segmentation(thread_count)
            release_free_memory()
        for output in self.context.scan_outputs:
            directory = work_directory / output.name
            write_pending_output(output, files, overwrite, directory, thread_count)

    def _write_segmentation(self, thread_count: int) -> None:
        context, overwrite = self.build_sidecar_context(), self.context.overwrite
        inputs: dict[str, Source] = dict(self.scan.stage_inputs)
        metadata: dict[str, Any] = {}
        if len(self.scan.runs) > 1:
            from brainseg_bids.postprocessing.run_average import average_run_files

            average, metadata = average_run_files(self.scan.runs, self.scan.contrast)
            # For error messages, and for the entities that the pipeline reads from the name
            average.set_filename(str(self.path))
            inputs["t1w"] = average
        result = Job(inputs, self.settings).run(thread_count)
        metadata = merge_metadata(metadata, result.facts)
        self.files.write(result.maps, metadata, thread_count, context=context, overwrite=overwrite)
        write_scan_figures(self.files, thread_count, result.maps)


@dataclass(frozen=True, eq=False)
class SubjectTask:
    """A participant's subject-level outputs. It starts when its ``dependencies`` have ended."""

    subject: str
    dependencies: tuple[ScanTask, ...]
    context: RunContext

    @property
    def name(self) -> str:
        return f"sub-{self.subject}"

    @property
    def path(self) -> Path:
        """The participant's raw directory, which error messages name."""
        return self.context.source.links["raw"] / self.name

    def find_sources(self) -> list[ScanFiles]:
        """Find the participant's undamaged results, except those whose last run failed."""
        output = self.context.output
        failures = output.read_failures(self.subject)
        return [
            files
            for files in output.find_completed_scans(self.subject)
            if files.stem not in failures
            if (sidecar := files.read_sidecar()) and not files.find_damage(sidecar)
        ]

    def get_pending_outputs(self) -> Sequence[SubjectOutput]:
        """Return the outputs that may have to be written."""
        outputs = self.context.subject_outputs
        if self.dependencies or self.context.overwrite:
            return outputs
        sources = self.find_sources()
        return [output for output in outputs if sources and not output.is_current(sources)]

    def describe_steps(self) -> list[str]:
        """Describe the pending steps, for ``--dry-run``."""
        return [output.description for output in self.get_pending_outputs()]

    def estimate_memory_mb(self) -> int:
        """Estimate an upper bound of the peak memory."""
        return _BASE_MEMORY_MB + max(output.memory_mb for output in self.context.subject_outputs)

    def run(self, options: ExecutionOptions, work_directory: Path, thread_count: int) -> None:
        """Write the pending outputs on this host."""
        context = self.context
        work_name = f"sub_{compute_identifier(self.subject, context.output.root)}"
        with FileLock(context.output.get_lock_path(f"{self.name}.subject")):
            sources = self.find_sources()
            for output in context.subject_outputs if sources else ():
                directory = work_directory / work_name / output.name
                write_pending_output(output, sources, context.overwrite, directory, thread_count)

    def recover(self) -> None:
        """Do nothing: the next write of each output recovers its own file set."""


type Task = ScanTask | SubjectTask

"""Deciding which tasks a run needs, before anything is written."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from brainseg_bids.bids.inputs import Scan
from brainseg_bids.derivatives.annex import read_absent_content
from brainseg_bids.derivatives.averages import list_replaced_stems
from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.derivatives.provenance import is_input_unchanged
from brainseg_bids.derivatives.reruns import EditedResultError, check_same_dataset
from brainseg_bids.errors import InputError, MissingInputError, OutputError
from brainseg_bids.execution.failures import Failure
from brainseg_bids.execution.tasks import PendingSteps, RunContext, ScanTask, SubjectTask, Task
from brainseg_bids.image.reading import open_image
from brainseg_bids.settings import Settings


class Outcome(NamedTuple):
    """How the work on a participant's ``scan`` ended. A subject task has no scan.

    ``has_result`` is true if the failure is an optional output's, and leaves the scan usable.
    """

    subject: str
    scan: Scan | None
    failure: Failure | None
    has_result: bool = False

    @property
    def name(self) -> str:
        return self.scan.stem if self.scan else f"sub-{self.subject}"


@dataclass(frozen=True)
class Plan:
    """The ``tasks`` to run, the scans that are ``done``, and those that have already ``failed``.

    ``stored_tasks`` are the scan tasks that need only optional outputs.
    """

    tasks: list[Task] = field(default_factory=list)
    done: list[Outcome] = field(default_factory=list)
    failed: list[Outcome] = field(default_factory=list)
    stored_tasks: set[ScanTask] = field(default_factory=set)


def plan_tasks(
    scans: Sequence[Scan], get_settings: Callable[[Scan], Settings], context: RunContext
) -> Plan:
    """Plan a run.

    Parameters
    ----------
    scans
        The selected scans.
    get_settings
        Returns a scan's settings. An InputError fails that scan alone.
    context
        The datasets and the optional outputs.

    Raises
    ------
    OutputError
        If the run would lose a stored result.
    """
    plan = Plan()
    tasks_by_subject: dict[str, list[ScanTask]] = defaultdict(list)
    for scan in scans:
        subject_tasks = tasks_by_subject[scan.subject]
        try:
            task, steps = _plan_scan(scan, get_settings, context)
            if any(steps):
                plan.tasks.append(task)
                if not steps.segmentation:
                    plan.stored_tasks.add(task)
                subject_tasks.append(task)
            else:
                plan.done.append(Outcome(scan.subject, scan, None))
        except (InputError, OSError) as error:
            if isinstance(error, OutputError) and not isinstance(error, EditedResultError):
                raise
            _check_failure_is_own(scan, context)
            failure = Failure.from_exception(error, scan.inputs["t1w"])
            plan.failed.append(Outcome(scan.subject, scan, failure))
    if context.subject_steps:
        changed_subjects = _find_subjects_with_changed_failures(plan, context.output)
        for subject, dependencies in tasks_by_subject.items():
            subject_task = SubjectTask(subject, tuple(dependencies), context)
            if (
                subject in changed_subjects
                or subject_task.get_pending_outputs()
                # Only a task that succeeds removes this record
                or context.output.read_subject_failure(subject)
            ):
                plan.tasks.append(subject_task)
    return plan


def _find_subjects_with_changed_failures(plan: Plan, output: OutputDataset) -> set[str]:
    """Find the participants for whom the run will write or remove a scan's failure record.

    Subject-level outputs exclude the scans that have a record, so their sources may change.
    """
    failures = output.read_failures()
    recovered = [outcome for outcome in plan.done if outcome.name in failures]
    return {outcome.subject for outcome in (*plan.failed, *recovered)}


def _plan_scan(
    scan: Scan, get_settings: Callable[[Scan], Settings], context: RunContext
) -> tuple[ScanTask, PendingSteps]:
    # A file that DataLad has dropped matters only if the scan has to be segmented
    is_dropped = isinstance(scan.error, MissingInputError) and read_absent_content(
        scan.inputs["t1w"]
    )
    if scan.error and not is_dropped:
        raise scan.error
    task = ScanTask(scan, get_settings(scan), context)
    for stem in list_replaced_stems(scan):
        files = context.output.get_scan_files(stem, scan.contrast)
        if not context.overwrite and (sidecar := files.read_sidecar()):
            check_same_dataset(files, sidecar, context.source)
    steps = task.get_pending_steps()
    if steps.segmentation:
        if scan.error:
            raise scan.error
        for path in scan.inputs.values():
            open_image(path)
        task.files.check_inputs_not_overwritten(scan.inputs.values())
    return task, steps


def _check_failure_is_own(scan: Scan, context: RunContext) -> None:
    """Raise OutputError if recording this failure would mark another dataset's result as failed."""
    files = context.output.get_scan_files(scan.stem, scan.contrast)
    sidecar = None if context.overwrite else files.read_sidecar()
    if sidecar and "SourceDataset" in sidecar:
        try:
            is_same_scan = is_input_unchanged("t1w", scan.inputs["t1w"], sidecar)
        except OSError:
            return
        if not is_same_scan:
            check_same_dataset(files, sidecar, context.source)

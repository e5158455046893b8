"""The participant level of the BIDS-App."""

import argparse
import logging
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain

from brainseg_bids.bids.inputs import Query, Scan, discover_scans
from brainseg_bids.bids.longitudinal import read_longitudinal_results
from brainseg_bids.bids.output import OutputDataset
from brainseg_bids.bids.participants import Participants
from brainseg_bids.bids.provenance import get_runtime_environment
from brainseg_bids.bids.runs import group_runs, list_superseded_stems, select_scans
from brainseg_bids.bids.sources import SourceDataset
from brainseg_bids.cli.common import (
    format_thickness,
    format_volumes,
    list_path_arguments,
    parse_absolute_path,
    print_status,
)
from brainseg_bids.cli.selection import build_query, build_setting_changes
from brainseg_bids.errors import UsageError
from brainseg_bids.execution.batch import run_tasks
from brainseg_bids.execution.failures import Failure
from brainseg_bids.execution.options import ExecutionOptions
from brainseg_bids.execution.outputs import ScanOutput, SpaceOutput, SubjectOutput
from brainseg_bids.execution.planning import Outcome, Plan, plan_tasks
from brainseg_bids.execution.tasks import RunContext, ScanTask, Task
from brainseg_bids.files import write_text
from brainseg_bids.methods import CONTRASTS, resolve_settings, stage_names
from brainseg_bids.pipeline import Stage
from brainseg_bids.postprocessing.atlas_output import AtlasOutput
from brainseg_bids.postprocessing.atlases import resolve_atlases
from brainseg_bids.postprocessing.longitudinal import LongitudinalOutput
from brainseg_bids.postprocessing.morphometry import MorphometryOutput, check_morphometry_supported
from brainseg_bids.privacy import redact_paths
from brainseg_bids.registration.templates import fetch_templates
from brainseg_bids.reports import write_participant_report
from brainseg_bids.resources import get_available_cpu_count, get_available_memory_mb
from brainseg_bids.settings import Settings

_LOGGER = logging.getLogger(__name__)
# Below this age, a larger head is growth and not scanner drift
_ADULT_AGE_YEARS = 20


def run(arguments: argparse.Namespace) -> int:
    """Segment the selected scans and write their reports. Return the exit code."""
    query = build_query(arguments)
    get_settings = _make_settings_resolver(arguments, query)
    options = _build_execution_options(arguments)
    _check_directories(arguments)
    discovery = discover_scans(query)
    output = OutputDataset(arguments.output_dir)
    scans = select_scans(discovery.scans, output, arguments.average_runs)
    atlas_files = [parse_absolute_path(text) for text in arguments.atlas if "." in text]
    context = RunContext(
        output,
        SourceDataset(query.links, output.root),
        get_runtime_environment([*list_path_arguments(arguments), *atlas_files]),
        *_select_outputs(arguments),
        overwrite=arguments.overwrite,
    )
    plan = plan_tasks(scans, get_settings, context)
    for skipped in discovery.skipped:
        print_status(f"warning: {skipped.stem} is skipped: {skipped.reason}")
    scan_tasks = [task for task in plan.tasks if isinstance(task, ScanTask)]
    _import_dependencies(scan_tasks, options)
    if not arguments.dry_run:
        contrasts = {task.scan.contrast for task in scan_tasks}
        output.write_description(query.links, contrasts)
        for runs in group_runs(discovery.scans):
            for stem in list_superseded_stems(runs, arguments.average_runs):
                output.set_failure(stem, None)
    if arguments.write_graph and scan_tasks:
        from brainseg_bids.execution.graph import write_graph

        write_graph(scan_tasks[0], output.graph_path)
        print(f"Graph: {output.graph_path}")
    if arguments.dry_run:
        _print_dry_run(plan)
        return _report_failures(plan.failed, len(scans))
    if plan.done:
        print_status(f"{len(plan.done)} of {len(scans)} scans are already done")
    tasks = [] if plan.failed and options.stop_on_failure else plan.tasks
    counts = Counter(item.subject for item in (*plan.failed, *plan.done, *plan.tasks))
    on_start = partial(_print_start, options, plan.stored_tasks)
    with closing(run_tasks(tasks, options, on_start)) as computed:
        outcomes = chain(plan.failed, plan.done, computed)
        return _report_failures(_collect_results(outcomes, counts, len(scans), context), len(scans))


def _select_outputs(
    arguments: argparse.Namespace,
) -> tuple[tuple[ScanOutput, ...], tuple[SubjectOutput, ...]]:
    """Return the scan-level and the subject-level optional outputs, each in running order."""
    templates = fetch_templates(arguments.output_spaces)
    atlases = resolve_atlases(arguments.atlas, templates)
    spaces = {item.label: item for item in (*templates, *(atlas.template for atlas in atlases))}
    scan_outputs: list[ScanOutput] = [MorphometryOutput()] if arguments.morphometry else []
    scan_outputs += [*map(SpaceOutput, spaces.values()), *map(AtlasOutput, atlases)]
    subject_outputs: list[SubjectOutput] = []
    if arguments.longitudinal:
        children = Participants.read(arguments.bids_dir).find_younger_subjects(_ADULT_AGE_YEARS)
        subject_outputs.append(LongitudinalOutput(OutputDataset(arguments.output_dir), children))
    return tuple(scan_outputs), tuple(subject_outputs)


def _make_settings_resolver(
    arguments: argparse.Namespace, query: Query
) -> Callable[[Scan], Settings]:
    """Validate the method's options, and return a function from a scan to its settings."""
    changes = build_setting_changes(arguments)
    resolve = cache(partial(resolve_settings, arguments.method, changes, arguments.model))
    settings = resolve(frozenset(CONTRASTS[suffix] for suffix in query.contrasts))
    if arguments.morphometry:
        check_morphometry_supported(settings)
    return lambda scan: resolve(frozenset(scan.stage_inputs), contrast=scan.contrast)


def _build_execution_options(arguments: argparse.Namespace) -> ExecutionOptions:
    options = ExecutionOptions(
        cpu_count=arguments.nprocs or get_available_cpu_count(),
        memory_mb=arguments.mem or get_available_memory_mb(),
        thread_count=arguments.omp_nthreads,
        work_directory=arguments.work_dir,
        max_jobs=1 if arguments.low_mem else None,
        clean=arguments.clean_workdir,
        stop_on_failure=arguments.stop_on_first_crash,
        verbosity=arguments.verbose,
    )
    return options.with_plugin(arguments.use_plugin) if arguments.use_plugin else options


def _check_directories(arguments: argparse.Namespace) -> None:
    """Refuse to write in the raw data. BIDS reserves ``derivatives/`` for outputs."""
    raw_root = arguments.bids_dir.resolve()
    for directory in filter(None, (arguments.output_dir, arguments.work_dir)):
        path = directory.resolve()
        if path.is_relative_to(raw_root) and not path.is_relative_to(raw_root / "derivatives"):
            raise UsageError(
                "this lies in the raw data; use a directory outside it, or under derivatives/",
                directory,
            )


def _import_dependencies(tasks: list[ScanTask], options: ExecutionOptions) -> None:
    """Import once what every forked worker needs. A missing extra raises here."""
    for settings, input_names in {
        (task.settings, frozenset(task.scan.stage_inputs)) for task in tasks
    }:
        for name in stage_names(settings, input_names):
            Stage.from_name(name)
    if tasks and options.needs_nipype:
        import brainseg_bids.execution.graph  # noqa: F401


def _print_start(
    options: ExecutionOptions,
    stored_tasks: set[ScanTask],
    task: Task,
    thread_count: int,
    memory_mb: int,
) -> None:
    step = "the subject level"
    if isinstance(task, ScanTask):
        step = "the optional outputs" if task in stored_tasks else task.settings.method
    unit = "threads" if thread_count > 1 else "thread"
    print_status(f"{task.name}: running {step} on {thread_count} {unit}")
    if memory_mb > options.memory_mb:
        print_status(
            f"warning: it may take {memory_mb} MB, over the {options.memory_mb} MB allowed"
        )


def _print_dry_run(plan: Plan) -> None:
    for outcome in plan.done:
        print(f"{outcome.name}: already done")
    for task in plan.tasks:
        if steps := task.describe_steps():
            print(f"{task.name}: would {' and '.join(steps)}")


def _collect_results(
    outcomes: Iterable[Outcome], pending_counts: Counter[str], scan_count: int, context: RunContext
) -> list[Outcome]:
    """Record each outcome, write a participant's report after their last, and return failures."""
    output, failed, index = context.output, [], 0
    for outcome in outcomes:
        subject, scan, failure = outcome
        index += scan is not None
        if failure:
            failed.append(outcome._replace(failure=_record_failure(outcome, failure, context)))
        else:
            output.set_failure(outcome.name, None, is_subject_level=scan is None)
            files = scan and output.get_scan_files(scan.stem, scan.contrast)
            if files and (sidecar := files.read_sidecar()):
                summary = format_volumes(files.stem, sidecar) + format_thickness(files)
                print(f"[{index}/{scan_count}] {summary}", flush=True)
        pending_counts[subject] -= 1
        if not pending_counts[subject]:
            if context.subject_outputs:
                _print_comparisons(output, subject)
            _write_report(output, subject)
    return failed


def _print_comparisons(output: OutputDataset, subject: str) -> None:
    for files, sidecar in read_longitudinal_results(output, subject).items():
        if sidecar:
            count, status = len(sidecar["Visits"]), " (check)" if sidecar["Warnings"] else ""
            print(f"sub-{subject}: compared {count} {files.contrast} scans{status}")
            for stem, reason in sidecar["Excluded"].items():
                print(f"  warning: {stem} is left out. {reason}")
            for text in sidecar["Warnings"]:
                print(f"  warning: {text}")


def _write_report(output: OutputDataset, subject: str) -> None:
    try:
        path = write_participant_report(output, subject)
    except Exception as error:
        cause = Failure.from_exception(error).cause
        _LOGGER.warning("sub-%s has no report (%s); try --reports-only", subject, cause)
    else:
        print(f"Report: {path}", flush=True)


def _record_failure(outcome: Outcome, failure: Failure, context: RunContext) -> Failure:
    """Store the failure without any path, and return it as the terminal should show it."""
    output = context.output
    redact = partial(redact_paths, directories=[*context.source.links.values(), output.root])
    # A full disk must not prevent the failures from being listed
    with suppress(OSError):
        output.set_failure(
            outcome.name,
            redact(failure.cause),
            failure.exit_code,
            is_subject_level=outcome.scan is None,
        )
        if failure.traceback:
            write_text(path := output.get_crash_path(outcome.name), redact(failure.traceback))
            return replace(failure, cause=f"{failure.cause} (please report this, with {path})")
    return failure


def _report_failures(outcomes: list[Outcome], scan_count: int) -> int:
    """Print the failures, and return the exit code."""
    failed_count = sum(outcome.scan is not None for outcome in outcomes)
    if failed_count and scan_count > 1:
        print_status(f"{failed_count} of {scan_count} scans failed:")
    failures = [outcome.failure for outcome in outcomes if outcome.failure]
    for failure in failures:
        print_status(f"error: {failure.cause}")
    exit_codes = {failure.exit_code for failure in failures} or {0}
    return exit_codes.pop() if len(exit_codes) == 1 else 1

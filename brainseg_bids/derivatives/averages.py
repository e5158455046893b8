"""Whether the runs of an acquisition are stored separately, or as their average."""

from collections.abc import Iterable, Sequence

from brainseg_bids.bids.names import get_source_stem
from brainseg_bids.bids.runs import group_runs, is_uniform_image, merge_runs
from brainseg_bids.bids.scans import Scan
from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.entities import remove_run_entity
from brainseg_bids.errors import OutputError


def has_average(runs: Sequence[Scan], output: OutputDataset) -> bool:
    """Return whether ``output`` has a result of ``runs`` that ``--average-runs`` named."""
    if is_uniform_image(runs[0]):
        return False
    files = output.get_scan_files(remove_run_entity(runs[0].stem), runs[0].contrast)
    if (len(runs) == 1 and files.stem == runs[0].stem) or not (sidecar := files.read_sidecar()):
        return False
    # An average whose other runs were deleted still names the run that is left
    return "RunDisplacements" in sidecar or "_run-" in sidecar.get("Sources", [""])[0]


def select_scans(scans: Iterable[Scan], output: OutputDataset, is_averaged: bool) -> list[Scan]:
    """Return the scans to segment: merged if ``is_averaged``, and otherwise ``scans``.

    Raises
    ------
    OutputError
        If ``output`` has results from the opposite choice, which would count each scan twice.
    """
    selected = []
    for runs in group_runs(scans):
        stored_as_average = has_average(runs, output)
        scan = merge_runs(runs) if stored_as_average or len(runs) > 1 else runs[0]
        separate_stems = [run.stem for run in runs if output.has_result(run.stem, run.contrast)]
        # A single result is that of an acquisition which has gained a run since
        if is_averaged and len(separate_stems) > 1:
            conflict = "without", separate_stems[-1]
        elif not is_averaged and stored_as_average:
            conflict = "with", scan.stem
        else:
            selected += [scan] if is_averaged else runs
            continue
        raise OutputError(
            f"made {conflict[0]} --average-runs; do the same now, or choose another output "
            "directory",
            output.get_scan_files(conflict[1], scan.contrast).sidecar_path,
        )
    return selected


def list_replaced_stems(scan: Scan) -> list[str]:
    """List the stems that the runs of an averaged ``scan`` would have on their own."""
    stems = (get_source_stem(path.name) for path in scan.runs)
    return [stem for stem in stems if stem != scan.stem]

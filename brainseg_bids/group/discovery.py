"""Match the scans of the raw dataset with their stored results."""

import re
from pathlib import Path
from typing import Any

from brainseg_bids.bids.inputs import Query, Scan, discover_scans
from brainseg_bids.bids.runs import group_runs, merge_runs
from brainseg_bids.derivatives.averages import has_average
from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.derivatives.sidecar import Sidecar
from brainseg_bids.derivatives.sources import list_raw_sources
from brainseg_bids.derivatives.status import ScanStatus, read_scan_statuses
from brainseg_bids.entities import parse_suffix, remove_run_entity
from brainseg_bids.methods import CONTRASTS


def read_study_statuses(output: OutputDataset, query: Query) -> tuple[list[ScanStatus], list[str]]:
    """Read the status in ``output`` of each raw scan that ``query`` selects.

    Returns
    -------
    scans : list of ScanStatus
        In natural order, with a "skipped" entry for each participant or session without a scan.
    orphaned_stems : list of str
        Those of ``scans`` that are not in the raw dataset. Empty if ``query`` selects a subset.
    """
    discovery = discover_scans(query)
    stored = {status.stem: status for status in read_scan_statuses(output)}
    statuses = {
        scan.stem: _get_current_status(output, query.root, scan, stored.get(scan.stem))
        for runs in group_runs(discovery.scans)
        for scan in _select_stored_scans(runs, output, stored)
    }
    orphaned_stems = []
    if not (query.participants or query.sessions or query.filters):
        orphaned_stems = [stem for stem in stored if stem not in statuses]
        statuses |= {stem: stored[stem] for stem in orphaned_stems}
    for session in discovery.skipped:
        files = output.get_scan_files(session.stem)
        statuses.setdefault(session.stem, ScanStatus(files, "skipped", [session.reason]))
    scans = [statuses[stem] for stem in sorted(statuses, key=_make_natural_sort_key)]
    return scans, orphaned_stems


def _select_stored_scans(
    runs: list[Scan], output: OutputDataset, stored: dict[str, ScanStatus]
) -> list[Scan]:
    """Return ``runs`` as one scan if the participant level has averaged them, or failed to."""
    stem = remove_run_entity(runs[0].stem)
    status = stored.get(stem) if stem != runs[0].stem else None
    has_failed = status and status.verdict == "failed" and len(runs) > 1
    return [merge_runs(runs)] if has_failed or has_average(runs, output) else runs


def _get_current_status(
    output: OutputDataset, raw_root: Path, scan: Scan, stored: ScanStatus | None
) -> ScanStatus:
    """Return the status of the raw ``scan``. A result of another image gives it no numbers."""
    status = stored
    if not status or (status.sidecar and status.files.contrast != scan.contrast):
        status = ScanStatus.from_files(output.get_scan_files(scan.stem, scan.contrast))
    if not status.sidecar:
        return status
    inputs = _list_raw_inputs(raw_root, scan, status.sidecar)
    change = status.files.find_changed_input(status.sidecar, inputs)
    if len(status.sidecar.get("RunDisplacements", ())) > len(scan.runs):
        change = "The result is out of date: one of its runs has been removed."
    if change:
        return ScanStatus(status.files, "missing", [f"{change} Run the participant level again."])
    return status


def _list_raw_inputs(raw_root: Path, scan: Scan, sidecar: Sidecar) -> dict[str, Path]:
    """Return the files of the raw dataset that the result used, by input name."""
    sources = list_raw_sources(sidecar, raw_root)
    # The group level is not given --contrasts, so discovery has not found those images
    candidates = {CONTRASTS.get(parse_suffix(path.name), ""): path for path in sources}
    candidates |= {name: path for name, path in scan.inputs.items() if path in sources}
    used_names = sidecar["Provenance"]["InputSHA256"]
    inputs = {name: path for name, path in candidates.items() if name in used_names}
    return inputs | {name: path for name, path in scan.inputs.items() if path in scan.runs}


def _make_natural_sort_key(stem: str) -> list[Any]:
    """Return a key that sorts ses-2 before ses-10."""
    parts = re.split(r"(\d+)", stem)
    return [(int(part), part) if index % 2 else part for index, part in enumerate(parts)]

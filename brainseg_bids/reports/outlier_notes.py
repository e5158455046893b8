"""The group level's outliers, as notes in the participant reports.

The notes are stored in ``logs/outliers``, so that a rebuilt report keeps them. The group level
replaces them within a report's HTML, because rendering a report again takes far longer.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from filelock import FileLock

from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.derivatives.status import ScanStatus
from brainseg_bids.files import read_json, write_json, write_text
from brainseg_bids.reports.page import render_template

# The element that templates/outliers.html renders
_NOTE_ELEMENT = re.compile(r'<ul class="outliers" data-outliers-of="(\w+)">.*?</ul>', re.DOTALL)


def make_report_lock(output: OutputDataset, subject: str) -> FileLock:
    """Return the lock that a process holds while it writes the report of ``subject``."""
    return FileLock(output.get_lock_path(f"sub-{subject}.html"))


def make_note_key(scan: ScanStatus) -> str:
    """Return a key for this result of ``scan``, so that no note applies to a later result."""
    return scan.result_hash + scan.stem.encode(errors="replace").hex()


def read_outlier_notes(output: OutputDataset, subject: str) -> dict[str, list[str]]:
    """Read the sentences about each outlying result of ``subject``, by ``make_note_key``."""
    path = output.get_outlier_path(subject)
    return read_json(path) if path.exists() else {}


def update_outlier_notes(
    output: OutputDataset, outliers: Iterable[tuple[ScanStatus, dict[str, str]]]
) -> None:
    """Replace all notes with those of ``outliers``: scans, each with its sentences by column."""
    notes: dict[str, dict[str, Any]] = defaultdict(dict)
    for scan, sentences in outliers:
        notes[scan.entities["sub"]][make_note_key(scan)] = list(sentences.values())
    pattern = output.get_outlier_path("*")
    stored_paths = pattern.parent.glob(pattern.name)
    for subject in {*notes, *(path.stem.removeprefix("sub-") for path in stored_paths)}:
        if notes[subject] != read_outlier_notes(output, subject):
            with make_report_lock(output, subject):
                _write_notes(output, subject, notes[subject])


def _write_notes(output: OutputDataset, subject: str, notes: dict[str, list[str]]) -> None:
    def render_note(match: re.Match[str]) -> str:
        return render_template("outliers.html", note_key=match[1], outlier_notes=notes)

    if (report_path := output.get_report_path(subject)).exists():
        write_text(report_path, _NOTE_ELEMENT.sub(render_note, report_path.read_text("utf-8")))
    path = output.get_outlier_path(subject)
    if notes:
        write_json(path, notes)
    else:
        path.unlink(missing_ok=True)

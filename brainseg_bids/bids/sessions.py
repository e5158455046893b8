"""The chronological order of a participant's sessions."""

import logging
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from itertools import combinations
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from brainseg_bids.bids.ages import DAYS_PER_YEAR, Age
from brainseg_bids.bids.names import get_source_stem
from brainseg_bids.entities import remove_run_entity
from brainseg_bids.errors import InputError
from brainseg_bids.tsv import read_tsv

logger = logging.getLogger(__name__)

# A number counts as time only with one of these affixes: ses-3T and ses-site2 are not times
_UNITS = "d|day|days|w|wk|week|weeks|m|mo|month|months|y|yr|year|years"
_NUMBERED_LABEL = re.compile(
    rf"(|v|visit|t|tp|time|timepoint|wave|s|ses|session|fu|followup|{_UNITS})([0-9]+)(|{_UNITS})",
    re.IGNORECASE,
)
# A larger number may be a date in an unknown format, or an identifier
_MAX_VISIT_NUMBER = 999
_MAX_DAY_NUMBER = 45_000
_YEARS = range(1900, 2100)
# BIDS asks for anonymized dates to be shifted to this year or before
_MAX_SHIFTED_YEAR = 1925
# Ages are often truncated to whole years
_AGE_TOLERANCE_YEARS = 1.1
_UNKNOWN_ORDER = (
    "The order of the sessions is not known; give each an acq_time or an age in sessions.tsv."
)
_SECONDS_PER_YEAR = timedelta(days=DAYS_PER_YEAR).total_seconds()
# The largest error of a time that lacks its offset from UTC
_MAX_UTC_OFFSET = timedelta(hours=14)

# The earliest and latest possible value of a time, an age or a visit number
Interval = tuple[float, float]


class Session(NamedTuple):
    """A session's ``acq_time`` as written, and the participant's age then, if they are known."""

    acquisition_time: str | None = None
    age: Age | None = None

    @property
    def time(self) -> datetime | None:
        """The time, if it is in ISO 8601. Other formats are ambiguous."""
        try:
            return datetime.fromisoformat(self.acquisition_time or "")
        except ValueError:
            return None


class SessionOrder(NamedTuple):
    """The ``labels`` from first to last, and a ``warning``, which says why if there are none."""

    labels: list[str]
    warning: str = ""


def sort_sessions(sessions: Mapping[str, Session]) -> SessionOrder:
    """Sort one participant's ``sessions``, given by label, by their times, ages and labels.

    Where these disagree, the majority decides, or else the label yields, and there is a warning.
    """
    times, numbers = _parse_times(sessions), _parse_labels(sessions)
    ages = {
        label: (age.min_years, math.inf if age.years is None else age.years)
        for label, (_, age) in sessions.items()
        if age and age.min_years is not None
    }
    predecessor_counts, warning = dict.fromkeys(sessions, 0), ""
    for pair in combinations(sessions, 2):
        is_anonymized = _are_times_anonymized(*(sessions[label] for label in pair))
        criteria = {"acq_time": {} if is_anonymized else times, "age": ages, "label": numbers}
        votes = {name: later for name, c in criteria.items() if (later := _find_later(c, *pair))}
        if not votes:
            unreadable = "".join(f" {text}" for text in list_unreadable_values(sessions))
            return SessionOrder([], f"{_UNKNOWN_ORDER}{unreadable}")
        if len(set(votes.values())) > 1:
            details = ", ".join(f"ses-{label} by {name}" for name, label in votes.items())
            warning = f"The order of the sessions is contradictory: the later one is {details}."
            if "label" not in votes:
                return SessionOrder([], warning)
        # Of equally common values, mode returns the first
        predecessor_counts[mode(votes.values())] += 1
    if len(set(predecessor_counts.values())) < len(sessions):
        return SessionOrder([], "The sessions' times, ages and labels contradict each other.")
    return SessionOrder(sorted(sessions, key=predecessor_counts.__getitem__), warning)


def list_unreadable_values(sessions: Mapping[str, Session]) -> list[str]:
    """Return a sentence for each ``acq_time`` or age of ``sessions`` that cannot be read."""
    sentences = []
    for label, session in sessions.items():
        if (text := session.acquisition_time) and not session.time:
            sentences.append(f"The acq_time of ses-{label}, {text}, is not in ISO 8601.")
        if session.age and session.age.min_years is None:
            sentences.append(f"The age of ses-{label}, {session.age}, cannot be read.")
    return sentences


def compute_interval_years(first: Session, second: Session) -> float | None:
    """Return the years from ``first`` to ``second``, or None if unknown or contradictory."""
    by_time, by_age = _subtract_times(first, second), _subtract_ages(first, second)
    if by_time is None or _are_times_anonymized(first, second):
        return by_age and round(by_age, 4)
    return None if by_age and abs(by_time - by_age) > _AGE_TOLERANCE_YEARS else round(by_time, 4)


def _subtract_times(first: Session, second: Session) -> float | None:
    if len(times := _parse_times({"first": first, "second": second})) < 2:
        return None
    return (sum(times["second"]) - sum(times["first"])) / 2 / _SECONDS_PER_YEAR


def _subtract_ages(first: Session, second: Session) -> float | None:
    start, end = (session.age.years if session.age else None for session in (first, second))
    # Equal ages of two sessions are more likely rounded, or the baseline's, than an interval of 0
    return None if start is None or end is None else (end - start) or None


def _are_times_anonymized(first: Session, second: Session) -> bool:
    """Return whether the times are placeholders, or were shifted by different amounts."""
    start, end = first.time, second.time
    if not (start and end):
        return False
    is_shifted = max(start.year, end.year) <= _MAX_SHIFTED_YEAR
    by_time, by_age = _subtract_times(first, second) or 0, _subtract_ages(first, second)
    if start.date() == end.date():
        return is_shifted or (start.month, start.day) == (1, 1) or by_age is not None
    if by_age is None or not is_shifted:
        return False
    return by_time * by_age < 0 or abs(by_time - by_age) > _AGE_TOLERANCE_YEARS


def read_scan_times(directory: Path) -> dict[str, str]:
    """Read ``acq_time`` from the ``scans.tsv`` files below a participant's ``directory``.

    Returns
    -------
    dict
        The time as written, by the scan's stem.
    """
    paths = [*directory.glob("sub-*_scans.tsv"), *directory.glob("ses-*/sub-*_scans.tsv")]
    times = {}
    for path in sorted(paths):
        try:
            rows = read_tsv(path, "filename", ["acq_time"])[1].values()
        except InputError as error:
            # These files are optional, and DataLad datasets often withhold their content
            logger.warning("%s; its acq_time is not used", error)
            continue
        for row in rows:
            if row.get("acq_time", "") not in ("", "n/a"):
                times[get_source_stem(row["filename"].rpartition("/")[2])] = row["acq_time"]
    # An average of runs has the time of its first
    return {remove_run_entity(stem): times[stem] for stem in sorted(times, reverse=True)} | times


def _find_later(intervals: Mapping[str, Interval], first: str, second: str) -> str | None:
    """Return the later of two labels, or None if an interval is unknown or the two overlap."""
    if first in intervals and second in intervals:
        if intervals[first][1] < intervals[second][0]:
            return second
        if intervals[second][1] < intervals[first][0]:
            return first
    return None


def _parse_times(sessions: Mapping[str, Session]) -> dict[str, Interval]:
    """Convert each time that can be read to POSIX seconds."""
    times = {label: time for label, session in sessions.items() if (time := session.time)}
    has_offsets = any(time.tzinfo for time in times.values())
    intervals = {}
    for label, time in times.items():
        start = end = time if time.tzinfo else time.replace(tzinfo=UTC)
        if len(sessions[label].acquisition_time or "") <= len("YYYY-MM-DD"):
            end += timedelta(days=1, microseconds=-1)
        if has_offsets and not time.tzinfo:
            start, end = start - _MAX_UTC_OFFSET, end + _MAX_UTC_OFFSET
        intervals[label] = start.timestamp(), end.timestamp()
    return intervals


def _parse_labels(labels: Iterable[str]) -> dict[str, Interval]:
    """Return each label's number, if all labels are numbered in the same way."""
    intervals, schemes = {}, set()
    for label in labels:
        if not (match := _NUMBERED_LABEL.fullmatch(label)):
            return {}
        prefix, digits, suffix = match.groups()
        if not (category := _classify_number(digits, prefix + suffix)):
            return {}
        schemes.add((prefix.lower(), category, suffix.lower()))
        intervals[label] = float(digits), float(digits)
    return intervals if len(schemes) == 1 else {}


def _classify_number(digits: str, affix: str) -> str | None:
    if len(digits) == len("YYYYMMDD"):
        with suppress(ValueError):
            return "date" if date.fromisoformat(digits).year in _YEARS else None
        return None
    if re.fullmatch("d|days?", affix, re.IGNORECASE):
        return "count" if int(digits) <= _MAX_DAY_NUMBER else None
    if len(digits) == len("YYYY") and int(digits) in _YEARS:
        return "year"
    return "count" if int(digits) <= _MAX_VISIT_NUMBER else None

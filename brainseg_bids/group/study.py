"""A study's scans, with their covariates, outliers and follow-ups."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from math import log
from pathlib import Path
from typing import NamedTuple

import numpy as np

from brainseg_bids.bids.inputs import Query
from brainseg_bids.bids.participants import Participants
from brainseg_bids.bids.sessions import (
    Session,
    compute_interval_years,
    read_scan_times,
    sort_sessions,
)
from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.derivatives.provenance import describe_configuration_change
from brainseg_bids.derivatives.status import QC_STATUSES, ScanStatus
from brainseg_bids.entities import get_run_index
from brainseg_bids.group import outliers
from brainseg_bids.group.discovery import read_study_statuses
from brainseg_bids.group.ratings import Ratings
from brainseg_bids.privacy import redact_paths

_MAX_LISTED_COUNT = 5
_HEAD_SIZE = "head size"


class FollowUp(NamedTuple):
    """A scan's ``baseline`` and the time since it. Without a baseline, ``warning`` says why."""

    baseline: ScanStatus | None = None
    interval_years: float | None = None
    warning: str = ""


@dataclass(frozen=True)
class Study:
    """What the group level reports on.

    Attributes
    ----------
    raw_root
        The raw BIDS dataset.
    scans
        Every selected scan, and every participant or session without one, in natural order.
    orphaned_stems
        The scans that have been run, but are not in the raw dataset.
    """

    output: OutputDataset
    raw_root: Path
    scans: list[ScanStatus]
    participants: Participants
    ratings: Ratings
    orphaned_stems: list[str]
    _unreadable_times: dict[str, None] = field(default_factory=dict)

    @classmethod
    def from_dataset(cls, output: OutputDataset, query: Query, ratings: Ratings) -> Study:
        """Read the status in ``output`` of each raw scan that ``query`` selects."""
        participants = Participants.read(query.root)
        scans, orphaned_stems = read_study_statuses(output, query)
        return cls(output, query.root, scans, participants, ratings, orphaned_stems)

    @property
    def verdict_counts(self) -> dict[str, int]:
        counts = Counter(scan.verdict for scan in self.scans)
        return {verdict: counts[verdict] for verdict in QC_STATUSES if counts[verdict]}

    @cached_property
    def pooling_groups(self) -> list[list[ScanStatus]]:
        """The scans that have a result, in groups of comparable ones, the largest first."""
        groups = defaultdict(list)
        for scan in self.scans:
            if scan.sidecar:
                groups[scan.pooling_group].append(scan)
        return sorted(groups.values(), key=len, reverse=True)

    def get_rating(self, scan: ScanStatus) -> str | None:
        """Return "accept" or "reject" if this result of ``scan`` has been rated."""
        return self.ratings.get((scan.stem, scan.result_hash))

    @cached_property
    def _column_names(self) -> dict[str, str]:
        """The participants' columns, by their names in lower case."""
        return {name.lower(): name for name in sorted(self.participants.columns)}

    def get_covariate(self, scan: ScanStatus, name: str) -> str | None:
        """Return the cell for ``scan`` in the participants' column ``name``, in any letter case."""
        return self.participants.get_row(scan.entities).get(self._column_names.get(name, name))

    def get_age(self, scan: ScanStatus) -> float | None:
        """Return the age at ``scan`` in years, if it is known."""
        return age.years if (age := self.participants.get_age(scan.entities)) else None

    @cached_property
    def outliers(self) -> dict[str, dict[str, outliers.Outlier]]:
        """By each scan's stem, the columns in which it is an outlier within its pooling group."""
        result: dict[str, dict[str, outliers.Outlier]] = {scan.stem: {} for scan in self.scans}
        for group in self.pooling_groups:
            covariates, rules = self._encode_covariates(group), outliers.OUTLIER_RULES
            without_head = {name: x for name, x in covariates.items() if name != _HEAD_SIZE}
            if len(group) >= outliers.MIN_ADJUSTED_SCAN_COUNT:
                rules = rules | outliers.STRUCTURE_OUTLIER_RULES
            for name, rule in rules.items():
                values = np.array([scan.values.get(name) for scan in group], float)
                used = covariates if rule.scales_with_head else without_head
                for index, outlier in outliers.find_outliers(values, used, rule).items():
                    result[group[index].stem][name] = outlier
        return result

    def _encode_covariates(self, scans: list[ScanStatus]) -> dict[str, np.ndarray]:
        head_sizes = (scan.values.get("intracranial_ml") for scan in scans)
        # BIDS spells a sex as "male", "m", "M", "MALE" or "Male"
        sexes = [(self.get_covariate(scan, "sex") or "")[:1].lower() for scan in scans]
        return {
            _HEAD_SIZE: outliers.encode_numbers([log(ml) if ml else None for ml in head_sizes]),
            "age": outliers.encode_numbers(list(map(self.get_age, scans)), quadratic=True),
            "site": outliers.encode_levels(list(map(self._get_site, scans))),
            "sex": outliers.encode_levels(sexes),
        }

    def _get_site(self, scan: ScanStatus) -> str | None:
        if "site" in self._column_names:
            return self.get_covariate(scan, "site")
        return " ".join(map(str, (scan.get_sidecar_value("Scanner") or {}).values()))

    def pair_with_baseline(self, scans: Iterable[ScanStatus]) -> dict[str, FollowUp]:
        """Pair one participant's comparable ``scans`` with the first run of the first session.

        The result has every scan but the baseline, by stem. A scan that was rejected, or deleted
        from the raw dataset, is neither a baseline nor compared with one.
        """
        result, usable = {}, []
        for scan in sorted(scans, key=lambda scan: get_run_index(scan.stem)):
            if self.get_rating(scan) == "reject":
                result[scan.stem] = FollowUp(warning='Left out. It is rated "reject".')
            elif scan.stem in self.orphaned_stems:
                result[scan.stem] = FollowUp(warning="Left out. It is not in the raw dataset.")
            else:
                usable.append(scan)
        if not usable:
            return result
        first_runs = {scan.entities.get("ses", ""): scan for scan in reversed(usable)}
        sessions = self._describe_sessions(dict(sorted(first_runs.items())))
        labels, warning = sort_sessions(sessions)
        if not labels:
            return result | {scan.stem: FollowUp(warning=warning) for scan in usable}
        for scan in usable:
            if scan is not (baseline := first_runs[labels[0]]):
                session = sessions[scan.entities.get("ses", "")]
                interval = compute_interval_years(sessions[labels[0]], session)
                result[scan.stem] = FollowUp(baseline, interval, warning)
        return result

    @cached_property
    def _series(self) -> list[list[ScanStatus]]:
        """The sets of complete scans that differ in session, and otherwise in run at most."""
        series = defaultdict(list)
        for scan in self.scans:
            if scan.sidecar and "ses" in scan.entities and not scan.sidecar["Incomplete"]:
                shared = [item for item in scan.entities.items() if item[0] not in ("ses", "run")]
                series[scan.pooling_group, *shared].append(scan)
        return [scans for scans in series.values() if len({s.entities["ses"] for s in scans}) > 1]

    @cached_property
    def follow_ups(self) -> dict[str, FollowUp]:
        """The pairs whose cross-sectional volumes the group page compares, by the later stem."""
        pairs = map(self.pair_with_baseline, self._series)
        return {stem: follow_up for series in pairs for stem, follow_up in series.items()}

    def _describe_sessions(self, scans: dict[str, ScanStatus]) -> dict[str, Session]:
        """Return the time and age of one participant's ``scans``, by their session labels."""
        subject = next(iter(scans.values())).entities["sub"]
        # Only a session's own row counts: a participant's age is that of an unknown session
        rows, ages = self.participants.rows, self.participants.ages
        times = {label: rows.get((subject, label), {}).get("acq_time") for label in scans}
        if not all(times.values()):
            scan_times = read_scan_times(self.raw_root / f"sub-{subject}")
            times = {label: times[label] or scan_times.get(scans[label].stem) for label in scans}
        sessions = {label: Session(times[label], ages.get((subject, label))) for label in scans}
        self._unreadable_times.update(
            (f"{session.acquisition_time} (sub-{subject})", None)
            for session in sessions.values()
            if session.acquisition_time and not session.time
        )
        return sessions

    @cached_property
    def warnings(self) -> list[str]:
        """Sentences about the study as a whole."""
        listed_subjects = {subject for subject, _ in self.participants.rows}
        results = {(scan.stem, scan.result_hash) for scan in self.scans}
        stems = {stem for stem, _ in results}
        ages = filter(None, (self.participants.get_age(scan.entities) for scan in self.scans))
        doubts = [
            f"{stem.partition('_')[0]} ({follow_up.warning})"
            for stem, follow_up in self.follow_ups.items()
            if follow_up.warning
        ]
        lists = {
            "Participants or sessions without a usable scan": [
                f"{scan.stem} ({scan.reasons[0]})"
                for scan in self.scans
                if scan.verdict == "skipped"
            ],
            "Scans that have been run, but are not in the raw dataset": self.orphaned_stems,
            "Participants without a row in participants.tsv": [
                f"sub-{scan.entities['sub']}"
                for scan in self.scans
                if listed_subjects and scan.entities["sub"] not in listed_subjects
            ],
            "Ages that are capped, or are not plain numbers in known units, and are not drawn": [
                str(age) for age in ages if age.years is None
            ],
            "Values of acq_time that are not in ISO 8601, such as 2021-03-31T09:00:00": list(
                self._unreadable_times
            ),
            "Changes between sessions that are missing or in doubt": doubts,
            "Ratings that are not used, because they are of another result of the scan": [
                key[0] for key in self.ratings if key not in results and key[0] in stems
            ],
            "Ratings of scans that are not in the table": [
                stem for stem, _ in self.ratings if stem not in stems
            ],
        }
        warnings = [f"{title}: {_format_list(items)}." for title, items in lists.items() if items]
        if len(self.pooling_groups) > 1:
            largest, *others = (group[0] for group in self.pooling_groups)
            differences = (f"some {_describe_difference(other, largest)}" for other in others)
            warnings.insert(
                0,
                f"The results form {len(self.pooling_groups)} groups that are not comparable: "
                f"{_format_list(differences)}. The column pooling_group tells them apart.",
            )
        return list(map(redact_paths, warnings))


def _describe_difference(scan: ScanStatus, reference: ScanStatus) -> str:
    if scan.contrast != reference.contrast:
        return f"from a {scan.contrast}, not a {reference.contrast}"
    if scan.configuration_hash != reference.configuration_hash:
        return f"with {describe_configuration_change(scan.configuration, reference.configuration)}"
    if scan.get_sidecar_value("Stripped"):
        return "from skull-stripped images, not whole heads"
    return "from whole heads, not skull-stripped images"


def _format_list(items: Iterable[str]) -> str:
    unique = list(dict.fromkeys(items))
    text = ", ".join(unique[:_MAX_LISTED_COUNT])
    if len(unique) > _MAX_LISTED_COUNT:
        return f"{text} and {len(unique) - _MAX_LISTED_COUNT} more"
    return text

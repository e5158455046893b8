"""The comparison of visits in the report, the methods text and ``group_change.tsv``."""

import argparse
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from brainseg_bids.bids.participants import Participants
from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.derivatives.sidecar import read_derived_sidecar
from brainseg_bids.derivatives.status import ScanStatus
from brainseg_bids.group.columns import (
    Column,
    Columns,
    GroupTable,
    build_metric_columns,
    define_column,
)
from brainseg_bids.group.ratings import read_ratings
from brainseg_bids.group.study import Study
from brainseg_bids.limits import get_verdict
from brainseg_bids.methods import describe_edits
from brainseg_bids.morphometry.regions import CORTICAL_REGIONS
from brainseg_bids.outputs.base import OptionalOutput
from brainseg_bids.outputs.longitudinal.change import CHANGE_STATUSES, Change, compute_changes
from brainseg_bids.outputs.longitudinal.files import (
    LongitudinalFiles,
)
from brainseg_bids.outputs.longitudinal.lesion_files import LESION_CHANGES, LesionChangeFiles
from brainseg_bids.outputs.longitudinal.panel import build_contrast_panels
from brainseg_bids.outputs.longitudinal.step import LongitudinalStep
from brainseg_bids.qc.definitions import QualityMetric, format_title
from brainseg_bids.structures import STRUCTURES

_LOGGER = logging.getLogger(__name__)


class LongitudinalOutput(OptionalOutput):
    table_name = "change"
    ignore_patterns = ("longitudinal",)

    def select_steps(self, arguments: argparse.Namespace) -> list[LongitudinalStep]:
        if not arguments.longitudinal:
            return []
        participants = Participants.read(arguments.bids_dir)
        selected = {label.removeprefix("sub-") for label in arguments.participant_label}
        for (subject, _), age in participants.ages.items():
            if age.min_years is None and subject in (selected or {subject}):
                _LOGGER.warning("the age of sub-%s, %s, cannot be read", subject, age)
        output, ratings = OutputDataset(arguments.output_dir), read_ratings(arguments.ratings)
        return [
            LongitudinalStep(output, arguments.bids_dir, participants, ratings, arguments.overwrite)
        ]

    def describe_methods(self, scan: ScanStatus) -> Iterator[str]:
        if not (root := scan.files.dataset_root):
            return
        files = LongitudinalFiles.from_root(root, scan.entities["sub"], scan.files.contrast)
        sidecar = read_derived_sidecar(files.sidecar_path)
        if not (
            sidecar
            and scan.stem in sidecar["Visits"]
            and sidecar["Provenance"]["Results"][scan.stem] == scan.result_hash
        ):
            return
        yield (
            "For change over time, each participant's scans were registered to their own mean, "
            "with none as the reference, and matched in intensity."
        )
        if (reference := sidecar["ScaleReference"]) != "none":
            tissue = "skull" if reference == "skull" else "white matter"
            yield f"A difference in overall size was measured on the {tissue}, and removed."
        yield (
            "Volume changes are integrals of each scan's Jacobian and boundary shift over the "
            "shared anatomy."
        )
        lesions = LesionChangeFiles(files).read_visits(sidecar)
        if scan.stem in {*lesions, *(visit["Baseline"] for visit in lesions.values())}:
            yield (
                "New, enlarged, shrunk and resolved lesions were found in the difference of each "
                "aligned FLAIR from the baseline's, after matching their bias, contrast and blur."
            )

    def build_group_table(self, study: Study) -> GroupTable:
        changes = compute_changes(study)
        scans = [scan for scan in study.scans if scan.stem in changes]
        return GroupTable(_build_change_columns(changes) if changes else {}, scans)

    def build_subject_panel(self, output: OutputDataset, subject: str) -> list[dict[str, Any]]:
        return build_contrast_panels(output, subject)


def _build_change_columns(changes: Mapping[str, Change]) -> Columns:

    def get_change(scan: ScanStatus) -> Change:
        return changes.get(scan.stem) or Change([])

    def get_change_verdict(scan: ScanStatus) -> str:
        change = get_change(scan)
        if not change.baseline:
            return "failed" if scan.verdict == "failed" else "missing"
        return get_verdict(change.reasons)

    def build_percent_column(name: str) -> Column:
        is_thickness = name.endswith("_thickness")
        source = "measured in each scan alone" if is_thickness else "from the joint analysis"
        title = f"{format_title(name)} change"
        metric = QualityMetric(title, f"The change from the baseline, {source}.", "%")
        return build_metric_columns({name: metric}, lambda scan: get_change(scan).percents)[name]

    measured = {name for change in changes.values() for name in change.percents}
    names = ["brain", "gm", "wm", "csf", *(structure.key for structure in STRUCTURES)]
    if any(name.endswith("_thickness") for name in measured):
        names += [f"{region.key}_thickness" for region in CORTICAL_REGIONS]
    lesion_columns: Columns = {}
    baselines = filter(None, (change.baseline for change in changes.values()))
    if any(scan.values.get("wmh_ml") is not None for scan in baselines):
        lesion_columns = build_metric_columns(LESION_CHANGES, lambda scan: get_change(scan).lesions)
        lesion_columns["lesion_change_note"] = define_column(
            "Why a scan that has a baseline has no lesion change.",
            lambda scan: get_change(scan).lesion_note,
        )
    return {
        "verdict": define_column(
            "The status of the change.", get_change_verdict, Levels=CHANGE_STATUSES
        ),
        "reasons": define_column(
            "Why the change does not pass.", lambda scan: " ".join(get_change(scan).reasons)
        ),
        "baseline": define_column(
            "The participant's first usable scan, which this one is compared with.",
            lambda scan: (baseline := get_change(scan).baseline) and baseline.stem,
        ),
        "baseline_edits": define_column(
            "What was corrected by hand in the baseline.",
            lambda scan: (
                (baseline := get_change(scan).baseline)
                and describe_edits(baseline.get_sidecar_value("Edits") or {})
            ),
        ),
        "interval_years": define_column(
            "The time since the baseline, from acq_time, or else from the sessions' ages.",
            lambda scan: get_change(scan).interval_years,
            Units="year",
        ),
        "scale_reference": define_column(
            "What a difference in overall size was measured on, to remove it as scanner drift.",
            lambda scan: get_change(scan).scale_reference,
            Levels={
                "skull": "The skull.",
                "wm": "The white matter, in a comparison from an earlier release.",
                "none": "None was removed: the head may be growing, or a scan has no skull.",
            },
        ),
        **{f"{name}_change_percent": build_percent_column(name) for name in names},
        **lesion_columns,
    }


OUTPUT = LongitudinalOutput()

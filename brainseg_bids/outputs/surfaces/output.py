"""The surfaces in the report, the methods text and ``group_surfaces.tsv``."""

import argparse
from collections.abc import Iterator
from typing import Any

from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.derivatives.status import ScanStatus
from brainseg_bids.figures.style import LINE_COLORS, read_figure_uri
from brainseg_bids.group.columns import GroupTable, build_metric_columns, define_column
from brainseg_bids.group.study import Study
from brainseg_bids.limits import LIMITS
from brainseg_bids.outputs.base import OptionalOutput
from brainseg_bids.outputs.steps import ScanStep
from brainseg_bids.outputs.surfaces.files import SurfaceFiles
from brainseg_bids.outputs.surfaces.step import select_cortex_steps
from brainseg_bids.qc.definitions import MetricValues, QualityMetric
from brainseg_bids.references import define_reference
from brainseg_bids.structures import SIDES

_METRICS = {
    "defect_count": QualityMetric(
        "Topological defects", "The sites at which the white matter was filled or cut."
    ),
    "intersecting_fraction": QualityMetric(
        "Self-intersections", "The fraction of the faces that cross another of their surface."
    ),
    "inverted_face_count": QualityMetric(
        "Inverted faces", "The faces of the registered sphere that face inward."
    ),
    "depth_correlation": QualityMetric(
        "Match with fsaverage", "The correlation of the sulcal depth with fsaverage's."
    ),
    "spike_area_mm2": QualityMetric(
        "Spikes, mm²", "The cortex's white surface that lies in narrow spikes or pockets."
    ),
    "unmeasured_fraction": QualityMetric(
        "Unmeasured cortex", "The fraction of the parcels' vertices that have no thickness."
    ),
}
_REFERENCES = {
    "fischl1999": define_reference(
        "Fischl, B.; Sereno, M. I.; Tootell, R. B. H.; Dale, A. M.", 1999,
        "High-resolution intersubject averaging and a coordinate system for the cortical surface",
        journal="Human Brain Mapping", volume="8", pages="272-284",
    ),
    "fischl2000": define_reference(
        "Fischl, B.; Dale, A. M.", 2000,
        "Measuring the thickness of the human cerebral cortex from magnetic resonance images",
        journal="Proceedings of the National Academy of Sciences", volume="97", pages="11050-11055",
    ),
}  # fmt: skip


class SurfaceOutput(OptionalOutput):
    table_name = "surfaces"
    ignore_patterns = ("*.gii", "*_surfaces.json")
    references = _REFERENCES

    def select_steps(self, arguments: argparse.Namespace) -> list[ScanStep]:
        return select_cortex_steps(False, arguments.surfaces)

    def describe_methods(self, scan: ScanStatus) -> Iterator[str]:
        if (SurfaceFiles(scan.files).file_set.read_sidecar() or {}).get("SurfaceQuality"):
            yield (
                "White and pial surfaces of spherical topology were fitted to the tissue "
                "fractions, and registered to fsaverage on the sphere ({fischl1999}). The "
                "thickness at a vertex was the mean of the shortest distances from each surface "
                "to the other ({fischl2000})."
            )

    def build_group_table(self, study: Study) -> GroupTable:
        sidecars = {
            scan.stem: sidecar
            for scan in study.scans
            if scan.sidecar and (sidecar := SurfaceFiles(scan.files).file_set.read_sidecar())
        }
        if not sidecars:
            return GroupTable({}, [])

        def get_values(scan: ScanStatus) -> MetricValues:
            quality = sidecars.get(scan.stem, {}).get("SurfaceQuality", {})
            return {f"{side}_{name}": row[name] for side, row in quality.items() for name in row}

        def get_note(scan: ScanStatus) -> str | None:
            if scan.stem in sidecars:
                return sidecars[scan.stem]["SurfacesUnavailable"]
            return "Not computed for this result; give --surfaces." if scan.sidecar else None

        metrics = {
            f"{side}_{name}": QualityMetric(f"{metric.title}, {side}", metric.description)
            for name, metric in _METRICS.items()
            for side in SIDES
        }
        note = {"surfaces_note": define_column("Why values are n/a.", get_note)}
        return GroupTable(build_metric_columns(metrics, get_values) | note, study.scans)

    def build_scan_panel(self, files: ScanFiles) -> dict[str, Any] | None:
        surfaces = SurfaceFiles(files)
        if not (sidecar := surfaces.file_set.read_sidecar()):
            return None
        quality = sidecar["SurfaceQuality"].values()
        return {
            "image": read_figure_uri(surfaces.figure),
            "colors": {"White surface": LINE_COLORS["WM"], "Pial surface": LINE_COLORS["GM"]},
            "reason": sidecar["SurfacesUnavailable"],
            "rows": [
                (
                    metric,
                    [LIMITS[name].format_value(row[name]) for row in quality],
                    LIMITS[name].format_range(),
                )
                for name, metric in _METRICS.items()
            ],
        }


OUTPUT = SurfaceOutput()

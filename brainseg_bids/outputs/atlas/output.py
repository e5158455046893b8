"""The atlases in the report, the methods text and ``group_atlases.tsv``."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.derivatives.status import ScanStatus
from brainseg_bids.files import compute_digest
from brainseg_bids.group.columns import Column, Columns, GroupTable
from brainseg_bids.group.study import Study
from brainseg_bids.outputs.atlas.files import ATLAS_COLUMNS, AtlasFiles
from brainseg_bids.outputs.atlas.inputs import resolve_atlases
from brainseg_bids.outputs.atlas.step import AtlasStep
from brainseg_bids.outputs.base import OptionalOutput
from brainseg_bids.outputs.cortex.output import THICKNESS_SENTENCE
from brainseg_bids.outputs.measurements import Measurements, build_output_columns
from brainseg_bids.outputs.spaces.step import SpaceStep
from brainseg_bids.outputs.steps import ScanStep
from brainseg_bids.registration.templates import fetch_templates


class AtlasOutput(OptionalOutput):
    table_name = "atlases"

    def select_steps(self, arguments: argparse.Namespace) -> list[ScanStep]:
        if not arguments.atlas:
            return []
        templates = fetch_templates(arguments.output_spaces)
        atlases = resolve_atlases(map(str, arguments.atlas), templates)
        return [*(SpaceStep(atlas.template) for atlas in atlases), *map(AtlasStep, atlases)]

    def describe_methods(self, scan: ScanStatus) -> Iterator[str]:
        for atlas, sidecar in _read_atlases(scan.files).items():
            yield (
                f"The atlas {atlas.label} was resampled from {sidecar['Template']} to each scan "
                "by nonlinear registration and nearest-neighbor interpolation."
            )
            if not sidecar["ThicknessUnavailable"]:
                yield THICKNESS_SENTENCE

    def build_group_table(self, study: Study) -> GroupTable:
        # By an atlas's label and the hash of its image and names
        definitions: dict[tuple[str, str], dict[str, dict[str, Any]]] = {}
        indices: dict[tuple[str, str], dict[str, int]] = {}
        measurements: dict[tuple[str, str], dict[str, Measurements]] = defaultdict(dict)
        for scan in study.scans:
            for atlas, sidecar in _read_atlases(scan.files).items() if scan.sidecar else ():
                configuration = sidecar["Provenance"]["Recipe"]
                identity = configuration["AtlasSHA256"], configuration["Names"], sidecar["Template"]
                if (key := (atlas.label, compute_digest(identity))) not in definitions:
                    definitions[key] = {
                        f"{index}_{column}": {"LongName": f"{name}: {column}"} | entry
                        for column, entry in ATLAS_COLUMNS.items()
                        for index, name in sidecar["LabelNames"].items()
                    }
                    indices[key] = {name: index for index, name in enumerate(definitions[key])}
                values = [x for column in ATLAS_COLUMNS for x in sidecar["LabelStatistics"][column]]
                row = Measurements.from_sidecar(scan, sidecar, indices[key], values)
                measurements[key][scan.stem] = row
        columns: Columns = {}
        counts = Counter(label for label, _ in definitions)
        for key, entries in sorted(definitions.items()):
            prefix = key[0] if counts[key[0]] == 1 else "_".join(key)
            empty = {name: Column(entry, lambda _: None) for name, entry in entries.items()}
            columns |= build_output_columns(prefix, empty, measurements[key].get, f"{prefix}_")
        return GroupTable(columns, study.scans)

    def build_scan_panel(self, files: ScanFiles) -> dict[str, str]:
        return {atlas.label: atlas.get_path(".tsv").name for atlas in _read_atlases(files)}


def _read_atlases(files: ScanFiles) -> dict[AtlasFiles, dict[str, Any]]:
    atlases = AtlasFiles.find_all(files)
    return {atlas: sidecar for atlas in atlases if (sidecar := atlas.file_set.read_sidecar())}


OUTPUT = AtlasOutput()

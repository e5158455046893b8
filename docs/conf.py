"""Sphinx's settings, and the references that are generated from the code."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from math import inf
from typing import Any

from brainseg_bids import __version__, interfaces
from brainseg_bids.derivatives.scan_files import _INTERNAL_KEYS
from brainseg_bids.derivatives.sidecar import Sidecar
from brainseg_bids.derivatives.tables import VOLUME_COLUMNS
from brainseg_bids.group import tables as group_table
from brainseg_bids.group.columns import Columns, build_metric_columns
from brainseg_bids.group.outliers import OUTLIER_RULES, STRUCTURE_OUTLIER_RULES
from brainseg_bids.group.study import Study
from brainseg_bids.image import headers, intensity_checks, reading, slice_checks
from brainseg_bids.interfaces.specs import MethodInputSpec
from brainseg_bids.limits import LIMITS, Limit, get_limits
from brainseg_bids.morphometry.cortex import _MAX_EFFECTIVE_VOXEL_SIZE_MM
from brainseg_bids.morphometry.regions import CORTICAL_REGIONS
from brainseg_bids.outputs.lesions.files import LESION_TOTALS
from brainseg_bids.outputs.spaces.output import REGISTRATION_METRICS
from brainseg_bids.pipeline import contrast_check, head_pose
from brainseg_bids.pipeline.metadata import METADATA_KEYS, Metadata
from brainseg_bids.pipeline.stages import (
    align_contrasts,
    check_plausibility,
    conform,
    measure_volumes,
)
from brainseg_bids.qc.definitions import QUALITY_METRICS
from brainseg_bids.settings import PRIMARY_CONTRASTS

project = "brainseg-bids"
author = project_copyright = "The brainseg-bids developers"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
html_theme = "furo"
os.environ["COLUMNS"] = "90"

# The build fails unless these are exactly the keys of the sidecar's schema
SIDECAR_DESCRIPTIONS = {
    "Volumes": "In mL: `GM`, `WM`, `CSF`, `Brain` (GM + WM), `WMH` (a part of WM), `Intracranial` "
    "and `Lesion` (a supplied mask). `null` where unknown",
    "RegionVolumes": "In mL, by region. Empty if the method gives no regions",
    "StructureVolumes": "In mL, by keys such as `left_hippocampus`. Empty without structures",
    "Contrast": "The primary image's contrast: T1w, T2w, FLAIR or PDw",
    "LesionContrast": "The contrast that `WMH` was measured in, or `null`",
    "ModelConstants": "The tissue network's [constants](model-card.md#corrections)",
    "Warnings": 'The reasons to distrust the volumes. Any entry gives the verdict "check"',
    "OutputWarnings": "Those of `Warnings` that optional outputs have added, by output",
    "Edits": "The number of voxels that each [edited map](editing.md) changed, by input name",
    "ErasedLesions": "A point of each lesion that an edit erased, in RAS mm",
    "Quality": "The [quality measures](quality.md), by name",
    "Scanner": "The scanner's maker, model and field strength, from the raw sidecar",
    "Protocol": "Further fields of the raw sidecar, used to flag a change between visits. The "
    "serial number is stored as a hash",
    "RunDisplacements": "With `--average-runs`, each run's motion from the first, in mm",
    "Notes": "What was assumed about the input, or repaired",
    "Incomplete": "Whether part of the brain lies outside the image",
    "SidesKnown": "False if left and right are in doubt. Sided volumes are then `null`",
    "Stripped": "Whether the input had no skull",
    "ContrastEnhanced": "Whether the name or the image shows a contrast agent",
    "EffectiveVoxelSize": "In mm: the longest voxel edge that the image's detail suggests",
    "VoxelSize": "In mm, in the input's axis order",
    "HeadRotation": "The head's right, anterior and superior directions in RAS, as columns",
    "CutBrainArea": "The area of tissue that the field of view or zero padding cuts, in mm²",
    "ContrastMovement": "Each further contrast's mean displacement by its alignment, in mm",
    "Fit": "The fitted classes, and the objective at each iteration",
    "PriorDisagreement": "The fraction of sampled voxels whose tissue differs from the prior's",
    "SelectedBands": "The wavelet bands that were clustered",
    "IntensityScale": "The scale by which the c-means methods normalize the intensities",
    "SoftwareName": "`brainseg-bids`",
    "SoftwareVersion": "The [package version](outputs.md#versions)",
    "FormatVersion": "The version of this schema",
    "Provenance": "`InputSHA256`; `Origin`, a hash that identifies the scan; and `Recipe`, with "
    "the algorithm version, method, contrast, settings, kinds of input and networks. It decides "
    "what a [rerun](usage.md#running-again) does",
    "Maps": "The names of the result's images",
    "Files": "The size and SHA-256 of the result's other files",
    "InputFiles": "Each input's size, timestamp and git-annex key, to detect a replaced file",
    "SourceDataset": "The identity of the raw dataset",
    "Sources": "The inputs, as BIDS URIs",
    "Command": "The command line, with `PATH` for each path",
    "Libraries": "The versions of the libraries",
}


def format_command_help(module: str) -> str:
    parser = import_module(f"brainseg_bids.cli.{module}").build_parser()
    choices = (action.choices for action in parser._actions if action.nargs == "A...")
    parsers = next(choices, {"": parser}).values()
    return "\n".join(f"## {p.prog}\n\n```text\n{p.format_help()}```\n" for p in parsers)


def format_interface_reference(name: str) -> str:
    interface = getattr(interfaces, name)
    shared = dict(MethodInputSpec().items())
    rows = [
        f"| {side} | `{key}`{' (required)' if trait.mandatory else ''} | {trait.desc} |"
        for side, spec in (("in", interface.input_spec), ("out", interface.output_spec))
        for key, trait in spec().items()
        if key not in shared
    ]
    summary = interface.__doc__.partition("\n\nExamples")[0]
    return "\n".join([f"## {name}\n\n{summary}\n\n| | Trait | |\n|---|---|---|", *rows])


def format_table(
    headings: Iterable[str], rows: Iterable[Iterable[str]], *, has_identifiers: bool = True
) -> str:
    """Format a Markdown table. With ``has_identifiers``, its first column is set as code."""
    headings = list(headings)
    body = ([f"`{name}`" if has_identifiers else name, *cells] for name, *cells in rows)
    lines = [headings, ["---"] * len(headings), *body]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_sidecar_reference() -> str:
    keys = {*Sidecar.__annotations__, *Metadata.__annotations__, *METADATA_KEYS.values()}
    keys -= set(_INTERNAL_KEYS)
    if differing := keys ^ SIDECAR_DESCRIPTIONS.keys():
        raise ValueError(f"SIDECAR_DESCRIPTIONS and the schema differ in {sorted(differing)}")
    rows = (
        (key, "yes" if key in Sidecar.__required_keys__ else "", description)
        for key, description in SIDECAR_DESCRIPTIONS.items()
    )
    return format_table(("Key", "Required", "Content"), rows)


def format_data_dictionary(entries: Mapping[str, Any]) -> str:
    """Format the entries of a BIDS data dictionary, by column name."""

    def describe_column(entry: Mapping[str, Any]) -> str:
        levels = (f"`{level}`: {text}" for level, text in entry.get("Levels", {}).items())
        return " ".join([entry["Description"], *levels])

    rows = ((name, e.get("Units", ""), describe_column(e)) for name, e in entries.items())
    return format_table(("Column", "Units", "Content"), rows)


def format_columns(columns: Columns) -> str:
    return format_data_dictionary({name: column.description for name, column in columns.items()})


def format_contrast_limits() -> str:
    limits = {
        name: [get_limits(contrast)[name].format_range() for contrast in PRIMARY_CONTRASTS]
        for name in LIMITS
    }
    rows = ((name, *cells) for name, cells in limits.items() if len(set(cells)) > 1)
    return format_table(("Name", *PRIMARY_CONTRASTS), rows)


def format_warning_limits() -> str:
    rows = (
        (name, limit.format_range(), limit.warning.format("…"))
        for name, limit in LIMITS.items()
        if name not in QUALITY_METRICS
    )
    return format_table(("Name", "Expected", "Warning"), rows)


def format_input_limits() -> str:
    refusals = {
        "Voxel count": f"at most {reading.MAX_VOXELS:,}",
        "Field of view": f"at most {reading.MAX_EXTENT_MM} mm",
        "Thickness of the slab": f"at least {conform.MIN_SLAB_THICKNESS_MM} mm",
        "Slice thickness": f"at most {conform.MAX_SLICE_THICKNESS_MM} mm",
        "Coverage of a further contrast": f"at least {align_contrasts._MIN_COVERAGE:.0%}",
        "Correlation of its gyri with the T1w's, unless their mutual information peaks": (
            f"at least {align_contrasts._MIN_DETAIL_CORRELATION}"
        ),
    }
    warnings = {
        "Voxel size": LIMITS["spacing_x"].format_range(),
        "`EffectiveVoxelSize`": LIMITS["effective_voxel_size"].format_range(),
        "Difference of the two voxel sizes": f"at most {headers.MAX_SCALE_DIFFERENCE:.0%}",
        "Offset of a head": f"at most {intensity_checks.MAX_HEAD_FLOOR:.0%}",
        "Offset of a stripped T1w": f"at most {intensity_checks.MAX_STRIPPED_T1W_FLOOR:.0%}",
        "Saturated voxels": f"at most {intensity_checks.MAX_SATURATED_FRACTION:.0%}",
        "Overflowed voxels": f"at most {intensity_checks.MAX_WRAPPED_FRACTION:.1%}",
        "Difference of adjacent slices, over that of nearby pairs": (
            f"at most {slice_checks.MAX_DIFFERENCE_RATIO}"
        ),
        "Tissue at the image's edge, or WM beside zeros": (
            f"at most {measure_volumes._MAX_CUT_AREA_MM2} mm²"
        ),
        "Tissue in one plane beside zeros": f"at most {check_plausibility.MAX_FLAT_AREA_MM2} mm²",
        "Rotation of the head": f"at most {head_pose.MAX_ROTATION_DEGREES}°",
    }
    thickness = {"`EffectiveVoxelSize`": f"at most {_MAX_EFFECTIVE_VOXEL_SIZE_MM} mm"}
    outcomes = {"refused": refusals, '"check"': warnings, "no cortical thickness": thickness}
    rows = ((*row, outcome) for outcome, limits in outcomes.items() for row in limits.items())
    return format_table(("Measure", "Expected", "Otherwise"), rows, has_identifiers=False)


def format_contrast_ratios() -> str:
    rows = (
        (contrast, *(Limit(low or -inf, high).format_range() for low, high in ranges))
        for contrast, ranges in contrast_check._RANGES.items()
    )
    return format_table(("Contrast", "GM over WM", "Ventricular CSF over WM"), rows)


def format_outlier_rules() -> str:
    (structure_rule,) = set(STRUCTURE_OUTLIER_RULES.values())
    rows = (
        (name, f"{ratio:.0%}" if ratio else "", f"{difference:g}" if difference else "")
        for name, (ratio, difference, _) in (
            OUTLIER_RULES | {"<structure>_ml": structure_rule}
        ).items()
    )
    return format_table(("Column", "Smallest relative difference", "Smallest difference"), rows)


def build_reference_formatters() -> dict[str, Callable[[], str]]:
    """Return the function that formats each ``<!-- reference: NAME -->``."""
    # These columns read the study only for their cells, so it needs no data
    study = object.__new__(Study)
    shared = group_table._build_status_columns(study) | group_table._build_provenance_columns()
    volumes = group_table.VOLUME_TABLE_COLUMNS
    registration = {
        f"<template>_{suffix}": metric for suffix, (_, metric) in REGISTRATION_METRICS.items()
    }
    return {
        "sidecar": format_sidecar_reference,
        "scan_columns": lambda: format_data_dictionary(VOLUME_COLUMNS),
        "shared_columns": lambda: format_columns(shared),
        "volumes": lambda: format_columns(
            {name: column for name, column in volumes.items() if name not in QUALITY_METRICS}
        ),
        "structures": lambda: format_columns(group_table.STRUCTURE_TABLE_COLUMNS),
        "parcels": lambda: format_table(
            ("Region", "Labels of `desc-parcels_dseg`"),
            ((region.key, ", ".join(map(str, region.labels))) for region in CORTICAL_REGIONS),
        ),
        "lesions": lambda: format_columns(build_metric_columns(LESION_TOTALS)),
        "registration": lambda: format_columns(build_metric_columns(registration)),
        "quality": lambda: format_table(
            ("Name", "Units", "Definition", "Expected of a T1w"),
            (
                (name, m.units, m.description, LIMITS.get(name, Limit()).format_range())
                for name, m in QUALITY_METRICS.items()
            ),
        ),
        "contrast_limits": format_contrast_limits,
        "warning_limits": format_warning_limits,
        "input_limits": format_input_limits,
        "contrast_ratios": format_contrast_ratios,
        "outlier_rules": format_outlier_rules,
    }


def expand_placeholders(app: Any, page: str, source: list[str]) -> None:
    source[0] = re.sub(
        r"<!-- reference: (\w+) -->",
        lambda match: build_reference_formatters()[match[1]](),
        source[0],
    )
    source[0] = re.sub(
        r"<!-- help: (\w+) -->", lambda match: format_command_help(match[1]), source[0]
    )
    if "<!-- interfaces -->" in source[0]:
        names = [name for name in interfaces.__all__ if name not in ("FAST", "get_stage_interface")]
        reference = "\n\n".join(map(format_interface_reference, names))
        source[0] = source[0].replace("<!-- interfaces -->", reference)


def setup(app: Any) -> None:
    app.connect("source-read", expand_placeholders)

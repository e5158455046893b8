"""The tables of the tissue cases. See docs/accuracy.md and docs/experiments.md."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from cases import Result, Scores, format_markdown_table, parse_group, summarize_scores
from peers import CLASSIFIERS
from trials import Trial, Variant, apply_thresholds, run_peer

from brainseg_bids.methods import DEFAULT_METHOD, METHODS

# By row, then by case. None where the method refused the scan
ScoreTable = dict[str, dict[str, Scores | None]]


class TissueTable(NamedTuple):
    """``rows`` label the cases whose names match ``pattern``. Equal names mean equal rows."""

    rows: dict[str, Callable[[Trial], Result | None]]
    pattern: str
    format_scores: Callable[[ScoreTable], str]


def summarize_rows(table: ScoreTable) -> dict[str, dict[str, Scores]]:
    """Return the summary by row and group. A refusal is an error: omitting it biases a mean."""
    if refused := [(row, name) for row in table for name in table[row] if not table[row][name]]:
        raise SystemExit(f"cannot average the scores, since these were refused: {refused}")
    return {row: summarize_scores(cases) for row, cases in table.items()}


def format_measures(table: ScoreTable) -> str:
    """Format a line for each group and measure, and a column for each row of ``table``."""
    means = summarize_rows(table)
    measures = {(g, m): 0 for groups in means.values() for g in groups for m in groups[g]}
    rows = [[g, m, *(groups.get(g, {}).get(m) for groups in means.values())] for g, m in measures]
    return format_markdown_table(["Cases", "Measure", *means], rows)


def format_ablation(table: ScoreTable) -> str:
    columns = [
        *(("manual", measure) for measure in ("dice", "deep_gray_recall")),
        *(("phantom", measure) for measure in ("dice", "fraction_rmse", "volume_error_%_GM")),
    ]
    rows = [
        [row, *(groups.get(group, {}).get(measure) for group, measure in columns)]
        for row, groups in summarize_rows(table).items()
    ]
    return format_markdown_table(["Variant", *map(" ".join, columns)], rows)


def format_by_condition(measure: str, table: ScoreTable) -> str:
    """Format the mean ``measure`` for each level of noise and bias, and for the real scans."""

    def get_condition(case_name: str) -> str:
        return f"{parse_group(case_name)} {case_name.partition('_acq-')[2].upper()}".strip()

    def average_scores(cases: dict[str, Scores | None], condition: str) -> float | str | None:
        scores = [cases[name] for name in cases if get_condition(name) == condition]
        if None in scores:
            return "refused"
        return float(np.mean([case[measure] for case in scores])) if scores else None

    conditions = sorted({get_condition(name) for cases in table.values() for name in cases})
    rows = [[row, *(average_scores(cases, c) for c in conditions)] for row, cases in table.items()]
    return format_markdown_table([measure, *conditions], rows)


_ZHU_RULE = {"beta": 50, "varsigma": 0.9, "field": "joint", "fractions": "memberships"}
_OTHER_METHODS = {name: Variant(name) for name in METHODS if name != DEFAULT_METHOD}
_MAIN_ROWS = {
    "default": Variant(),
    "Zhu's rule": Variant(changes=_ZHU_RULE),
    **{name: _OTHER_METHODS[name] for name in ("unet", "rough-fuzzy")},
}
_ABLATIONS = {
    "prior=flat": Variant(changes={"prior": "flat"}),
    "density=normal": Variant(changes={"density": "normal"}),
    "bias_degree=0": Variant(changes={"bias_degree": 0}),
    "with a T2w": Variant(has_t2w=True),
}
_CONFIDENCE_ROWS = {
    "Zhu's rule": _MAIN_ROWS["Zhu's rule"],
    **{
        f"{name}={value}": Variant(changes=_ZHU_RULE | {name: value})
        for name, values in (("varsigma", (0.5, 0.7, 0.95)), ("gamma", (5, 20)))
        for value in values
    },
}

_MAJI_MASK = {"mask_form": "slices", "mask_grid_mm": 1, "outline": "threshold", "opening_mm": 13}
_MAJI_BANDS = {"wavelet_form": "slices", "bands": "last"}
# Each is a change to rough-fuzzy at the paper's 2 levels
_MAJI_CHANGES = {
    "levels=2": {},
    "M1, gray values": {"features": "grey"},
    "M4, no selection": {"selection": "none"},
    "M5, mutual information": {"selection": "mutual-information"},
    "M6, hard c-means": {"clustering": "hcm"},
    "M7, fuzzy c-means": {"clustering": "fcm"},
    "M8, rough-fuzzy c-means": {"clustering": "rfcm"},
    "levels=3": {"levels": 3},
    **{f"Maji's bands, levels={count}": _MAJI_BANDS | {"levels": count} for count in (1, 2)},
    "eta=updated": {"eta": "updated"},
    "csf_ceiling=0": {"csf_ceiling": 0},
}
_MAJI_MASKS = {
    "levels=2": {},
    "M2, no mask": {"mask": "none", "clusters": 4},
    "M3, the network's mask": {"mask": "network"},
    "Maji's mask": _MAJI_MASK,
}
_MAJI_ROWS, _MAJI_MASK_ROWS = (
    {name: Variant("rough-fuzzy", {"levels": 2} | changes) for name, changes in rows.items()}
    for rows in (_MAJI_CHANGES, _MAJI_MASKS)
)

_PEERS = {name: partial(run_peer, name, list(CLASSIFIERS)) for name in CLASSIFIERS}
_SAMPLE = "manual1125|n7f0|n3f80"
_format_jaccard = partial(format_by_condition, "jaccard")
TISSUE_TABLES = {
    "tissues": TissueTable(
        {"default": _MAIN_ROWS["default"], **_PEERS, "thresholds": apply_thresholds},
        "",
        format_measures,
    ),
    "ablation": TissueTable(_MAIN_ROWS | _ABLATIONS, _SAMPLE, format_ablation),
    "methods": TissueTable(_MAIN_ROWS | _OTHER_METHODS, _SAMPLE, _format_jaccard),
    "variants": TissueTable(
        {"rough-fuzzy": _MAIN_ROWS["rough-fuzzy"], **_MAJI_ROWS},
        "manual1125|n7f0",
        _format_jaccard,
    ),
    "masks": TissueTable(_MAJI_MASK_ROWS, "head04", _format_jaccard),
    "confidence": TissueTable(_CONFIDENCE_ROWS, "n3f80", partial(format_by_condition, "mcr_%")),
}

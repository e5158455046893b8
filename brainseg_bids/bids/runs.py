"""``--average-runs``: the runs of one acquisition as one scan."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from brainseg_bids.bids.output import OutputDataset
from brainseg_bids.bids.scans import Scan
from brainseg_bids.entities import parse_entities, parse_suffix, remove_run_entity
from brainseg_bids.errors import InputError, OutputError
from brainseg_bids.methods import RUN_INPUT_PREFIX

_MASK_INPUTS = ("brain_mask", "lesion_mask")


def group_runs(scans: Iterable[Scan]) -> list[list[Scan]]:
    """Group the scans whose names differ in ``run`` alone, each group in the order of its runs.

    The uniform images of an MP2RAGE stay apart: they are ratios, each with its own inversion.
    """
    groups: dict[tuple[str, str], list[Scan]] = defaultdict(list)
    for scan in scans:
        is_uniform = parse_suffix(scan.inputs["t1w"].name) == "UNIT1"
        stem = scan.stem if is_uniform else remove_run_entity(scan.stem)
        groups[stem, scan.contrast].append(scan)
    return [sorted(group, key=lambda scan: get_run_index(scan.stem)) for group in groups.values()]


def get_run_index(stem: str) -> int:
    """Return the value of the ``run`` entity of ``stem``, or 0."""
    return int(re.sub(r"[^0-9]", "", parse_entities(stem).get("run", "")) or 0)


def merge_runs(runs: Sequence[Scan]) -> Scan:
    """Return one scan without a ``run`` entity, whose inputs are the first's and the other runs.

    A single run is returned as it is.
    """
    first, *others = runs
    if not others:
        return first
    paths = {f"{RUN_INPUT_PREFIX}{i}": run.inputs["t1w"] for i, run in enumerate(others, start=2)}
    sources = [uri for run in others for uri in run.metadata.get("Sources", [])[:1]]
    error = next((run.error for run in runs if run.error), None)
    for run in others:
        for name in run.inputs.keys() & set(_MASK_INPUTS) - first.inputs.keys():
            error = error or InputError(
                f"the average is on the grid of {first.stem}, so this mask cannot be used; "
                "supply one for that run, or leave out --average-runs",
                run.inputs[name],
            )
    return replace(
        first,
        stem=remove_run_entity(first.stem),
        inputs=first.inputs | paths,
        metadata=first.metadata | {"Sources": [*first.metadata.get("Sources", []), *sources]},
        error=error,
    )


def list_superseded_stems(runs: Sequence[Scan], is_averaged: bool) -> list[str]:
    """List the stems that ``runs`` would have with the opposite choice of ``is_averaged``."""
    separate, merged = [run.stem for run in runs], [merge_runs(runs).stem]
    chosen, other = (merged, separate) if is_averaged else (separate, merged)
    return [stem for stem in other if stem not in chosen]


def select_scans(scans: Iterable[Scan], output: OutputDataset, is_averaged: bool) -> list[Scan]:
    """Return the scans to segment: merged if ``is_averaged``, and otherwise ``scans``.

    Raises
    ------
    OutputError
        If ``output`` has results from the opposite choice, which would count each scan twice.
    """
    groups = group_runs(scans := list(scans))
    for runs in groups:
        for stem in list_superseded_stems(runs, is_averaged):
            if (path := output.get_scan_files(stem, runs[0].contrast).sidecar_path).exists():
                raise OutputError(
                    f"made {'without' if is_averaged else 'with'} --average-runs; do the same "
                    "now, or choose another output directory",
                    path,
                )
    return list(map(merge_runs, groups)) if is_averaged else scans

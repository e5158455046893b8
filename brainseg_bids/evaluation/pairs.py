"""Pairing of results with their references."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from brainseg_bids.bids.labelled import find_labels
from brainseg_bids.bids.names import get_source_stem
from brainseg_bids.errors import InputError, MissingInputError, NoMatchError, UsageError
from brainseg_bids.evaluation.scores import Scores, compute_all_scores, compute_confusion_matrix
from brainseg_bids.image.grids import resample_volume
from brainseg_bids.labels import Tissue
from brainseg_bids.synthesis.label_schemes import read_tissues

# If permuting the labels multiplies the matching voxels by more than this, the scheme is wrong
_MAX_PERMUTATION_GAIN = 2


class Labels(NamedTuple):
    """A label image or a directory of them, and the name of its label scheme."""

    path: Path
    label_scheme: str


def match_scans(sources: Sequence[Labels]) -> tuple[dict[str, list[Labels]], list[str]]:
    """Return each scan's image in every source, and a note for each source that lacks scans."""
    for source in sources:
        if not source.path.exists():
            raise MissingInputError.from_path(source.path)
    if not any(source.path.is_dir() for source in sources):
        return {get_source_stem(sources[0].path.name).removesuffix("_dseg"): list(sources)}, []
    if not all(source.path.is_dir() for source in sources):
        raise UsageError("give either label images or directories, not one of each")
    paths_by_source = [find_labels(*source) for source in sources]
    stems = sorted(set().union(*paths_by_source))
    scans = {
        stem: [
            Labels(paths[stem], s.label_scheme)
            for paths, s in zip(paths_by_source, sources, strict=True)
        ]
        for stem in stems
        if all(stem in paths for paths in paths_by_source)
    }
    if not scans:
        examples = " and ".join(next(iter(paths)) for paths in paths_by_source)
        raise NoMatchError(f"the directories have no scan in common; they start with {examples}")
    notes = [
        f"{len(missing)} of {len(stems)} scans are not scored, as {source.path} lacks them: "
        + ", ".join(missing)
        for source, paths in zip(sources, paths_by_source, strict=True)
        if (missing := [stem for stem in stems if stem not in paths])
    ]
    return scans, notes


def score_pair(result: Labels, reference: Labels, tissues: Sequence[Tissue]) -> dict[str, Scores]:
    """Return the scores of ``result``; raise ``InputError`` if the grids or schemes differ."""
    (labels, grid), (truth, truth_grid) = read_tissues(*result), read_tissues(*reference)
    if not grid.matches(truth_grid):
        raise InputError(
            f"its grid ({grid}) is not that of {reference.path} ({truth_grid}); resample one of "
            "them with nearest neighbours",
            result.path,
        )
    labels = resample_volume(labels, grid, truth_grid, order=0)
    counts = compute_confusion_matrix(labels, truth)[1:, 1:]
    best_match_count = counts[linear_sum_assignment(counts, maximize=True)].sum()
    if best_match_count > _MAX_PERMUTATION_GAIN * np.trace(counts):
        raise InputError(
            f"it and {reference.path} number the tissues differently; name their orders with "
            "--labels and --reference-labels",
            result.path,
        )
    return compute_all_scores(labels, truth, truth_grid.affine, tissues)

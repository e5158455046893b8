"""A directory of cases with known answers, and the scores of a result. See docs/accuracy.md."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import nibabel as nb
import numpy as np
from scipy import ndimage

from brainseg_bids.evaluation.scores import (
    OVERALL,
    Scores,
    compute_confusion_matrix,
    compute_label_scores,
    compute_overlap_scores,
)
from brainseg_bids.labels import LESION, Tissue

_DIENCEPHALON_LABELS = [61, 62]
_BRAIN_TISSUES = [Tissue.GM, Tissue.WM]


@dataclass(frozen=True)
class Result:
    """A method's labels, and its other maps by name."""

    labels: np.ndarray
    maps: dict[str, np.ndarray] = field(default_factory=dict)

    def get_fraction(self, tissue: Tissue) -> np.ndarray:
        name = tissue.name.lower()
        return self.maps[name] if name in self.maps else np.float32(self.labels == tissue)


@dataclass(frozen=True)
class Case:
    directory: Path
    t1w: Path

    @property
    def name(self) -> str:
        return self.t1w.name.removesuffix("_T1w.nii.gz")

    @property
    def stripped(self) -> bool:
        return parse_group(self.name) != "head"

    @cached_property
    def truth(self) -> dict[str, np.ndarray]:
        """The reference images, by the suffix of their files."""
        return {
            path.name.removesuffix(".nii.gz").rpartition("_")[2]: load_voxels(path)
            for path in (self.directory / "truth").glob(f"{self.name}_*.nii.gz")
        }

    def compute_scores(self, result: Result) -> Scores:
        voxel_ml = np.prod(nb.load(self.t1w).header.get_zooms()) / 1000
        if "fractions" in self.truth:
            scores = self._score_against_phantom(result, voxel_ml)
        else:
            scores = self._score_against_tracing(result)
        for tissue in Tissue:
            scores[f"ml_{tissue.name}"] = result.get_fraction(tissue).sum(dtype=float) * voxel_ml
        return {name: float(value) for name, value in scores.items()}

    def _score_overlap(
        self, result: Result, tissues: Sequence[Tissue], is_excluded: np.ndarray | bool = False
    ) -> Scores:
        # The confusion matrix leaves out the voxels labeled as lesion
        expected = np.where(is_excluded, np.uint8(LESION), self.truth["dseg"])
        rows = compute_overlap_scores(compute_confusion_matrix(result.labels, expected), tissues)
        scores = {name: rows[OVERALL][name] for name in ("dice", "jaccard")}
        scores |= {f"dice_{tissue.name}": rows[tissue.name]["dice"] for tissue in tissues}
        return scores | {"mcr_%": 100 * rows[OVERALL]["mcr"]}

    def _score_against_tracing(self, result: Result) -> Scores:
        """Score GM and WM only, since the tracings' CSF is mostly ventricular."""
        labels, truth = result.labels, self.truth
        is_diencephalon = np.isin(truth["structures"], _DIENCEPHALON_LABELS)
        outside = self._score_overlap(result, _BRAIN_TISSUES, is_diencephalon)
        return self._score_overlap(result, _BRAIN_TISSUES) | {
            "ventricle_recall": np.mean(labels[truth["dseg"] == Tissue.CSF] == Tissue.CSF),
            "deep_gray_recall": np.mean(labels[truth["deep"] > 0] == Tissue.GM),
            "dice_without_diencephalon": outside["dice"],
            "diencephalon_gm_fraction": np.mean(labels[is_diencephalon] == Tissue.GM),
        }

    def _score_against_phantom(self, result: Result, voxel_ml: float) -> Scores:
        truth = self.truth
        is_scored = truth["unscored"] == 0
        inside_brain = (truth["fractions"].sum(axis=-1) == 1) & (truth["nuclei"] == 0)
        scores, squares = self._score_overlap(result, list(Tissue), ~is_scored), []
        for tissue in Tissue:
            actual, expected = result.get_fraction(tissue), truth["fractions"][..., tissue - 1]
            squares.append(np.square(actual - expected).mean(where=inside_brain, dtype=float))
            if tissue is not Tissue.CSF:
                volumes = (part.sum(where=is_scored, dtype=float) for part in (actual, expected))
                scores[f"volume_error_%_{tissue.name}"] = compute_percent_error(*volumes)
        scores["fraction_rmse"] = np.sqrt(np.mean(squares))
        brain = (truth["dseg"] == Tissue.GM) | (truth["dseg"] == Tissue.WM)
        if "biasfield" in result.maps:
            ratio = result.maps["biasfield"][brain] / truth["bias"][brain]
            scores["bias_error_%"] = 100 * ratio.std() / ratio.mean()
        if not self.stripped:
            mask, cranium = result.labels > 0, truth["mask"] > 0
            stray = result.labels[self._is_far_from_cranium]
            scores["mask_dice"] = compute_dice(mask, cranium)
            scores["brain_cut_%"] = 100 * np.mean(~mask[brain])
            scores["mask_volume_error_%"] = compute_percent_error(mask.sum(), cranium.sum())
            scores["stray_tissue_ml"] = np.isin(stray, _BRAIN_TISSUES).sum() * voxel_ml
        return scores

    @cached_property
    def _is_far_from_cranium(self) -> np.ndarray:
        return ndimage.distance_transform_edt(self.truth["mask"] == 0) > 2


def find_cases(directory: Path) -> Iterator[Case]:
    """Yield the cases one by one, so that each releases its reference images."""
    for path in sorted((directory / "bids").rglob("sub-*_T1w.nii.gz")):
        yield Case(directory, path)


def load_voxels(path: Path) -> np.ndarray:
    return np.asanyarray(nb.load(path).dataobj)


def parse_group(name: str) -> str:
    return re.match(r"sub-(\D+)", name)[1]


def compare_labels(
    actual: np.ndarray,
    expected: np.ndarray,
    labels: Sequence[int],
    expected_labels: Sequence[int] | None = None,
    weights: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Return each score of ``brainseg evaluate``, with a value for each of the nonzero ``labels``.

    ``expected_labels`` are their values in ``expected``, and ``weights`` the elements' sizes.
    """
    is_labeled = (actual > 0) | (expected > 0)
    actual, expected = actual[is_labeled], expected[is_labeled]
    weights = None if weights is None else weights[is_labeled]
    rows = []
    for label, other in zip(
        labels, labels if expected_labels is None else expected_labels, strict=True
    ):
        counts = np.bincount(2 * (expected == other) + (actual == label), weights, 4)
        rows.append(compute_label_scores(counts.reshape(2, 2), 1))
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def compute_dice(actual: np.ndarray, expected: np.ndarray) -> float:
    """Return the Dice coefficient of two boolean masks."""
    return compare_labels(actual, expected, [True])["dice"].item()


def compute_percent_error(value: float, expected: float) -> float:
    return 100 * abs(value / expected - 1)


def compute_percent_difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the absolute difference over the mean."""
    return 200 * np.abs(first - second) / (first + second)


def summarize_scores(cases: dict[str, Scores]) -> dict[str, Scores]:
    """Return each group's mean scores, minimum Dice and scan-rescan volume difference."""
    columns = defaultdict(lambda: defaultdict(list))
    for name, scores in cases.items():
        group = columns[parse_group(name)]
        for measure, value in scores.items():
            if not measure.startswith("ml_"):
                group[measure].append(value)
        if name.endswith("ses-1") and (rescan := cases.get(name[:-1] + "2")):
            group["rescan_%"] += [
                compute_percent_difference(scores[ml], rescan[ml]) for ml in ("ml_GM", "ml_WM")
            ]
    return {
        name: {measure: float(np.mean(values)) for measure, values in group.items()}
        | {"worst_dice": min(group["dice"])}
        for name, group in columns.items()
    }


def format_markdown_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    def format_cell(value: object) -> str:
        return f"{value:.3f}" if isinstance(value, float) else "" if value is None else str(value)

    header = list(header)
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(format_cell, line))} |" for line in lines)

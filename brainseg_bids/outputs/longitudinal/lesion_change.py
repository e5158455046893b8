"""Compare the lesions of each later visit with its baseline's, and store the result."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from nibabel.affines import apply_affine

from brainseg_bids.derivatives.file_sets import Content
from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.derivatives.sidecar import get_lesion_contrast
from brainseg_bids.image.grids import Grid, Image, make_image_like
from brainseg_bids.lesions import LESION_VERSION
from brainseg_bids.lesions.classes import CHANGE_CLASSES
from brainseg_bids.limits import check_limits
from brainseg_bids.outputs.longitudinal.lesion_files import LesionChangeFiles
from brainseg_bids.outputs.longitudinal.transforms import read_itk_affine
from brainseg_bids.tsv import format_tsv

if TYPE_CHECKING:
    from brainseg_bids.lesions.change import LesionComparison
    from brainseg_bids.lesions.matching import AlignedFlair

_LEGEND = ", ".join(f"{index} {name}" for index, name in enumerate(CHANGE_CLASSES, 1))


@dataclass(frozen=True)
class LesionSeries:
    """The comparisons of one participant and contrast.

    Attributes
    ----------
    files
        Where they are stored.
    sources, comparison
        The results and the configuration of the longitudinal result that aligns the visits.
    baselines
        The baseline of each later visit, by stem.
    """

    files: LesionChangeFiles
    sources: Mapping[str, ScanFiles]
    comparison: Mapping[str, Any]
    baselines: Mapping[str, str]

    def is_current(self) -> bool:
        """Return whether the stored files are up to date, or are absent and not needed."""
        if not (pairs := self._find_pairs()):
            return not self.files.sidecar_path.exists()
        return self.files.get_file_set(self.sources).is_current(self._build_configuration(pairs))

    def write(self, thread_count: int) -> None:
        """Compare each pair of visits that both have lesions from a FLAIR."""
        file_set = self.files.get_file_set(self.sources)
        if not (pairs := self._find_pairs()):
            file_set.remove()
            return
        from brainseg_bids.lesions.change import compare_lesions
        from brainseg_bids.outputs.longitudinal.lesion_figure import render_changes

        template = Image.from_filename(self.files.series.template_path)
        grid = Grid.from_image(template)
        baselines = {stem: self._align_visit(stem, grid) for stem in set(pairs.values())}
        contents: dict[Path, Content] = {}
        visits = {}
        for stem, baseline in pairs.items():
            result = compare_lesions(baselines[baseline], self._align_visit(stem, grid), grid)
            contents |= self._format_files(stem, result, template)
            if result.changes:
                contents[self.files.get_visit_path(stem, ".jpg")] = render_changes(result, grid)
            limited = {"lesion_threshold": result.threshold, "lesion_coverage": result.coverage}
            visits[stem] = {
                "Baseline": baseline,
                "Totals": _compute_totals(result),
                "Threshold": round(result.threshold, 3),
                "Warnings": check_limits(limited),
            }
        metadata = {
            "Description": f"The tissue that changed since the baseline, in lesions: {_LEGEND}.",
            "Visits": visits,
        }
        file_set.write(contents, self._build_configuration(pairs), metadata, thread_count)

    def _find_pairs(self) -> dict[str, str]:
        usable = {
            stem
            for stem, files in self.sources.items()
            if get_lesion_contrast(files.read_result(())[1]) == "FLAIR"
        }
        return {stem: first for stem, first in self.baselines.items() if {stem, first} <= usable}

    def _build_configuration(self, pairs: dict[str, str]) -> dict[str, Any]:
        return {"Lesions": LESION_VERSION, "Comparison": dict(self.comparison), "Baselines": pairs}

    def _align_visit(self, stem: str, grid: Grid) -> AlignedFlair:
        from brainseg_bids.lesions.matching import FRACTION_MAPS, AlignedFlair

        files = self.sources[stem]
        flair_name = "preproc" if files.contrast == "FLAIR" else "aligned_flair"
        maps, sidecar = files.read_result((flair_name, *FRACTION_MAPS))
        transform = read_itk_affine(self.files.series.get_visit_path(stem, "transform"))
        to_template = np.linalg.inv(transform)
        erased = [apply_affine(to_template, point) for point in sidecar.get("ErasedLesions", ())]
        visit = AlignedFlair.from_maps(maps[flair_name], maps, transform, grid)
        return visit._replace(erased=erased)

    def _format_files(
        self, stem: str, result: LesionComparison, template: Image
    ) -> dict[Path, Content]:
        indices = {name: index for index, name in enumerate(CHANGE_CLASSES, 1)}
        rows = (
            (indices[category], category, *(f"{mm:z.1f}" for mm in center), volume_ml)
            for category, volume_ml, center in result.changes
        )
        table = format_tsv([("label", "change", *"xyz", "volume_ml"), *rows], ".3f")
        return {
            self.files.get_visit_path(stem, ".nii.gz"): make_image_like(result.labels, template),
            self.files.get_visit_path(stem, ".tsv"): table,
        }


def _compute_totals(result: LesionComparison) -> dict[str, float]:
    # Adding 0 turns -0.0 into 0.0
    totals = {"wmh_change_ml": round(result.volume_change_ml, 3) + 0}
    for name in CHANGE_CLASSES:
        volumes = [change.volume_ml for change in result.changes if change.category == name]
        totals[f"{name}_lesion_count"] = len(volumes)
        totals[f"{name}_lesion_ml"] = round(sum(volumes, 0.0), 3)
    return totals

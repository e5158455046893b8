"""The joint analysis of a participant's stored results."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brainseg_bids.bids.participants import Participants
from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.derivatives.file_sets import Content
from brainseg_bids.derivatives.provenance import SIGNATURE
from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.derivatives.sidecar import compute_result_hash
from brainseg_bids.derivatives.sources import list_raw_sources
from brainseg_bids.derivatives.status import read_scan_statuses
from brainseg_bids.entities import parse_entities
from brainseg_bids.files import format_json
from brainseg_bids.group.ratings import Ratings
from brainseg_bids.group.study import Study
from brainseg_bids.image.grids import Image
from brainseg_bids.lesions.classes import CHANGE_CLASSES
from brainseg_bids.limits import format_verdict, get_verdict
from brainseg_bids.outputs.longitudinal import visits
from brainseg_bids.outputs.longitudinal.baselines import (
    Pairing,
    build_pairings,
    read_pairings,
    store_pairings,
)
from brainseg_bids.outputs.longitudinal.change import compute_changes
from brainseg_bids.outputs.longitudinal.files import (
    LongitudinalFiles,
    get_visit_volumes,
    list_session_labels,
    read_longitudinal_results,
)
from brainseg_bids.outputs.longitudinal.lesion_change import LesionSeries
from brainseg_bids.outputs.longitudinal.lesion_files import LesionChangeFiles
from brainseg_bids.outputs.longitudinal.transforms import format_itk_affine
from brainseg_bids.outputs.steps import Step
from brainseg_bids.settings import PRIMARY_CONTRASTS
from brainseg_bids.tsv import format_tsv

if TYPE_CHECKING:
    from brainseg_bids.longitudinal import SubjectResult, Visit

# Stored results of another version are computed again
LONGITUDINAL_VERSION = 2
# The arrays on the common grid: those of the joint fit, and each visit's
_SHARED_MEMORY_MB = 800
_VISIT_MEMORY_MB = 90
# Of each visit's image, which is cropped to the head, and of the one visit that is being read
_BYTES_PER_VOXEL, _READING_BYTES_PER_VOXEL = 4, 16
_SINGLE_VISIT_REASON = "No other usable scan of its contrast is left to compare it with."


@dataclass(frozen=True)
class _StoredMaps(Mapping[str, Image]):
    """A result's maps, each read on access so that no visit's stay in memory."""

    files: ScanFiles
    names: Collection[str]

    def __getitem__(self, name: str) -> Image:
        return self.files.read_result([name])[0][name]

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True)
class Series:
    """The scans of one participant and contrast.

    Attributes
    ----------
    files
        Where the result is stored.
    sources
        The undamaged results, by name.
    excluded
        The reason for each scan that is left out before any image is read, by name.
    correct_scale
        Whether differences in head size are removed as scanner drift. None if the age is unknown:
        a small difference is then removed, and a larger one is kept with a warning.
    """

    files: LongitudinalFiles
    sources: Mapping[str, ScanFiles]
    excluded: Mapping[str, str]
    correct_scale: bool | None

    @property
    def configuration(self) -> dict[str, Any]:
        return {
            "Longitudinal": LONGITUDINAL_VERSION,
            "CorrectScale": self.correct_scale,
            "Excluded": dict(self.excluded),
        }

    def is_current(self) -> bool:
        """Return whether the result is stored and up to date."""
        return self.files.get_file_set(self.sources).is_current(self.configuration)

    def write(self, thread_count: int) -> dict[str, Any]:
        """Compare the visits, store the result, and return its sidecar's own keys."""
        from brainseg_bids.longitudinal import SubjectResult, Visit

        sidecars = {name: files.read_result(())[1] for name, files in self.sources.items()}
        excluded = dict(self.excluded)
        names = [name for name in self.sources if name not in excluded]
        inputs = {}
        if len(names) > 1:
            for name in names:
                sidecar = sidecars[name]
                maps = _StoredMaps(self.sources[name], sidecar["Maps"])
                inputs[name] = Visit(maps, sidecar["Volumes"], sidecar["StructureVolumes"])
            result = self._measure_visits(inputs, thread_count)
        else:
            result = SubjectResult(None, {}, dict.fromkeys(names, _SINGLE_VISIT_REASON), "none", [])
        included = {name: sidecars[name] for name in result.visits}
        changes = visits.find_acquisition_changes(included) if included else []
        metadata = {
            "Visits": {
                name: {
                    "Volumes": visit.volumes,
                    "StructureVolumes": visit.structure_volumes,
                    "ScalePercent": round(visit.scale_percent, 3),
                    "Correlation": round(visit.correlation, 3),
                }
                for name, visit in result.visits.items()
            },
            "Excluded": dict(sorted((excluded | result.excluded).items())),
            "ScaleReference": result.scale_reference,
            "Warnings": changes + result.warnings + _list_visit_warnings(included),
        }
        contents = self._build_contents(result, inputs, included, metadata)
        self.files.get_file_set(self.sources).write(
            contents, self.configuration, metadata, thread_count
        )
        return metadata

    def _measure_visits(self, inputs: Mapping[str, Visit], thread_count: int) -> SubjectResult:
        from brainseg_bids.longitudinal import measure_visits

        result = measure_visits(
            inputs, correct_scale=self.correct_scale is not False, threads=thread_count
        )
        warnings = visits.check_head_size(visit.scale_percent for visit in result.visits.values())
        if warnings and self.correct_scale is None:
            del result
            result = measure_visits(inputs, correct_scale=False, threads=thread_count)
            result.warnings.extend(warnings)
        return result

    def _build_contents(
        self,
        result: SubjectResult,
        inputs: Mapping[str, Visit],
        sidecars: Mapping[str, Mapping[str, Any]],
        metadata: Mapping[str, Any],
    ) -> dict[Path, Content]:
        from brainseg_bids.outputs.longitudinal.figure import render_visits

        if result.template is None:
            return {}
        files = self.files
        contents: dict[Path, Content] = {
            files.template_path: result.template,
            files.table_path: _format_volume_table(metadata),
        }
        reference = files.template_path.name
        if root := next(iter(self.sources.values())).dataset_root:
            reference = f"bids::{files.template_path.relative_to(root).as_posix()}"
        description = "The visit on the grid of its participant's template, matched in intensity."
        sidecar = {"Description": description, "SpatialReference": reference} | SIGNATURE
        sides_known = all(item["SidesKnown"] for item in sidecars.values())
        for name, figure in render_visits(result, inputs, sides_known).items():
            visit = result.visits[name]
            contents[files.get_visit_path(name, "aligned")] = visit.aligned
            contents[files.get_visit_path(name, "sidecar")] = format_json(sidecar)
            contents[files.get_visit_path(name, "transform")] = format_itk_affine(visit.transform)
            contents[files.get_visit_path(name, "figure")] = figure
        return contents


@dataclass(frozen=True)
class LongitudinalStep(Step[Sequence[ScanFiles]]):
    """Compares a participant's results of each contrast, except the deleted and the rejected."""

    output: OutputDataset
    raw_root: Path
    participants: Participants
    ratings: Ratings
    overwrite: bool = False

    is_subject_level = True
    name = "longitudinal"
    description = "compare the visits"

    def estimate_memory_mb(self, voxel_counts: Sequence[int]) -> int:
        byte_count = _BYTES_PER_VOXEL * sum(voxel_counts)
        byte_count += _READING_BYTES_PER_VOXEL * max(voxel_counts, default=0)
        return _SHARED_MEMORY_MB + _VISIT_MEMORY_MB * len(voxel_counts) + (byte_count >> 20)

    def format_summary(self, sources: Sequence[ScanFiles]) -> list[str]:
        subject, lines = parse_entities(sources[0].stem)["sub"], []
        for files, sidecar in read_longitudinal_results(self.output, subject).items():
            if sidecar:
                line = f"sub-{subject}: compared {len(sidecar['Visits'])} {files.contrast} scans"
                lines += format_verdict(line, sidecar["Warnings"])
                for stem, reason in sidecar["Excluded"].items():
                    lines.append(f"  warning: {stem} is left out. {reason}")
                for stem, visit in LesionChangeFiles(files).read_visits(sidecar).items():
                    counts = (f"{visit['Totals'][f'{n}_lesion_count']} {n}" for n in CHANGE_CLASSES)
                    line = f"{stem}: lesions since {visit['Baseline']}: {', '.join(counts)}"
                    lines += format_verdict(line, visit["Warnings"])
        return lines

    def is_current(self, sources: Sequence[ScanFiles]) -> bool:
        all_series = self._list_series(sources)
        if not all(map(_is_series_current, all_series)):
            return False
        subject = parse_entities(sources[0].stem)["sub"]
        pairings = self._pair_visits(subject)
        return pairings == read_pairings(self.output, subject) and all(
            _build_lesion_series(series, pairings).is_current() for series in all_series
        )

    def write(self, sources: Sequence[ScanFiles], work_directory: Path, thread_count: int) -> None:
        all_series = self._list_series(sources)
        for series in all_series:
            if not _has_multiple_scans(series):
                series.files.get_file_set({}).remove()
            elif self.overwrite or not series.is_current():
                series.write(thread_count)
        subject = parse_entities(sources[0].stem)["sub"]
        store_pairings(self.output, subject, pairings := self._pair_visits(subject))
        for series in all_series:
            lesions = _build_lesion_series(series, pairings)
            if self.overwrite or not lesions.is_current():
                lesions.write(thread_count)

    def _pair_visits(self, subject: str) -> dict[str, Pairing]:
        """Choose the baselines as the group level does."""
        scans = read_scan_statuses(self.output, subject)
        study = Study(self.output, self.raw_root, scans, self.participants, self.ratings, [])
        return build_pairings(compute_changes(study))

    def _list_series(self, sources: Sequence[ScanFiles]) -> list[Series]:
        """Return a series for each contrast, including those without a scan."""
        output, subject = self.output, parse_entities(sources[0].stem)["sub"]
        stored, failures = output.find_completed_scans(subject), output.read_failures(subject)
        absent = {files: "Its result is damaged." for files in stored if files not in sources}
        # A scan that never had a result is listed with the contrast that is preferred
        contrasts = {files.stem: files.contrast for files in reversed(stored)}
        for stem, cause in failures.items():
            files = output.get_scan_files(stem, contrasts.get(stem, sources[0].contrast))
            absent[files] = f"It failed ({cause.rstrip('.')})."
        absent |= {files: text for files in sources if (text := self._explain_exclusion(files))}
        series = []
        for contrast in PRIMARY_CONTRASTS:
            members = {files.stem: files for files in sources if files.contrast == contrast}
            excluded = {f.stem: reason for f, reason in absent.items() if f.contrast == contrast}
            usable = [stem for stem in members if stem not in excluded]
            series.append(
                Series(
                    LongitudinalFiles.from_dataset(output, subject, contrast),
                    members,
                    excluded | visits.find_other_acquisitions(usable),
                    self.participants.is_adult(subject, list_session_labels(members)),
                )
            )
        return series

    def _explain_exclusion(self, files: ScanFiles) -> str | None:
        sidecar = files.read_result(())[1]
        if not all(map(os.path.lexists, list_raw_sources(sidecar, self.raw_root)[:1])):
            return "It is not in the raw dataset."
        if self.ratings.get((files.stem, compute_result_hash(sidecar))) == "reject":
            return 'It is rated "reject".'
        return None


def _has_multiple_scans(series: Series) -> bool:
    return len({*series.sources, *series.excluded}) > 1


def _is_series_current(series: Series) -> bool:
    """Return whether the result of ``series`` is current, or is absent and not needed."""
    if _has_multiple_scans(series):
        return series.is_current()
    return not series.files.sidecar_path.exists()


def _build_lesion_series(series: Series, pairings: Mapping[str, Pairing]) -> LesionSeries:
    baselines = {stem: first for stem, item in pairings.items() if (first := item["Baseline"])}
    files = LesionChangeFiles(series.files)
    return LesionSeries(files, series.sources, series.configuration, baselines)


def _list_visit_warnings(sidecars: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """A defect of one visit affects the shared anatomy, and so the changes of all."""
    return [f"{name}: {text}" for name, item in sidecars.items() for text in item["Warnings"]]


def _format_volume_table(metadata: Mapping[str, Any]) -> str:
    volumes = {name: get_visit_volumes(visit) for name, visit in metadata["Visits"].items()}
    status = get_verdict(metadata["Warnings"]), " ".join(metadata["Warnings"])
    header = "scan", *(f"{key}_ml" for key in next(iter(volumes.values()))), "verdict", "warnings"
    return format_tsv([header, *((name, *row.values(), *status) for name, row in volumes.items())])

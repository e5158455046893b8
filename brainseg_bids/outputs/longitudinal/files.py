"""The files of ``--longitudinal``: one participant's visits of one contrast."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.derivatives.derived import DerivedFiles
from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.derivatives.sidecar import read_derived_sidecar
from brainseg_bids.entities import parse_entities
from brainseg_bids.settings import PRIMARY_CONTRASTS

# Lesion volumes stay cross-sectional, and the intracranial volume is held constant
_MEASURED_TISSUES = ("Brain", "GM", "WM", "CSF")


@dataclass(frozen=True)
class LongitudinalFiles:
    """The location of a longitudinal result: ``<directory>/<prefix>_<suffix>``."""

    directory: Path
    prefix: str
    contrast: str

    @classmethod
    def from_dataset(cls, output: OutputDataset, subject: str, contrast: str) -> LongitudinalFiles:
        """Return the location of a participant's result in the BIDS-App's ``output``."""
        return cls.from_root(output.get_contrast_root(contrast), subject, contrast)

    @classmethod
    def from_root(cls, root: Path, subject: str, contrast: str) -> LongitudinalFiles:
        """Return the location of a participant's result in the dataset of ``contrast``."""
        return cls(root / f"sub-{subject}" / "longitudinal", f"sub-{subject}", contrast)

    @property
    def sidecar_path(self) -> Path:
        return self.directory / f"{self.prefix}_desc-longitudinal_volumes.json"

    @property
    def table_path(self) -> Path:
        """The volumes, with a row for each visit."""
        return self.sidecar_path.with_suffix(".tsv")

    @property
    def template_path(self) -> Path:
        return self.directory / f"{self.prefix}_desc-template_{self.contrast}.nii.gz"

    def get_visit_path(self, stem: str, name: str) -> Path:
        """Return a visit's "aligned" image, "sidecar", "transform" or "figure"."""
        suffixes = {
            "aligned": f"space-individual_desc-aligned_{self.contrast}.nii.gz",
            "sidecar": f"space-individual_desc-aligned_{self.contrast}.json",
            "transform": f"from-{self.contrast}_to-individual_mode-image_xfm.txt",
            "figure": "space-individual_overview.jpg",
        }
        return self.directory / f"{stem}_{suffixes[name]}"

    def get_file_set(self, sources: Mapping[str, ScanFiles]) -> DerivedFiles:
        return DerivedFiles(self.sidecar_path, tuple(sources.values()))


def read_longitudinal_results(
    output: OutputDataset, subject: str
) -> dict[LongitudinalFiles, dict[str, Any] | None]:
    """Read the sidecar of each of a participant's results. It is None if it is out of date."""
    results = {}
    for contrast in PRIMARY_CONTRASTS:
        files = LongitudinalFiles.from_dataset(output, subject, contrast)
        if stored := read_derived_sidecar(files.sidecar_path):
            stems = stored["Provenance"]["Results"]
            sources = {stem: output.get_scan_files(stem, contrast) for stem in stems}
            results[files] = files.get_file_set(sources).read_sidecar()
    return results


def get_visit_volumes(visit: Mapping[str, Any]) -> dict[str, float | None]:
    """Return the measured volumes of an entry of ``Visits`` in mL, by names such as "brain"."""
    tissues = {name.lower(): visit["Volumes"][name] for name in _MEASURED_TISSUES}
    return tissues | visit["StructureVolumes"]


def list_session_labels(stems: Iterable[str]) -> set[str]:
    """Return the ``ses`` labels of ``stems``, with "" for a stem that has none."""
    return {parse_entities(stem).get("ses", "") for stem in stems}

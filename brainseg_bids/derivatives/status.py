"""The status of each scan, read from its sidecars."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.derivatives.derived import DerivedFiles
from brainseg_bids.derivatives.quality import QualityFiles
from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.derivatives.sidecar import Sidecar, compute_result_hash
from brainseg_bids.entities import parse_entities
from brainseg_bids.files import compute_digest
from brainseg_bids.limits import get_verdict
from brainseg_bids.privacy import redact_paths
from brainseg_bids.qc.definitions import QUALITY_METRICS, MetricValues, get_volumes

QC_STATUSES = {
    "pass": "There is no warning, and no quality measure is beyond its limit.",
    "check": "Look at the report before using the numbers.",
    "failed": "The last run gave no result.",
    "missing": "The raw scan has no result, or has been replaced since its result was made.",
    "skipped": "The participant or session has no usable scan.",
}
# Stored in <src>_quality.json. Figures without it may show the face, and are never displayed
FIGURE_FORMAT = 2


def get_nested_value(content: Any, keys: Iterable[str]) -> Any:
    """Return the value of ``content`` under the nested ``keys``, or None."""
    return reduce(lambda parent, key: (parent or {}).get(key), keys, content)


@dataclass(frozen=True)
class ScanStatus:
    """One scan's verdict, with its reasons and numbers.

    Attributes
    ----------
    verdict
        A key of ``QC_STATUSES``.
    reasons
        Sentences without absolute paths, which say why the scan does not pass.
    sidecar
        The content of ``<src>_dseg.json`` without ``Fit`` and ``Files``, if the verdict is
        "pass" or "check".
    quality
        The content of ``<src>_quality.json``, if it belongs to this result.
    """

    files: ScanFiles
    verdict: str
    reasons: list[str]
    sidecar: Sidecar | None = None
    quality: dict[str, Any] | None = None

    @classmethod
    def from_files(cls, files: ScanFiles, failure: str | None = None) -> ScanStatus:
        """Read the status of ``files``. ``failure`` is the cause if the last run failed."""
        sidecar = files.read_sidecar()
        if failure is not None:
            reasons = [redact_paths(failure)]
            if sidecar:
                reasons.append("The maps in the output directory come from an earlier run.")
            return cls(files, "failed", reasons)
        if sidecar is None:
            reason = (
                "The scan has not been run, its run was interrupted, or its sidecar is damaged."
            )
            return cls(files, "missing", [reason])
        quality = QualityFiles(files).read_quality(sidecar)
        warnings = list(sidecar["Warnings"])
        if "Quality" not in sidecar:
            warnings += _read_separate_warnings(files, quality)
        if corruption := _describe_corruption(files, sidecar):
            warnings.append(f"{corruption} Run the participant level again.")
        # These are most of a sidecar's size, and a study holds every scan's in memory
        sidecar.pop("Fit", None)
        sidecar.pop("Files", None)
        reasons = list(dict.fromkeys(map(redact_paths, warnings)))
        return cls(files, get_verdict(reasons), reasons, sidecar, quality)

    @property
    def stem(self) -> str:
        return self.files.stem

    @cached_property
    def entities(self) -> dict[str, str]:
        return parse_entities(self.stem)

    @property
    def contrast(self) -> str | None:
        return self.sidecar["Contrast"] if self.sidecar else None

    @property
    def has_current_figures(self) -> bool:
        return (self.quality or {}).get("FigureFormat") == FIGURE_FORMAT

    @property
    def metrics(self) -> MetricValues:
        """The value of each of ``QUALITY_METRICS``."""
        stored = self.get_sidecar_value("Quality") or (self.quality or {}).get("Measures", {})
        return {name: stored.get(name) for name in QUALITY_METRICS}

    @cached_property
    def values(self) -> MetricValues:
        """The volumes that the result has, in mL, and the quality metrics, by column name."""
        return get_volumes(self.sidecar or {}) | self.metrics

    def get_sidecar_value(self, *keys: str) -> Any:
        """Return the sidecar's value under the nested ``keys``, or None."""
        return get_nested_value(self.sidecar, keys)

    @cached_property
    def result_hash(self) -> str:
        return compute_result_hash(self.sidecar) if self.sidecar else ""

    @property
    def configuration(self) -> dict[str, Any]:
        return self.get_sidecar_value("Provenance", "Recipe") or {}

    @cached_property
    def configuration_hash(self) -> str | None:
        return compute_digest(self.configuration) if self.sidecar else None

    @cached_property
    def pooling_group(self) -> str | None:
        """A hash that is equal for results whose numbers are comparable."""
        key = [self.configuration_hash, self.contrast, bool(self.get_sidecar_value("Stripped"))]
        return compute_digest(key) if self.sidecar else None


def _read_separate_warnings(files: ScanFiles, quality: dict[str, Any] | None) -> list[str]:
    """Read the warnings that a sidecar without ``Quality`` leaves to other files."""
    parcels_path = files.directory / f"{files.stem}_desc-parcels_dseg.json"
    parcels = DerivedFiles(parcels_path, (files,)).read_sidecar() or {}
    reasons = (
        quality["Reasons"] if quality else ["Quality has not been measured; run --reports-only."]
    )
    return [*parcels.get("ParcelWarnings", ()), *reasons]


def _describe_corruption(files: ScanFiles, sidecar: Sidecar) -> str | None:
    corrupt = files.list_corrupt_files(sidecar)
    # The group level supports a copy of the derivatives that leaves out every image
    if corrupt and not any(files.get_path(name).exists() for name in sidecar["Maps"]):
        corrupt = [item for item in corrupt if item.path.suffix != ".gz"]
    return str(corrupt[0]) if corrupt else None


def read_scan_statuses(output: OutputDataset, subject: str = "*") -> list[ScanStatus]:
    """Read the status of each scan of ``subject`` that has a result or has failed, by name."""
    failures = output.read_failures(subject)
    # Of results with one stem, that of the preferred contrast is listed first, and is kept
    stored = {files.stem: files for files in reversed(output.find_completed_scans(subject))}
    return [
        ScanStatus.from_files(stored.get(stem) or output.get_scan_files(stem), failures.get(stem))
        for stem in sorted(stored.keys() | failures.keys())
    ]

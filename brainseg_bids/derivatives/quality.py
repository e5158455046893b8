"""The files under ``figures/``: a scan's quality sidecar, and the images that reports show."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.derivatives.sidecar import compute_result_hash
from brainseg_bids.files import try_read_json, write_atomically, write_json

QUALITY_SUFFIXES = {
    "quality": "_quality.json",
    "figures": "_figures.json",
    "overview": "_overview.jpg",
    "thumbnail": "_thumbnail.jpg",
}


@dataclass(frozen=True)
class QualityFiles:
    """The location of the quality measures and figures of ``scan``."""

    scan: ScanFiles

    def get_path(self, name: str) -> Path:
        """Return the path of a file in ``QUALITY_SUFFIXES``."""
        directory = get_figure_directory(self.scan.directory)
        return directory / f"{self.scan.stem}{QUALITY_SUFFIXES[name]}"

    def read_quality(self, sidecar: Mapping[str, Any]) -> dict[str, Any] | None:
        """Read the status, reasons and measures, if they belong to the result in ``sidecar``."""
        quality = try_read_json(self.get_path("quality"))
        return quality if quality.get("Result") == compute_result_hash(sidecar) else None

    def read_figures(self, sidecar: Mapping[str, Any]) -> dict[str, Any] | None:
        """Read the report's figures, if they belong to the result in ``sidecar``."""
        return try_read_json(self.get_path("figures")) if self.read_quality(sidecar) else None

    def write(self, quality: dict[str, Any], figures: dict[str, Any], **images: bytes) -> None:
        """Replace the files. ``images`` are JPEG data, by their name in ``QUALITY_SUFFIXES``."""
        # The quality sidecar marks the other files as valid, so it is absent while they change
        self.get_path("quality").unlink(missing_ok=True)
        for name, image in images.items():
            with write_atomically(self.get_path(name)) as temporary_path:
                temporary_path.write_bytes(image)
        write_json(self.get_path("figures"), figures)
        write_json(self.get_path("quality"), quality)


def get_figure_directory(directory: Path) -> Path:
    """Return the directory for the figures of the results in ``directory``."""
    return (directory.parent if directory.name == "anat" else directory) / "figures"

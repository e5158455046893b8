"""The identity of the raw dataset behind a result, stored as hashes."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from brainseg_bids.bids.description import read_description
from brainseg_bids.derivatives.sidecar import Sidecar
from brainseg_bids.errors import InputError
from brainseg_bids.files import compute_identifier

_RAW_URI_PREFIX = "bids:raw:"
_URI_PREFIX = "urn:brainseg-bids:dataset:"


@dataclass(frozen=True)
class SourceDataset:
    """A run's raw dataset and output directory.

    Attributes
    ----------
    links
        The directories that inputs come from, by their name in BIDS URIs. "raw" is one.
    output_root
        The derivatives dataset.
    """

    links: Mapping[str, Path]
    output_root: Path

    def build_identity(self) -> dict[str, str]:
        """Build the ``SourceDataset`` key of a result's sidecar."""
        root, name = self.links["raw"], None
        with suppress(InputError):
            name = read_description(root).get("Name")
        relative_path = os.path.relpath(root.resolve(), self.output_root.resolve())
        return {
            "Dataset": compute_identifier(name, _compute_directory_identifier(root)),
            "Output": _compute_directory_identifier(self.output_root),
            "RelativePath": compute_identifier(name, relative_path),
        }

    def matches(self, stored: Mapping[str, str] | None) -> bool:
        """Return whether ``stored`` is this dataset's, or was moved or copied along with it."""
        if not stored:
            return False
        current = self.build_identity()
        return stored["Dataset"] == current["Dataset"] or (
            stored["RelativePath"] == current["RelativePath"]
            and stored["Output"] != current["Output"]
        )


def list_raw_sources(sidecar: Sidecar, raw_root: Path) -> list[Path]:
    """List the files below ``raw_root`` that a result was made from, the primary image first."""
    uris = (uri for uri in sidecar.get("Sources", ()) if uri.startswith(_RAW_URI_PREFIX))
    return [raw_root / uri.removeprefix(_RAW_URI_PREFIX) for uri in uris]


def build_dataset_uri(root: Path) -> str:
    """Build a URI that identifies a dataset's directory without disclosing its path."""
    return _URI_PREFIX + _compute_directory_identifier(root)


def _compute_directory_identifier(directory: Path) -> str:
    # The inode distinguishes directories that containers mount at the same path
    inode = directory.stat().st_ino if directory.exists() else None
    return compute_identifier(directory.resolve(), inode)

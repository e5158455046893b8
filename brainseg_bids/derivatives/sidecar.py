"""The schema of ``<src>_dseg.json``, its format version, and the migration of older formats."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from brainseg_bids.derivatives.provenance import SOFTWARE
from brainseg_bids.errors import OutputError
from brainseg_bids.files import compute_digest, try_read_json
from brainseg_bids.labels import FLAIR_LESIONS_NOTE, NO_LESIONS_NOTE
from brainseg_bids.privacy import redact_command
from brainseg_bids.settings import DEFAULT_CONTRAST

# Increase it, and add a migration, when a key is removed or changes its meaning
FORMAT_VERSION = 2
_FORMAT_1_SPACE_SUFFIXES = (
    *("desc-preproc_T1w", "desc-brain_mask", "dseg", "label-CSF_probseg"),
    *(f"label-{name}{desc}_probseg" for name in ("GM", "WM") for desc in ("", "_desc-modulated")),
)


class Configuration(TypedDict):
    """``Recipe``. Format 1 has the package's ``Version`` and neither of the next two keys."""

    Version: NotRequired[str]
    Algorithm: NotRequired[int]
    Contrast: NotRequired[str]
    Method: str
    Settings: dict[str, Any]
    Uses: list[str]
    Models: dict[str, str]


class Provenance(TypedDict):
    """Never migrated, because users' ratings are joined on its hash."""

    Origin: str
    Recipe: Configuration
    InputSHA256: dict[str, str | None]


class FileEntry(TypedDict):
    Size: int
    SHA256: str


class Sidecar(TypedDict):
    """A result's sidecar after migration. Stages add further keys. Volumes are in mL."""

    SoftwareName: str
    SoftwareVersion: str
    FormatVersion: int
    Provenance: Provenance
    Maps: list[str]
    Contrast: str
    Volumes: dict[str, float | None]
    RegionVolumes: dict[str, float]
    StructureVolumes: dict[str, float | None]
    SidesKnown: bool
    Incomplete: bool
    Notes: list[str]
    Warnings: list[str]
    OutputWarnings: NotRequired[dict[str, list[str]]]
    Edits: NotRequired[dict[str, int]]
    ErasedLesions: NotRequired[list[list[float]]]
    Quality: NotRequired[dict[str, float | None]]
    Stripped: NotRequired[bool]
    Fit: NotRequired[dict[str, Any]]
    RunDisplacements: NotRequired[list[float]]
    Scanner: NotRequired[dict[str, Any]]
    Protocol: NotRequired[dict[str, Any]]
    Files: NotRequired[dict[str, FileEntry]]
    InputFiles: NotRequired[dict[str, dict[str, Any]]]
    SourceDataset: NotRequired[dict[str, str]]
    Sources: NotRequired[list[str]]
    Command: NotRequired[str]
    Libraries: NotRequired[dict[str, str]]


def read_own_sidecar(path: Path) -> dict[str, Any] | None:
    """Read a sidecar. Return None if it is absent, unreadable or from other software.

    Raises
    ------
    OutputError
        If its ``FormatVersion`` is newer than this release reads.
    """
    content = try_read_json(path)
    if content.get("SoftwareName") != SOFTWARE:
        return None
    format_version = content.get("FormatVersion", 1)
    if format_version not in range(1, FORMAT_VERSION + 1):
        raise OutputError(
            f"written by {SOFTWARE} {content.get('SoftwareVersion')} in format {format_version}, "
            f"and this release reads formats 1 to {FORMAT_VERSION}; upgrade {SOFTWARE}",
            path,
        )
    return content


def read_result_sidecar(path: Path) -> Sidecar | None:
    """Read and migrate a result's sidecar. Return None if it is absent or lacks a key."""
    content = read_own_sidecar(path)
    if content is None:
        return None
    if content.get("FormatVersion") == 1:
        content = _migrate_format_1(content)
    content = add_default_keys(content)
    is_valid = (
        Sidecar.__required_keys__ <= content.keys()
        and Provenance.__required_keys__ <= content["Provenance"].keys()
        and Configuration.__required_keys__ <= content["Provenance"]["Recipe"].keys()
    )
    return cast(Sidecar, content) if is_valid else None


def read_derived_sidecar(path: Path) -> dict[str, Any] | None:
    """Read and migrate the sidecar of an optional output. Return None if it is not one."""
    content = read_own_sidecar(path) or {}
    if "Resolutions" in content and "Provenance" not in content:
        content = _migrate_space_sidecar(path, content)
    return content if "Results" in content.get("Provenance", ()) else None


def add_default_keys(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return ``metadata`` with the keys of `Sidecar` that only some methods set."""
    defaults = {
        "Contrast": DEFAULT_CONTRAST,
        "RegionVolumes": {},
        "StructureVolumes": {},
        "SidesKnown": True,
        "Notes": [],
        "Warnings": [],
    }
    return metadata | {key: value for key, value in defaults.items() if key not in metadata}


def explain_missing_intracranial(metadata: Mapping[str, Any]) -> str | None:
    """Return why a result has no intracranial volume, or None if it has one."""
    if metadata["Volumes"].get("Intracranial") is not None:
        return None
    if "brain_mask" in metadata["Provenance"]["Recipe"]["Uses"]:
        cause = "the brain mask was supplied"
    elif metadata.get("Stripped"):
        cause = "the scan has no skull"
    else:
        cause = "the method's mask does not follow the dura"
    return f"No intracranial volume: {cause}, and the brain alone does not give it to within 4%."


def get_lesion_contrast(sidecar: Mapping[str, Any]) -> str | None:
    """Return the contrast that a result's lesion volume came from, or None if it has none."""
    if sidecar.get("Volumes", {}).get("WMH") is None:
        return None
    # Algorithm version 2 took lesions from any contrast, and states a FLAIR only in a note
    return "FLAIR" if FLAIR_LESIONS_NOTE in sidecar.get("Notes", ()) else sidecar["Contrast"]


def explain_missing_lesions(sidecar: Mapping[str, Any]) -> str | None:
    """Return why a result has no lesion volume, or None if it has one."""
    if get_lesion_contrast(sidecar):
        return None
    return NO_LESIONS_NOTE if sidecar.get("StructureVolumes") else "The method detects no lesions."


def _migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Add ``Warnings``, and remove the paths from ``Command``. The file is not changed."""
    changes: dict[str, Any] = {}
    if content.get("Incomplete"):
        changes["Warnings"] = ["The brain is incomplete: part of it lies outside the image."]
    if "Command" in content:
        changes["Command"] = redact_command(shlex.split(content["Command"]))
    return content | changes


def compute_result_hash(sidecar: Mapping[str, Any]) -> str:
    """Compute the hash that ties figures, ratings and optional outputs to one result."""
    provenance, edits = sidecar["Provenance"], sidecar.get("Edits", {})
    # A copy in which nothing was edited gives the automatic result
    hashes = {name: h for name, h in provenance["InputSHA256"].items() if edits.get(name) != 0}
    return compute_digest([provenance | {"InputSHA256": hashes}, sidecar["Volumes"]])


def _migrate_space_sidecar(path: Path, content: dict[str, Any]) -> dict[str, Any]:
    """Add ``Provenance``, and in format 1 ``Files``, to the sidecar of a registration."""
    stem, template = path.name.rpartition("_from-")[0], content["Template"]
    # These sets were removed along with their result, so they belong to the stored one
    result = read_result_sidecar(path.with_name(f"{stem}_dseg.json"))
    provenance = {
        "Recipe": {key: content.get(key, 1) for key in ("RegistrationVersion", "TemplateSHA256")},
        "Results": {stem: result and compute_result_hash(result)},
    }
    names = [
        f"{stem}_from-T1w_to-{template}_mode-image_xfm.h5",
        f"{stem}_from-{template}_to-T1w_mode-image_xfm.h5",
        f"../figures/{stem}_space-{template}_overlay.jpg",
        *(
            f"{stem}_space-{template}{res and f'_res-{res}'}_{suffix}{extension}"
            for res in content["Resolutions"]
            for suffix in _FORMAT_1_SPACE_SUFFIXES
            for extension in (".json", ".nii.gz")
        ),
    ]
    return {"Provenance": provenance, "Files": {name: {} for name in names}} | content

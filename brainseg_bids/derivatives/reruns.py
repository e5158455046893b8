"""The rules by which a rerun skips, recomputes or protects a stored result."""

import gzip
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from brainseg_bids.derivatives.file_sets import (
    GZIP_ERRORS,
    check_no_foreign_files,
    has_expected_size,
)
from brainseg_bids.derivatives.provenance import (
    ALGORITHM_VERSION,
    SOFTWARE,
    describe_configuration_change,
    get_algorithm_version,
)
from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.derivatives.sidecar import Sidecar
from brainseg_bids.derivatives.sources import SourceDataset
from brainseg_bids.errors import OutputError

_REMEDY = "choose another output directory, or give --overwrite"
# Inputs that discovery finds for each scan, where options choose the others for a whole run
_DISCOVERED_INPUTS = {"lesion_mask", "brain_mask", "inv2"}


class EditedResultError(OutputError):
    """A map was edited after it was written. Unlike its base class, it concerns one scan only."""


def is_result_current(
    files: ScanFiles,
    get_provenance: Callable[[Sidecar], Mapping[str, Any]],
    source: SourceDataset | None = None,
) -> bool:
    """Return whether ``files`` hold the requested result, undamaged.

    Parameters
    ----------
    files
        The location of the result.
    get_provenance
        Given the stored sidecar, returns the provenance of the requested result. Without a stored
        result it is not called, so no input is hashed.
    source
        The dataset that the scan belongs to, if any.

    Raises
    ------
    OutputError
        If the stored files come from other software, settings or inputs, or have been edited.
    """
    if not (sidecar := files.read_sidecar()):
        check_no_foreign_files(files.sidecar_path, files.all_paths, _REMEDY)
        return False
    provenance, stored = get_provenance(sidecar), sidecar["Provenance"]
    path = files.get_path("dseg")
    _check_configuration(sidecar, provenance["Recipe"], source, path)
    hashes = provenance["InputSHA256"]
    if stored["InputSHA256"] != hashes or not all(hashes.values()):
        if stored["Origin"] != provenance["Origin"] or not all(hashes.values()):
            raise OutputError(f"made from another scan of that name; {_REMEDY}", path)
        if stored["InputSHA256"]["t1w"] != hashes["t1w"]:
            check_same_dataset(files, sidecar, source)
        return False
    corrupt_paths = [item.path for item in files.list_corrupt_files(sidecar)]
    if edited_path := next(filter(_is_edited_image, corrupt_paths), None):
        raise EditedResultError(
            "edited after it was written, so the stored volumes no longer describe it; "
            "move it away, or give --overwrite",
            edited_path,
        )
    return not corrupt_paths


def check_same_dataset(files: ScanFiles, sidecar: Sidecar, source: SourceDataset | None) -> None:
    """Raise OutputError if the result in ``sidecar`` belongs to a dataset other than ``source``."""
    if source and not source.matches(sidecar.get("SourceDataset")):
        raise OutputError(
            f"made from another scan of that name, in another dataset; {_REMEDY}",
            files.get_path("dseg"),
        )


def _is_edited_image(path: Path) -> bool:
    """Return whether a file that differs from its recorded hash is still a valid image."""
    if path.suffix != ".gz" or not path.exists() or not has_expected_size(path):
        return False
    try:
        gzip.decompress(path.read_bytes())
    except GZIP_ERRORS:
        return False
    return True


def _check_configuration(
    sidecar: Sidecar,
    requested: Mapping[str, Any],
    source: SourceDataset | None,
    path: Path,
) -> None:
    stored: dict[str, Any] = dict(sidecar["Provenance"]["Recipe"])
    if (algorithm := get_algorithm_version(stored)) != ALGORITHM_VERSION:
        release = f"{SOFTWARE} {sidecar['SoftwareVersion']}"
        raise OutputError(
            f"made with algorithm version {algorithm}, not {ALGORITHM_VERSION}, and the two are "
            f"not comparable; to finish this study, install {release} in an environment of its "
            f"own and run that; to compute the study again, {_REMEDY}",
            path,
        )
    if source and _has_only_discovered_changes(sidecar, set(requested["Uses"]), source):
        # A supplied brain mask replaces the mask network
        shared_models = stored["Models"].keys() & requested["Models"].keys()
        models = requested["Models"] | {name: stored["Models"][name] for name in shared_models}
        stored = stored | {"Uses": requested["Uses"], "Models": models}
    if change := describe_configuration_change(stored, requested):
        raise OutputError(f"made with {change}; {_REMEDY}", path)


def _has_only_discovered_changes(
    sidecar: Sidecar, input_names: set[str], source: SourceDataset
) -> bool:
    """Return whether the inputs differ by files that were added to or removed from the datasets."""
    changed_names = set(sidecar["Provenance"]["Recipe"]["Uses"]) ^ input_names
    # A mask that is absent because --derivatives was left out has not been removed
    link_names = {uri.split(":")[1] for uri in sidecar.get("Sources", ())}
    is_searched = link_names <= source.links.keys()
    return bool(changed_names) and changed_names <= _DISCOVERED_INPUTS and is_searched

"""The ``dataset_description.json`` of every dataset that the package writes."""

from pathlib import Path
from typing import Any, Literal

from brainseg_bids.files import read_json, write_json

# The first version that has the atlas entity
BIDS_VERSION = "1.11.0"
DESCRIPTION_FILENAME = "dataset_description.json"


def read_description(root: Path) -> dict[str, Any]:
    """Read the description of the dataset at ``root``. It is empty if there is no such file."""
    path = root / DESCRIPTION_FILENAME
    return read_json(path) if path.exists() else {}


def get_generator_name(description: dict[str, Any]) -> str | None:
    """Return the name of the first ``GeneratedBy`` entry, if there is one."""
    match description.get("GeneratedBy"):
        case [{"Name": str(name)}, *_]:
            return name
    return None


def write_description(
    root: Path, name: str, dataset_type: Literal["raw", "derivative"], **fields: Any
) -> None:
    """Write a dataset's description, and keep the keys that the user has added to it.

    Parameters
    ----------
    root
        The dataset's directory.
    name
        Its ``Name``, unless it already has one.
    dataset_type
        Its ``DatasetType``.
    **fields
        Further keys, such as ``GeneratedBy``. They replace the stored values.
    """
    required = {"BIDSVersion": BIDS_VERSION, "DatasetType": dataset_type}
    description = {"Name": name} | read_description(root) | required | fields
    write_json(root / DESCRIPTION_FILENAME, description)

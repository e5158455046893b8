"""Parsing of BIDS file names."""

import re
from collections.abc import Mapping

# Entities whose value is an integer, in which zero padding has no meaning
INDEX_ENTITIES = ("run", "echo", "flip", "inv", "chunk")


def parse_entities(name: str) -> dict[str, str]:
    """Return the entities of the file name ``name``, in order and as written.

    ``"sub-01_run-02_T1w.nii"`` gives ``{"sub": "01", "run": "02"}``.
    """
    parts = name.partition(".")[0].split("_")
    return dict(part.split("-", 1) for part in parts if "-" in part)


def parse_suffix(name: str) -> str:
    """Return the BIDS suffix of the file name ``name``, such as ``"T1w"``."""
    return name.partition(".")[0].rpartition("_")[2]


def remove_run_entity(stem: str) -> str:
    """Return ``stem`` without its ``run`` entity."""
    return "_".join(part for part in stem.split("_") if not part.startswith("run-"))


def applies_to(general: dict[str, str], specific: dict[str, str]) -> bool:
    """Return whether ``specific`` has every entity of ``general``, with the same value."""
    return general.items() <= specific.items()


def get_run_index(stem: str) -> int:
    """Return the value of the ``run`` entity of ``stem``, or 0."""
    return int(re.sub(r"[^0-9]", "", parse_entities(stem).get("run", "")) or 0)


def normalize_atlas_entities(entities: Mapping[str, str]) -> dict[str, str]:
    """Spell ``desc-100Parcels7Networks`` as TemplateFlow's newer ``seg-7n_scale-100``."""
    result = dict(entities)
    if match := re.fullmatch(r"([0-9]+)Parcels([0-9]+)Networks", result.get("desc", "")):
        del result["desc"]
        result |= {"seg": f"{match[2]}n", "scale": match[1]}
    return result

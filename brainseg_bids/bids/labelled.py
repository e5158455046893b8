"""Discovery of label images in a directory, and of the scans that they belong to."""

from pathlib import Path

from brainseg_bids.bids.names import get_source_stem
from brainseg_bids.entities import parse_entities
from brainseg_bids.errors import InputError, MissingInputError


def find_labels(directory: Path, label_scheme: str = "bids") -> dict[str, Path]:
    """Return each scan's ``<src>_dseg`` image below ``directory``, by ``<src>``.

    Of several, the one whose ``desc`` is ``label_scheme`` wins, and then the one without ``desc``.
    """
    label_paths = {}
    for stem, paths in _find_images(directory, "dseg").items():
        for desc in (label_scheme, None):
            paths = [p for p in paths if parse_entities(p.name).get("desc") == desc] or paths
        label_paths[stem] = _get_single_path(stem, paths)
    return label_paths


def find_labelled_scans(
    scan_directory: Path, label_directory: Path, label_scheme: str = "bids"
) -> dict[str, tuple[Path, Path]]:
    """Return the paths of the T1w and of the label image of every ``<src>`` that has labels."""
    t1w_paths, pairs = _find_images(scan_directory, "T1w"), {}
    for stem, label_path in find_labels(label_directory, label_scheme).items():
        if stem not in t1w_paths:
            raise MissingInputError(
                f"{scan_directory} holds no {stem}_T1w image for these labels", label_path
            )
        raw_paths = [path for path in t1w_paths[stem] if "desc" not in parse_entities(path.name)]
        pairs[stem] = _get_single_path(stem, raw_paths or t1w_paths[stem]), label_path
    return pairs


def _find_images(directory: Path, suffix: str) -> dict[str, list[Path]]:
    if not directory.exists():
        raise MissingInputError.from_path(directory)
    paths_by_stem: dict[str, list[Path]] = {}
    for path in sorted(directory.rglob(f"*_{suffix}.nii*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(directory).parts)
        entities = parse_entities(path.name)
        is_atlas_output = entities.keys() & {"atlas", "seg"} and entities.get("desc") == "atlas"
        if not is_hidden and "space" not in entities and not is_atlas_output:
            stem = get_source_stem(path.name).removesuffix(f"_{suffix}")
            paths_by_stem.setdefault(stem, []).append(path)
    if not paths_by_stem:
        raise MissingInputError(f"holds no image named <scan>_{suffix}.nii or .nii.gz", directory)
    return paths_by_stem


def _get_single_path(stem: str, paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise InputError(f"this and {paths[1]} both stand for {stem}; keep one", paths[0])
    return paths[0]

"""Discovery of label images in a directory, and of the scans that they belong to."""

from dataclasses import dataclass
from pathlib import Path

from brainseg_bids.bids.names import get_source_stem
from brainseg_bids.entities import parse_entities
from brainseg_bids.errors import InputError, MissingInputError
from brainseg_bids.settings import PRIMARY_CONTRASTS


def find_labels(directory: Path, label_scheme: str = "bids") -> dict[str, Path]:
    """Return each scan's ``<src>_dseg`` image below ``directory``, by ``<src>``.

    Of several, the one whose ``desc`` is ``label_scheme`` wins, and then the one without ``desc``.
    """
    label_paths = {}
    for stem, paths in _find_images(directory, "dseg").items():
        for desc in (label_scheme, None):
            paths = [p for p in paths if parse_entities(p.name).get("desc") == desc] or paths
        label_paths[stem] = _get_single_path(stem, paths)
    if not label_paths:
        raise MissingInputError("holds no image named <scan>_dseg.nii or .nii.gz", directory)
    return label_paths


@dataclass(frozen=True)
class LabeledFiles:
    """The files that share one ``<src>``: ``images`` by contrast, and any label images."""

    stem: str
    images: dict[str, Path]
    tissues: Path | None
    structures: Path | None
    lesions: Path | None

    @property
    def label_paths(self) -> list[Path]:
        return [path for path in (self.tissues, self.structures, self.lesions) if path]


def find_training_files(
    scan_directory: Path, label_directory: Path, label_scheme: str, contrasts: tuple[str, ...]
) -> list[LabeledFiles]:
    """Return the scans of ``contrasts`` that have labels, or a T1w to learn from."""
    scans = {contrast: _find_scans(scan_directory, contrast) for contrast in PRIMARY_CONTRASTS}
    has_tissues = bool(_find_images(label_directory, "dseg"))
    tissues = find_labels(label_directory, label_scheme) if has_tissues else {}
    structures, lesions = (_find_images(label_directory, s) for s in ("structures", "lesions"))
    results = []
    for stem in sorted({*tissues, *structures, *lesions, *scans["T1w"]}):
        labels = [
            _get_single_path(stem, p[stem]) if stem in p else None for p in (structures, lesions)
        ]
        paths = {contrast: paths[stem] for contrast, paths in scans.items() if stem in paths}
        is_labeled = stem in tissues or any(labels)
        usable = set(contrasts) if is_labeled else set(contrasts) - {"T1w"}
        if usable & set(paths):
            images = {contrast: _get_single_path(stem, paths[contrast]) for contrast in paths}
            results.append(LabeledFiles(stem, images, tissues.get(stem), *labels))
        elif not paths:
            raise MissingInputError(
                f"{scan_directory} holds no {stem}_{contrasts[0]} image for these labels",
                tissues.get(stem) or next(filter(None, labels)),
            )
    return results


def _find_scans(directory: Path, contrast: str) -> dict[str, list[Path]]:
    """Return the images of ``contrast`` by ``<src>``, without processed copies of a raw one."""
    return {
        stem: [path for path in paths if "desc" not in parse_entities(path.name)] or paths
        for stem, paths in _find_images(directory, contrast).items()
    }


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
    return paths_by_stem


def _get_single_path(stem: str, paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise InputError(f"this and {paths[1]} both stand for {stem}; keep one", paths[0])
    return paths[0]

"""Finding and checking the atlases on fsaverage's surface, before any work starts."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import nibabel as nb
import numpy as np

from brainseg_bids.entities import parse_entities
from brainseg_bids.errors import InputError, MissingInputError, UsageError
from brainseg_bids.files import compute_digest, compute_sha256
from brainseg_bids.limits import format_exceeding
from brainseg_bids.structures import SIDES

SPACE_SUFFIX = ":space-fsaverage"
_EXTENSIONS = (".annot", ".label.gii")
# Of fsaverage5, fsaverage6 and fsaverage. Each begins with the vertices of the one before
_VERTEX_COUNTS = (10242, 40962, 163842)
_SIDE_MARKERS = (("hemi-L", "hemi-R"), ("lh", "rh"), ("L", "R"), ("left", "right"))
_BACKGROUND = re.compile(r"unknown|\?\?\?|background|medial.?wall", re.IGNORECASE)
# So that the labels of both sides fit in 16 bits
_MAX_KEY = 9999
# Of the mesh's edges. Atlases of 1000 parcels have about 0.7, and another mesh's labels under 0.4
_MIN_COHERENCE = 0.5


@dataclass(frozen=True)
class SurfaceAtlas:
    """A pair of annotations that has been checked.

    Attributes
    ----------
    label
        The value of the outputs' ``atlas`` entity.
    path, sha256
        The left file, and a hash of both.
    indices
        By side, the index of each vertex of fsaverage5, or 0.
    table
        The name and the color of each index but 0.
    """

    label: str
    path: Path
    sha256: str
    indices: dict[str, np.ndarray] = field(compare=False, repr=False)
    table: dict[int, tuple[str, str]] = field(repr=False)


def is_surface_atlas(specification: str) -> bool:
    """Return whether a value of ``--atlas`` names an atlas on a surface."""
    return specification.endswith((SPACE_SUFFIX, *_EXTENSIONS)) or any(
        f"{extension}:" in specification for extension in _EXTENSIONS
    )


def read_surface_atlas(specification: str) -> SurfaceAtlas:
    """Read ``FILE:space-fsaverage``, and the file of the other hemisphere beside it.

    Raises
    ------
    InputError
        If a file is absent, invalid, or not on fsaverage's mesh.
    """
    path = Path(specification.removesuffix(SPACE_SUFFIX)).expanduser().absolute()
    if not (specification.endswith(SPACE_SUFFIX) and path.name.endswith(_EXTENSIONS)):
        raise UsageError(
            f"a surface atlas is an .annot or .label.gii file, given as FILE{SPACE_SUFFIX}", path
        )
    paths, stem = _find_pair(path)
    annotations = [_read_annotation(*item) for item in zip(paths, SIDES, strict=True)]
    # FreeSurfer's convention: 1000 is added on the left, and 2000 on the right
    step = 1000 if max(max(table) for _, table in annotations) < 1000 else _MAX_KEY + 1
    indices: dict[str, np.ndarray] = {}
    table: dict[int, tuple[str, str]] = {}
    for side, offset, (keys, entries) in zip(SIDES, (step, 2 * step), annotations, strict=True):
        indices[side] = np.where(np.isin(keys, list(entries)), keys + offset, 0).astype(np.uint16)
        table |= {offset + k: (f"{side[0]}h.{name}", color) for k, (name, color) in entries.items()}
    entities = parse_entities(path.name)
    parts = [entities[key] for key in ("atlas", "seg", "scale", "desc") if key in entities]
    label = re.sub(r"[^A-Za-z0-9]", "", "".join(parts) or stem) or "custom"
    return SurfaceAtlas(
        label, paths[0], compute_digest([*map(compute_sha256, paths)]), indices, table
    )


def _find_pair(path: Path) -> tuple[list[Path], str]:
    """Return the left and the right file, and their name without its side and extension."""
    for markers in _SIDE_MARKERS:
        if match := re.search(rf"(?<![^._])({'|'.join(markers)})(?=[._])", path.name):
            before, after = path.name[: match.start()], path.name[match.end() :]
            paths = [path.with_name(before + marker + after) for marker in markers]
            for missing in (item for item in (path, *paths) if not item.exists()):
                raise MissingInputError.from_path(missing)
            return paths, (before + after).removesuffix(".annot").removesuffix(".label.gii")
    raise UsageError(
        "the file's name must give its hemisphere, as lh., rh., hemi-L or hemi-R", path
    )


def _read_annotation(path: Path, side: str) -> tuple[np.ndarray, dict[int, tuple[str, str]]]:
    """Return the keys at fsaverage5's vertices, and the table of those that are not background."""
    from brainseg_bids.surfaces.template import load_template

    try:
        keys, table, structure = (_read_annot if path.suffix == ".annot" else _read_gifti)(path)
    except Exception as error:
        # nibabel raises Exception itself for a damaged .annot
        raise InputError(f"not readable as a surface atlas ({error})", path) from None
    if keys.shape not in [(count,) for count in _VERTEX_COUNTS]:
        raise InputError(
            f"the labels have the shape {keys.shape}; expected fsaverage's "
            f"{', '.join(map(str, _VERTEX_COUNTS))} vertices",
            path,
        )
    if structure not in (None, f"Cortex{side.title()}"):
        raise InputError(f"the name says {side}, but the metadata says {structure}", path)
    present = set(np.unique(keys).tolist())
    if invalid := sorted(k for k in present if k > _MAX_KEY or (k > 0 and k not in table)):
        raise InputError(f"the key {invalid[0]} has no name, or is over {_MAX_KEY}", path)
    table = {
        key: entry
        for key, entry in sorted(table.items())
        if key in present and key >= 0 and not _BACKGROUND.search(entry[0])
    }
    if not table:
        raise InputError("no vertex has a label other than the background", path)
    keys, faces = keys[: _VERTEX_COUNTS[0]], load_template(side).mesh.faces
    if (coherence := np.mean(keys[faces] == keys[np.roll(faces, 1, axis=1)])) < _MIN_COHERENCE:
        raise InputError(
            f"{format_exceeding(coherence, _MIN_COHERENCE, '.0%')} of fsaverage's edges join "
            f"equal labels, and the minimum is {_MIN_COHERENCE:.0%}; the atlas may be on another "
            "mesh, such as fsLR",
            path,
        )
    return keys, table


def _read_annot(path: Path) -> tuple[np.ndarray, dict[int, tuple[str, str]], str | None]:
    keys, colors, names = nb.freesurfer.read_annot(path)
    entries = zip(names, colors[:, :3].tolist(), strict=True)
    return (
        keys,
        dict(enumerate((name.decode(), f"#{bytes(rgb).hex()}") for name, rgb in entries)),
        None,
    )


def _read_gifti(path: Path) -> tuple[np.ndarray, dict[int, tuple[str, str]], str | None]:
    image = nb.gifti.GiftiImage.from_filename(path)
    table = {
        item.key: (
            getattr(item, "label", "unknown"),
            "#" + bytes(round(255 * (value or 0)) for value in item.rgba[:3]).hex(),
        )
        for item in image.labeltable.labels
    }
    keys = np.squeeze([array.data for array in image.darrays]).astype(int)
    return keys, table, image.meta.get("AnatomicalStructurePrimary")

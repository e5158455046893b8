"""Finding and checking the atlases of ``--atlas``, before any work starts."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from brainseg_bids.bids.names import remove_image_extension
from brainseg_bids.entities import applies_to, parse_entities
from brainseg_bids.errors import InputError, MissingInputError, UsageError
from brainseg_bids.files import compute_sha256
from brainseg_bids.image.grids import Grid, get_data
from brainseg_bids.image.label_maps import find_unique_labels, read_labels
from brainseg_bids.image.reading import read_volume
from brainseg_bids.limits import format_exceeding
from brainseg_bids.registration.templates import Template, fetch_atlas_files, fetch_templates
from brainseg_bids.tsv import read_tsv

DEFAULT_TEMPLATE = "MNI152NLin2009cAsym"
# Atlases of the cortex are often dilated beyond the template's brain mask
_MIN_BRAIN_OVERLAP = 0.7
_MODIFIERS = re.compile(r"(.+?)((?::[a-z]+-[A-Za-z0-9+]+)*)")
# A sided label near the midline may cross it
_MAX_WRONG_SIDE_MM = 5
_SIDE_WORDS = {"left": "left", "lh": "left", "right": "right", "rh": "right"}
_SIDE_LETTERS = {"l": "left", "r": "right"}
_NAME_ENTITIES = ("atlas", "seg", "scale", "desc")


@dataclass(frozen=True)
class Atlas:
    """A label image that has been checked.

    Attributes
    ----------
    label
        The value of the outputs' ``atlas`` entity.
    path, sha256
        The image.
    names
        By index, without the background.
    template
        The space that the image is in.
    """

    label: str
    path: Path
    sha256: str
    names: dict[int, str]
    template: Template


def resolve_atlases(specifications: Iterable[str], templates: Sequence[Template]) -> list[Atlas]:
    """Find the atlases of ``--atlas``.

    Parameters
    ----------
    specifications
        Each is ``NAME[:KEY-VALUE]...`` for TemplateFlow, or ``FILE[:space-TEMPLATE]``.
    templates
        Those of ``--output-spaces``. Another that an atlas needs is fetched.

    Raises
    ------
    InputError
        If an atlas is absent, ambiguous or invalid, or if two would write the same files.
    """
    known = {template.label: template for template in templates}
    default_spaces = list(dict.fromkeys([*known, DEFAULT_TEMPLATE]))
    atlases: dict[str, Atlas] = {}
    for specification in dict.fromkeys(specifications):
        space, path, table_path = _locate_files(specification, default_spaces)
        if space not in known:
            known[space] = _fetch_default_template(space)
        atlas = _read_atlas(path, table_path, known[space])
        if (other := atlases.setdefault(atlas.label.lower(), atlas)) is not atlas:
            raise UsageError(f"{other.path} also has the atlas name {atlas.label}", path)
    return list(atlases.values())


def _locate_files(specification: str, default_spaces: list[str]) -> tuple[str, Path, Path | None]:
    """Return the template's label, the image and the table."""
    if not (match := _MODIFIERS.fullmatch(specification)):
        raise UsageError("--atlas needs a name or a file")
    name, entities = match[1], parse_entities(match[2].replace(":", "_"))
    space = entities.pop("space", None)
    if re.fullmatch(r"[A-Za-z0-9+]+", name):
        spaces = [space] if space else default_spaces
        return fetch_atlas_files(spaces, name, entities)
    if not (path := Path(name).expanduser().absolute()).exists():
        raise MissingInputError.from_path(path)
    if entities:
        raise UsageError(f"a file takes only :space-TEMPLATE, not :{next(iter(entities))}", path)
    file_entities = parse_entities(path.name)
    if not (space := space or file_entities.get("space") or file_entities.get("tpl")):
        raise UsageError(
            f"the atlas's template is unknown; give it as FILE:space-{DEFAULT_TEMPLATE}, or in "
            "the file's name",
            path,
        )
    table_path = path.with_name(f"{remove_image_extension(path.name)}.tsv")
    inherited = (
        table
        for table in sorted(path.parent.glob("*_dseg.tsv"), key=lambda table: -len(table.name))
        if applies_to(parse_entities(table.name), file_entities)
    )
    if not table_path.exists() and not (table_path := next(inherited, table_path)).exists():
        raise MissingInputError("the atlas needs this table of index and name", table_path)
    return space, path, table_path


def _fetch_default_template(label: str) -> Template:
    """Fetch a template at ``res-2``, which registers faster, or else at its default resolution."""
    space = label.replace("+", ":cohort-")
    try:
        return fetch_templates([f"{space}:res-2"])[0]
    except UsageError:
        return fetch_templates([space])[0]


def _read_atlas(path: Path, table_path: Path | None, template: Template) -> Atlas:
    labels, grid = read_labels(path)
    indices = find_unique_labels(labels) - {0}
    names = _read_names(table_path) if table_path else {i: f"label-{i}" for i in sorted(indices)}
    if unnamed := sorted(indices - names.keys()):
        raise InputError(
            f"{len(unnamed)} labels of {path.name} have no row, the first being {unnamed[0]}",
            table_path,
        )
    if (overlap := _measure_brain_overlap(labels, grid, template)) < _MIN_BRAIN_OVERLAP:
        raise InputError(
            f"{format_exceeding(overlap, _MIN_BRAIN_OVERLAP, '.0%')} of the atlas lies in the "
            f"brain of {template.label}, and the limit is {_MIN_BRAIN_OVERLAP:.0%}; check that it "
            "is in that space",
            path,
        )
    _check_sides(labels, grid, names, template, table_path)
    entities = parse_entities(path.name)
    if entities.get("atlas") == "Schaefer2018" and re.fullmatch(r"\d+n", entities.get("seg", "")):
        # One label, and so the same columns, with either of TemplateFlow's spellings
        entities["seg"] = f"{entities.pop('scale', '')}Parcels{entities['seg'][:-1]}Networks"
    parts = [entities[key] for key in _NAME_ENTITIES if key in entities] or [
        part
        for part in remove_image_extension(path.name).split("_")
        if part != "dseg" and not part.startswith(("tpl-", "space-", "res-"))
    ]
    label = re.sub(r"[^A-Za-z0-9]", "", "".join(parts)) or "custom"
    return Atlas(label, path, compute_sha256(path), names, template)


def _read_names(path: Path) -> dict[int, str]:
    columns, rows = read_tsv(path, "index", ["name", "label"])
    if not (name_column := next((name for name in ("name", "label") if name in columns), None)):
        raise InputError("the first line must name a column name, between tabs", path)
    names: dict[int, str] = {}
    for line_number, row in rows.items():
        match = re.fullmatch(r"([0-9]+)(\.0*)?", text := row["index"])
        if not match or int(match[1]) in names:
            raise InputError(
                f"line {line_number} has the index {text!r}; expected a unique integer >= 0", path
            )
        names[int(match[1])] = row[name_column]
    return {index: name for index, name in names.items() if index}


def _measure_brain_overlap(labels: np.ndarray, grid: Grid, template: Template) -> float:
    """Return the fraction of the labeled voxels that lie in the template's brain mask."""
    mask = read_volume(template.mask)[0]
    mapping = np.linalg.solve(Grid.from_image(mask).affine, grid.affine)
    points = np.rint(apply_affine(mapping, np.argwhere(labels))).astype(int)
    inside = points[((points >= 0) & (points < mask.shape)).all(axis=1)]
    return np.count_nonzero(get_data(mask)[tuple(inside.T)]) / len(points)


def _check_sides(
    labels: np.ndarray, grid: Grid, names: dict[int, str], template: Template, path: Path | None
) -> None:
    """Raise InputError, which names the table at ``path``, if sided names contradict the image."""
    mask = read_volume(template.mask)[0]
    midline = apply_affine(mask.affine, np.argwhere(get_data(mask)).mean(axis=0))[0]
    points = np.argwhere(labels)
    indices = labels[tuple(points.T)]
    counts = np.bincount(indices)
    offsets = np.bincount(indices, apply_affine(grid.affine, points)[:, 0] - midline) / counts.clip(
        1
    )
    # Whether each label that a word, or else a single letter, gives a side lies on the other
    by_word: dict[int, bool] = {}
    by_letter: dict[int, bool] = {}
    for index in np.flatnonzero(counts).tolist():
        words = re.findall(
            r"[a-z0-9]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", names[index]).lower()
        )
        for table, tokens, results in (
            (_SIDE_WORDS, words, by_word),
            (_SIDE_LETTERS, words[:1] + words[-1:], by_letter),
        ):
            if len(sides := {table[token] for token in tokens if token in table}) == 1:
                results[index] = (
                    offsets[index] * (1 if "left" in sides else -1) > _MAX_WRONG_SIDE_MM
                )
                break
    # An L may also stand for lateral, and an R for rostral
    if sum(by_letter.values()) > len(by_letter) / 2:
        by_word |= by_letter
    if wrong := [index for index, is_wrong in by_word.items() if is_wrong]:
        side = "right" if offsets[wrong[0]] > 0 else "left"
        raise InputError(
            f"left and right are exchanged in {len(wrong)} labels: the center of {wrong[0]}, "
            f"{names[wrong[0]]}, lies {abs(offsets[wrong[0]]):.0f} mm to the {side} of the "
            "midline; correct the names, or the image's orientation",
            path,
        )

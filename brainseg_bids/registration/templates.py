"""Templates from TemplateFlow, fetched and checked before any work starts."""

import io
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from filelock import FileLock

from brainseg_bids.entities import applies_to, normalize_atlas_entities, parse_entities
from brainseg_bids.errors import InputError, MissingInputError, UsageError
from brainseg_bids.files import compute_sha256
from brainseg_bids.image.reading import read_volume

# fMRIPrep's names for the scan's own grid, on which the maps are always written
_NATIVE_SPACES = ("anat", "T1w")
# TemplateFlow has volumes for fsaverage too, but in fMRIPrep these names select surfaces
_SURFACE_PREFIXES = ("fsaverage", "fsnative", "fsLR", "onavg")
# A cache is often shared, and locking needs write access to the lock file
_LOCK_MODE = 0o666
_GRID_ENTITIES = ("tpl", "cohort", "res")
_T1W_QUERY = {"suffix": "T1w", "desc": None, "atlas": None, "label": None, "space": None}
_MASK_QUERIES = ({"desc": "brain", "label": None}, {"label": "brain", "desc": None})


@dataclass(frozen=True)
class Template:
    """A template whose files are in the cache.

    Attributes
    ----------
    label : str
        The value of the ``space`` entity.
    t1w, mask : Path
        The registration target and its brain mask.
    grids : dict of str to Path
        The images whose grids the maps are written on, by ``res`` label ("" for none).
    hashes : dict of str to str
        The SHA-256 of ``t1w`` and ``mask``, by file name.
    """

    label: str
    t1w: Path
    mask: Path
    grids: dict[str, Path]
    hashes: dict[str, str]


def fetch_templates(spaces: Iterable[str]) -> list[Template]:
    """Return the templates of ``spaces``, such as ``MNI152NLin2009cAsym:res-2``.

    Files that the cache lacks are downloaded.

    Raises
    ------
    UsageError
        If a name is not that of a volumetric template with a T1w image and a brain mask.
    MissingInputError
        If a download fails.
    """
    resolutions: dict[tuple[str, str], set[str]] = defaultdict(set)
    for space in spaces:
        if space not in _NATIVE_SPACES:
            name, modifiers = _parse_space(space)
            for cohort in modifiers["cohort"] or [""]:
                resolutions[name, cohort].update(modifiers["res"] or [""])
    if not resolutions:
        return []
    with _open_client() as client:
        return [
            _fetch_template(client, *key, sorted(requested))
            for key, requested in resolutions.items()
        ]


def fetch_atlas_files(
    spaces: Sequence[str], name: str, entities: Mapping[str, str]
) -> tuple[str, Path, Path | None]:
    """Fetch an atlas from the first of the template labels ``spaces`` that has it.

    Parameters
    ----------
    name
        The value of its ``atlas`` entity, or else of ``seg`` or ``desc``.
    entities
        Further entities of its file name. Without ``res``, the finest resolution is taken.

    Returns
    -------
    tuple
        The template's label, the label image, and its table if TemplateFlow has one.
    """
    known_names: set[str] = set()
    with _open_client() as client:
        for space in spaces:
            template, _, cohort = space.partition("+")
            paths = client.ls(template=template, cohort=cohort or None, suffix="dseg")
            images = [path for path in paths if path.name.endswith(".nii.gz")]
            known_names.update(filter(None, map(_get_atlas_name, images)))
            if not (images := [path for path in images if _get_atlas_name(path) == name]):
                continue
            image = _select_atlas_image(images, name, entities)
            tables = [
                path
                for path in paths
                if path.suffix == ".tsv" and _get_atlas_name(path) == name
                if applies_to(_parse_atlas_entities(path), _parse_atlas_entities(image))
            ]
            table = max(
                tables,
                key=lambda path: (len(_parse_atlas_entities(path)), _is_cached(path)),
                default=None,
            )
            for path in filter(None, (image, table)):
                _fetch_file(client, client.cache.layout.parse_file_entities(path), path)
            return space, image, table
    raise UsageError(
        f"TemplateFlow has no atlas {name} in {' or '.join(spaces)}; there are: "
        f"{', '.join(sorted(known_names)) or 'none'}. Add :space-TEMPLATE for another template"
    )


def _get_atlas_name(path: Path) -> str | None:
    entities = parse_entities(path.name)
    return entities.get("atlas") or entities.get("seg") or entities.get("desc")


def _select_atlas_image(images: list[Path], name: str, entities: Mapping[str, str]) -> Path:
    def format_specification(path: Path) -> str:
        items = _parse_atlas_entities(path).items()
        modifiers = [f"{k}-{v}" for k, v in items if k not in _GRID_ENTITIES and v != name]
        return ":".join([name, *modifiers])

    def is_match(path: Path) -> bool:
        actual, expected = _parse_atlas_entities(path), normalize_atlas_entities(entities)
        return all(actual.get(k, "").lstrip("0") == v.lstrip("0") for k, v in expected.items())

    matches = list(filter(is_match, images))
    if len(set(map(format_specification, matches))) != 1:
        choices = sorted(set(map(format_specification, matches or images)))
        raise UsageError(f"give the atlas as one of: {', '.join(choices)}")
    # An updated cache lists a file under both spellings
    return min(
        matches,
        key=lambda path: (parse_entities(path.name).get("res", "").zfill(2), not _is_cached(path)),
    )


def _parse_atlas_entities(path: Path) -> dict[str, str]:
    return normalize_atlas_entities(parse_entities(path.name))


def _is_cached(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


@contextmanager
def _open_client() -> Iterator[Any]:
    """Yield a TemplateFlow client, while holding the lock of its cache."""
    if not all(map(find_spec, ("h5py", "SimpleITK", "templateflow"))):
        raise UsageError(
            '--output-spaces and --atlas need an extra: pip install ".[registration]" in a clone'
        )
    client = _create_client()
    with ExitStack() as stack:
        # TemplateFlow downloads straight to the final name, so concurrent jobs need a lock.
        # A user who cannot open the lock file can still read the cache
        with suppress(OSError):
            lock_path = client.cache.config.root / ".brainseg.lock"
            stack.enter_context(FileLock(lock_path, mode=_LOCK_MODE))
        yield client


def _parse_space(space: str) -> tuple[str, dict[str, list[str]]]:
    name, *parts = space.split(":")
    if name.startswith(_SURFACE_PREFIXES):
        raise UsageError(
            f"{name} is a surface space, and only volumes are written; give a volumetric template, "
            "such as MNI152NLin2009cAsym or MNI152NLin2009aSym"
        )
    modifiers: dict[str, list[str]] = {"res": [], "cohort": []}
    for key, _, value in (part.partition("-") for part in parts):
        if (key, value) == ("res", "native"):
            modifiers[key].append("")
        elif key in modifiers and value.isascii() and value.isdigit():
            modifiers[key].append(str(int(value)))
        else:
            raise UsageError(f"{space!r} is not a space of the form TEMPLATE[:cohort-N][:res-N]")
    return name, modifiers


def _create_client() -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            # The import fills an empty cache with a list of every template's files
            from templateflow import TemplateFlowClient
    except OSError as error:
        raise UsageError(
            f"TemplateFlow cannot make its cache ({error}); set TEMPLATEFLOW_HOME to a directory "
            "that holds the templates or can be written to"
        ) from None
    return TemplateFlowClient()


def _fetch_template(client: Any, name: str, cohort: str, requested: list[str]) -> Template:
    query: dict[str, Any] = {"template": name, "extension": ".nii.gz"}
    t1w_entities = [parse_entities(path.name) for path in client.ls(**query, **_T1W_QUERY)]
    if not t1w_entities:
        known_names = ", ".join(client.templates(suffix="T1w"))
        raise UsageError(
            f"no template {name} with a T1w image; there are {known_names}",
            client.cache.config.root,
        )
    if cohort not in (cohorts := {entry.get("cohort", "") for entry in t1w_entities}):
        raise UsageError(
            f"{name} is not there in that cohort; {_format_choices('cohort', cohorts)}"
        )
    query["cohort"] = cohort or None
    available = {str(int(entry["res"])) if "res" in entry else "" for entry in t1w_entities}
    if set(requested) - available - {""}:
        raise UsageError(
            f"{name} is not there at that resolution; {_format_choices('res', available)}"
        )
    default = "1" if "1" in available else min(available)

    def build_query(label: str) -> dict[str, Any]:
        return query | {"resolution": int(label or default) if label or default else None}

    grids = {label: _fetch_file(client, build_query(label) | _T1W_QUERY) for label in requested}
    # Resolutions are numbered from 1 mm upwards; the few finer ones come last
    target_resolution = min(requested, key=lambda label: label or default)
    for entities in _MASK_QUERIES:
        mask_query = build_query(target_resolution) | entities | {"suffix": "mask", "atlas": None}
        if client.ls(**mask_query):
            target = grids[target_resolution], _fetch_file(client, mask_query)
            hashes = {path.name: compute_sha256(path) for path in target}
            return Template(f"{name}+{cohort}" if cohort else name, *target, grids, hashes)
    raise UsageError(f"{name} has no brain mask at that resolution, and registration needs one")


def _format_choices(key: str, values: set[str]) -> str:
    options = [f":{key}-{value}" for value in sorted(values) if value]
    return f"give {' or '.join(options)}" if options else f"leave out :{key}"


def _fetch_file(client: Any, query: dict[str, Any], path: Path | None = None) -> Path:
    """Download ``path``, by default the first match of ``query``, unless it is cached."""
    path = path or client.ls(**query)[0]
    if not _is_cached(path):
        try:
            # It would draw a progress bar in the job's log
            with redirect_stderr(io.StringIO()):
                client.get(**query)
        except (OSError, RuntimeError) as error:
            raise MissingInputError(
                f"not fetched yet, and the download failed ({type(error).__name__}); run the same "
                "command with --dry-run where there is a network, with TEMPLATEFLOW_HOME set to a "
                "writable directory that both machines see",
                path,
            ) from None
    try:
        if path.suffix == ".gz":
            read_volume(path)
    except InputError:
        raise InputError("a damaged download; empty the file to fetch it again", path) from None
    return path

"""Phantoms on disk: a BIDS dataset in ``bids``, and its truth as derivatives in ``truth``."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from brainseg_bids.bids.description import get_generator_name, read_description, write_description
from brainseg_bids.errors import OutputError
from brainseg_bids.files import write_atomically, write_json, write_text
from brainseg_bids.image.grids import get_data, make_image_like
from brainseg_bids.image.writing import write_image
from brainseg_bids.labels import Tissue
from brainseg_bids.synthesis.design import StudyVisit
from brainseg_bids.synthesis.phantom import CONTRASTS, Phantom
from brainseg_bids.tsv import format_tsv

_GENERATOR_NAME = "brainseg simulate"
# Bias fields are rounded to this step, so that they compress
_FIELD_STEP = 2**-12
_README = """Simulated MR heads. In acq-n3f40, noise is 3% of white matter's signal, and the bias
field spans 40% within the brain. The true tissues and fields are in the directory "truth".
"""
_PARTICIPANT_COLUMNS = {
    "age": {"Description": "Age at the first session", "Units": "year"},
    "sex": {"Description": "Sex", "Levels": {"F": "female", "M": "male"}},
}


def check_output_available(root: Path, stems: list[str], *, overwrite: bool) -> None:
    """Raise if writing these phantoms would mix with other data or replace a scan."""
    for directory in (root / "bids", root / "truth"):
        is_simulated = get_generator_name(read_description(directory)) == _GENERATOR_NAME
        if not is_simulated and any(directory.glob("[!.]*")):
            raise OutputError("this directory holds other data; choose another", directory)
    for stem in stems:
        if not overwrite and (path := _get_image_path(root / "bids", stem, "T1w")).exists():
            raise OutputError("already there; choose another directory, or give --overwrite", path)


def check_no_other_scans(root: Path, stems: list[str]) -> None:
    """Raise if ``root`` has a scan that a study's tables, which cover ``stems``, would omit."""
    expected = {_get_image_path(root / "bids", stem, "T1w") for stem in stems}
    if others := sorted(set(root.glob("bids/sub-*/**/*_T1w.nii.gz")) - expected):
        raise OutputError("this scan is not part of the study; choose another directory", others[0])


def write_descriptions(root: Path) -> None:
    """Write the description, README and inherited sidecars of both datasets."""
    generator = [{"Name": _GENERATOR_NAME}]
    write_description(root / "bids", "Phantoms", "raw", GeneratedBy=generator)
    write_description(root / "truth", "Phantoms", "derivative", GeneratedBy=generator)
    for readme in root / "bids" / "README", root / "truth" / "README":
        if not readme.exists():
            write_text(readme, _README)
    # BIDS requires this key of a derived anatomical image. Every bias field inherits it
    for contrast in CONTRASTS:
        write_json(root / "truth" / f"desc-biasfield_{contrast}.json", {"SkullStripped": False})


def write_participants(root: Path, visits: Sequence[StudyVisit]) -> None:
    """Write ``participants.tsv``, and each participant's ``sessions.tsv`` if there are sessions."""
    rows: list[tuple[object, ...]] = [("participant_id", *_PARTICIPANT_COLUMNS)]
    for participant_id, group in groupby(visits, lambda visit: visit.participant_id):
        sessions = list(group)
        rows.append((participant_id, sessions[0].age, sessions[0].sex))
        if sessions[0].session_id:
            write_text(
                root / "bids" / participant_id / f"{participant_id}_sessions.tsv",
                format_tsv([("session_id", "age"), *((v.session_id, v.age) for v in sessions)]),
            )
    write_text(root / "bids" / "participants.tsv", format_tsv(rows))
    write_json(root / "bids" / "participants.json", _PARTICIPANT_COLUMNS)


def write_true_volumes(
    root: Path, visits: Sequence[StudyVisit], volumes: Sequence[Mapping[str, float]]
) -> None:
    """Write ``truth/volumes.tsv``, with a row for each visit. ``volumes`` are in mL, by column."""
    rows = (
        (visit.participant_id, visit.session_id, visit.age, *row.values())
        for visit, row in zip(visits, volumes, strict=True)
    )
    header = ("participant_id", "session_id", "age", *volumes[0])
    write_text(root / "truth" / "volumes.tsv", format_tsv([header, *rows], ".3f"))
    write_text(root / "truth" / ".bidsignore", "volumes.tsv\n")


def write_phantom(root: Path, stem: str, phantom: Phantom) -> Path:
    """Write a phantom's scans and truth, and return the path of the T1w, which is written last."""
    truth = {"dseg": phantom.dseg, "desc-brain_mask": phantom.mask}
    for name, field in phantom.fields.items():
        rounded = np.rint(get_data(field) / _FIELD_STEP) * _FIELD_STEP
        truth[f"desc-biasfield_{name}"] = make_image_like(rounded, field)
    for tissue, fraction in zip(Tissue, get_data(phantom.fractions), strict=True):
        truth[f"label-{tissue.name}_probseg"] = make_image_like(fraction, phantom.dseg)
    images = {
        _get_image_path(root / "truth", stem, ending): image for ending, image in truth.items()
    }
    images |= {
        _get_image_path(root / "bids", stem, name): phantom.scans[name] for name in ("T2w", "T1w")
    }
    _get_image_path(root / "bids", stem, "T1w").unlink(missing_ok=True)
    for path, image in images.items():
        with write_atomically(path) as temporary_path:
            write_image(temporary_path, image)
    return path


def _get_image_path(dataset: Path, stem: str, ending: str) -> Path:
    directories = (part for part in stem.split("_") if part.startswith(("sub-", "ses-")))
    return dataset.joinpath(*directories, "anat", f"{stem}_{ending}.nii.gz")

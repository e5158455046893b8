"""Build the tissue cases from traced scans and BrainWeb's models. See docs/accuracy.md."""

import json
import zlib
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import nibabel as nb
import numpy as np
from cases import load_voxels
from scipy import ndimage

# Noise in % of white matter, and the range of the bias field in %
CONDITIONS = [(3, 0), (5, 0), (7, 0), (3, 40), (3, 80), (3, 100), (9, 40)]
# Of BrainWeb's classes: background, CSF, GM, WM, fat, muscle, skin, skull, vessel, connective
# tissue, dura and marrow
SIGNALS = {
    "T1w": [0, 0.28, 0.74, 1.0, 1.35, 0.58, 0.72, 0.10, 0.60, 0.90, 0.50, 0.85],
    "T2w": [0, 2.70, 1.35, 1.0, 0.80, 0.45, 0.70, 0.10, 0.30, 0.70, 0.50, 0.75],
}
GM_WM_CSF_VESSEL = (2, 3, 1, 8)
# Neuromorphometrics' caudate, pallidum, putamen and thalamus
DEEP_LABELS = [36, 37, *range(55, 61)]
# The number of the first scan of each rescan's participant
FIRST_SCANS = {"1023": "1003", "1024": "1004"}


class CaseImages(NamedTuple):
    """``scans`` and ``truth`` hold arrays by the suffix of their files."""

    name: str
    affine: np.ndarray
    scans: dict[str, np.ndarray]
    truth: dict[str, np.ndarray]


def build_cases(source_directory: Path, case_directory: Path) -> None:
    """Write ``bids/`` and ``truth/``. The result is the same on every run."""
    models = sorted(source_directory.glob("brainweb/subject*_crisp.nii.gz"))
    if not models:
        raise SystemExit(f"{source_directory} has no brainweb/subject*_crisp.nii.gz")
    for model, (noise, bias) in zip(cycle(models), CONDITIONS):
        write_case(simulate_case(model, noise, bias, has_skull=False), case_directory)
    for model in models:
        write_case(simulate_case(model, 3, 40, has_skull=True), case_directory)
    for case in read_traced_cases(source_directory / "manual"):
        write_case(case, case_directory)
    description = {"Name": "Accuracy cases", "BIDSVersion": "1.10.0", "DatasetType": "raw"}
    (case_directory / "bids/dataset_description.json").write_text(json.dumps(description))


def simulate_case(path: Path, noise: int, bias: int, *, has_skull: bool) -> CaseImages:
    """Image a 0.5 mm model at 1 mm, with partial volumes, a bias field and Rician noise."""
    number = path.name.removeprefix("subject").partition("_")[0]
    name = f"sub-{'head' if has_skull else 'phantom'}{number}_acq-n{noise}f{bias}"
    model, rng = load_voxels(path), np.random.default_rng(zlib.crc32(name.encode()))
    affine = nb.load(path).affine @ nb.affines.from_matvec(2 * np.eye(3), [0.5] * 3)
    gm, wm, csf, vessel = (average_blocks(model == label) for label in GM_WM_CSF_VESSEL)
    mask = ndimage.binary_fill_holes(gm + wm + csf > 0.5)
    scans, fields = {}, {}
    for suffix, signal in SIGNALS.items():
        fields[suffix] = sample_bias_field(mask, bias, rng)
        real, imaginary = rng.normal(0, noise / 100, (2, *mask.shape))
        ideal = average_blocks(np.float32(signal)[model]) * fields[suffix]
        image = np.hypot(ideal + real, imaginary) * (1 if has_skull else mask)
        scans[suffix] = np.round(image * 400).astype(np.int16)

    fractions = np.stack([gm, wm, csf], axis=-1)
    ranked = np.sort(fractions, axis=-1)
    points = nb.affines.apply_affine(affine, np.stack(np.indices(mask.shape), axis=-1))
    # BrainWeb calls much of the thalamus and the pallidum WM
    nuclei = np.square((points - (0, -14, 1)) / (34, 29, 19)).sum(axis=-1) < 1
    is_tie = mask & (ranked[..., 2] == ranked[..., 1])
    truth = {
        "dseg": np.uint8((fractions.argmax(axis=-1) + 1) * mask),
        "mask": np.uint8(mask),
        "unscored": np.uint8(nuclei | (vessel >= 0.25) | is_tie),
        "nuclei": np.uint8(nuclei),
        "fractions": fractions,
        "bias": np.float32(fields["T1w"] * mask),
    }
    return CaseImages(name, affine, scans, truth)


def average_blocks(volume: np.ndarray) -> np.ndarray:
    x, y, z = (size // 2 for size in volume.shape)
    return volume.reshape(x, 2, y, 2, z, 2).mean(axis=(1, 3, 5), dtype=np.float32)


def sample_bias_field(mask: np.ndarray, percent: float, rng: np.random.Generator) -> np.ndarray:
    """Return a smooth field that is no polynomial, and spans 1 ± ``percent`` / 200 in ``mask``."""
    axes = np.ix_(*(np.linspace(-1, 1, size) for size in mask.shape))
    field = np.zeros(mask.shape)
    for _ in range(5):
        squares = sum((axis - c) ** 2 for axis, c in zip(axes, rng.uniform(-1, 1, 3), strict=True))
        field += rng.normal() * np.exp(-squares / rng.uniform(0.7, 1.6))
    field = (field - field[mask].min()) / np.ptp(field[mask]) - 0.5
    return np.clip(1 + field * percent / 100, 0.2, None)


def read_traced_cases(directory: Path) -> Iterator[CaseImages]:
    for t1w in sorted(directory.glob("*_T1w.nii.gz")):
        number = t1w.name.partition("_")[0]
        name = f"sub-manual{FIRST_SCANS.get(number, number)}_ses-{1 + (number in FIRST_SCANS)}"
        structures = load_voxels(directory / f"{number}_structures.nii.gz")
        truth = {
            "dseg": np.uint8([0, 3, 1, 2])[
                np.uint8(load_voxels(directory / f"{number}_seg.nii.gz"))
            ],
            "deep": np.uint8(np.isin(structures, DEEP_LABELS)),
            "structures": np.uint8(structures),
        }
        yield CaseImages(name, nb.load(t1w).affine, {"T1w": np.float32(load_voxels(t1w))}, truth)


def write_case(case: CaseImages, case_directory: Path) -> None:
    parts = [part for part in case.name.split("_") if part.startswith(("sub-", "ses-"))]
    for directory, volumes in [
        (case_directory.joinpath("bids", *parts, "anat"), case.scans),
        (case_directory / "truth", case.truth),
    ]:
        directory.mkdir(parents=True, exist_ok=True)
        for suffix, voxels in volumes.items():
            image = nb.Nifti1Image(voxels, case.affine)
            image.set_qform(case.affine, "scanner")
            image.set_sform(case.affine, "scanner")
            image.header.set_xyzt_units("mm")
            image.to_filename(directory / f"{case.name}_{suffix}.nii.gz")

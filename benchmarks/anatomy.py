"""The tables of volumes, structures, parcels, lesions and contrasts. See docs/accuracy.md."""

import json
from functools import cache
from itertools import cycle
from pathlib import Path

import numpy as np
from build_cases import FIRST_SCANS
from cases import (
    compare_labels,
    compute_dice,
    compute_percent_difference,
    format_markdown_table,
    load_voxels,
)
from scipy import ndimage

from brainseg_bids import segment
from brainseg_bids.image.grids import get_data
from brainseg_bids.labels import Tissue
from brainseg_bids.morphometry.regions import PARCELS
from brainseg_bids.synthesis.phantom import Anatomy

# The left and the right label: FreeSurfer's, which are ours, and Neuromorphometrics'
STRUCTURES = {
    "Thalamus": ((10, 49), (60, 59)),
    "Caudate": ((11, 50), (37, 36)),
    "Putamen": ((12, 51), (58, 57)),
    "Pallidum": ((13, 52), (56, 55)),
    "Hippocampus": ((17, 53), (48, 47)),
    "Amygdala": ((18, 54), (32, 31)),
    "Lateral ventricle": ((4, 43), (52, 51)),
}
LABELS, TRACED_LABELS = np.swapaxes(list(STRUCTURES.values()), 0, 1).reshape(2, -1)
MIN_LESION_VOXELS = 10
TRAINING_MAP_NUMBERS = range(11, 21)
NOISE_PERCENTS = (3, 5, 7, 9)


@cache
def compute_maps(scan: Path) -> dict[str, np.ndarray]:
    """Segment ``scan`` alone, and keep only what the tables need."""
    result = segment(scan)
    images = {"dseg": result.dseg, "structures": result.structures, "wmh": result.wmh}
    return {name: get_data(image) for name, image in images.items() if image is not None}


@cache
def measure_cortex(scan: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the parcel image and the thickness of ``PARCELS``, from voxels and from surfaces."""
    result, measurements = segment(scan), []
    for cortex in result.add_morphometry().morphometry, result.add_surfaces().morphometry:
        thickness = [cortex.metadata["ParcelThickness"][parcel.key] for parcel in PARCELS]
        measurements.append((get_data(cortex.parcels), np.array(thickness, float)))
    return measurements


def find_references(directory: Path, suffix: str, contrast: str) -> list[tuple[Path, Path]]:
    """Return each ``<name>_<suffix>`` in ``directory``, after the scan that it belongs to."""
    if not (paths := sorted(directory.glob(f"*_{suffix}"))):
        raise SystemExit(f"{directory} has no *_{suffix}")
    return [(p.with_name(p.name.replace(suffix, f"{contrast}.nii.gz")), p) for p in paths]


def list_rescans(source_directory: Path) -> list[list[Path]]:
    """Return the two T1w images of each person who was scanned twice."""
    pairs = FIRST_SCANS.items()
    return [[source_directory / f"manual/{number}_T1w.nii.gz" for number in p] for p in pairs]


def format_volume_table(source_directory: Path) -> str:
    """Format the signed volume errors of phantoms that are simulated from training maps."""
    noise_percents, errors = [], []
    for number, noise in zip(TRAINING_MAP_NUMBERS, cycle(NOISE_PERCENTS)):
        anatomy = Anatomy.from_labels(source_directory / f"synthseg/training_seg_{number}.nii.gz")
        actual = segment(anatomy.simulate_scan(noise, bias=40, stripped=True).scans["T1w"]).volumes
        expected = anatomy.fractions.sum(axis=(1, 2, 3), dtype=float) * anatomy.grid.voxel_ml
        noise_percents.append(noise)
        errors.append(
            [100 * (actual[t.name] / expected[t - 1] - 1) for t in (Tissue.GM, Tissue.WM)]
        )
    rows = []
    for noise in NOISE_PERCENTS:
        selected = np.compress(np.equal(noise_percents, noise), errors, axis=0)
        rows.append([noise, len(selected), *selected.mean(axis=0)])
    rows.append(["Mean absolute error", len(errors), *np.abs(errors).mean(axis=0)])
    return format_markdown_table(["Noise, %", "Phantoms", "GM error, %", "WM error, %"], rows)


def format_structure_table(source_directory: Path) -> str:
    columns = []
    for name, expected_labels in ("manual", TRACED_LABELS), ("freesurfer", LABELS):
        scores = []
        for scan, path in find_references(source_directory / name, "structures.nii.gz", "T1w"):
            actual = compute_maps(scan)["structures"]
            comparison = compare_labels(actual, load_voxels(path), LABELS, expected_labels)
            scores.append(np.transpose([comparison["dice"], comparison["volume_error_percent"]]))
        means = np.reshape(scores, (-1, len(STRUCTURES), 2, 2)).mean(axis=(0, 2))
        columns += [[*column, column.mean()] for column in means.T]
    header = ["Structure", "Tracings, Dice", "Bias, %", "FreeSurfer, Dice", "Bias, %"]
    table = format_markdown_table(header, zip([*STRUCTURES, "Mean"], *columns, strict=True))

    def count_voxels(scan: Path) -> np.ndarray:
        return np.bincount(compute_maps(scan)["structures"].ravel())[LABELS]

    pairs = list_rescans(source_directory)
    rescans = [compute_percent_difference(*map(count_voxels, pair)) for pair in pairs]
    return f"{table}\n\nRescan difference of the structures: {np.mean(rescans):.2f}%"


def format_parcel_table(source_directory: Path) -> str:
    directory, labels = source_directory / "freesurfer", [parcel.labels[0] for parcel in PARCELS]
    is_entorhinal = np.array([parcel.key.endswith("entorhinal") for parcel in PARCELS])
    rows = []
    for scan, path in find_references(directory, "structures.nii.gz", "T1w"):
        expected = load_voxels(path)
        scores = (compare_labels(actual, expected, labels) for actual, _ in measure_cortex(scan))
        rows.append((scan.name, "parcel Dice", *(score["dice"].mean() for score in scores)))
    for scan, path in find_references(directory, "thickness.json", "T1w"):
        reference = json.loads(path.read_text())
        expected = [reference[str(label)] for label in labels]
        actual = np.array([thickness for _, thickness in measure_cortex(scan)])
        errors = actual - expected
        rows += [
            (scan.name, "thickness r", *np.corrcoef(expected, actual)[0, 1:]),
            (scan.name, "thickness offset, mm", *errors.mean(axis=1)),
            (scan.name, "entorhinal error, mm", *np.abs(errors[:, is_entorhinal]).mean(axis=1)),
        ]
    for pair in list_rescans(source_directory):
        first, second = (np.array([mm for _, mm in measure_cortex(scan)]) for scan in pair)
        differences = compute_percent_difference(first, second).mean(axis=1)
        rows.append((pair[0].name, "thickness rescan, %", *differences))
    return format_markdown_table(["Scan", "Measure", "--morphometry", "--surfaces"], rows)


def compute_detected_fraction(lesions: np.ndarray, other: np.ndarray) -> float:
    """Return the fraction of the components of ``lesions`` that overlap ``other``."""
    components = ndimage.label(lesions, np.ones((3, 3, 3)))[0][lesions]
    is_counted = np.bincount(components) >= MIN_LESION_VOXELS
    is_detected = np.bincount(components, other[lesions]) > 0
    return np.sum(is_counted & is_detected) / max(is_counted.sum(), 1)


def format_lesion_table(source_directory: Path) -> str:
    rows = []
    for name in "lesions", "contrasts", "thick":
        scores = []
        for scan, path in find_references(source_directory / name, "lesions.nii.gz", "FLAIR"):
            fractions = compute_maps(scan)["wmh"]
            masks = fractions > 0.5, load_voxels(path) > 0.5
            precision, recall = (compute_detected_fraction(*m) for m in (masks, masks[::-1]))
            f1 = 2 * precision * recall / max(precision + recall, 1e-9)
            volumes = fractions.sum(dtype=float), masks[1].sum()
            bias = 100 * (volumes[0] / volumes[1] - 1)
            scores.append((compute_dice(*masks), f1, compute_percent_difference(*volumes), bias))
        rows.append((name, *np.mean(scores, axis=0)))
    return format_markdown_table(["Scans", "Dice", "Lesion F1", "Volume error, %", "Bias, %"], rows)


def format_contrast_table(source_directory: Path) -> str:
    rows, tissues = [], [Tissue.GM, Tissue.WM]
    for contrast in "FLAIR", "T2w":
        scores = []
        for paths in find_references(source_directory / "contrasts", "T1w.nii.gz", contrast):
            actual, expected = (compute_maps(path) for path in paths)
            scores.append(
                [
                    compare_labels(actual[name], expected[name], labels)["dice"].mean()
                    for name, labels in (("dseg", tissues), ("structures", LABELS))
                ]
            )
        rows.append((contrast, *np.mean(scores, axis=0)))
    return format_markdown_table(["Contrast", "GM and WM Dice", "Structure Dice"], rows)


TABLES = {
    "structures": format_structure_table,
    "parcels": format_parcel_table,
    "lesions": format_lesion_table,
    "contrasts": format_contrast_table,
}

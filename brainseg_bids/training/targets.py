"""From one person's scans and label images to ``LabeledScan``s."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from brainseg_bids.bids.labelled import LabeledFiles
from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, get_data, resample_volume
from brainseg_bids.image.label_maps import read_labels
from brainseg_bids.image.reading import read_volume
from brainseg_bids.labels import Region
from brainseg_bids.limits import format_exceeding
from brainseg_bids.networks.contract import DIENCEPHALON_INDEX, LESION_INDEX
from brainseg_bids.pipeline import run_stages
from brainseg_bids.pipeline.stages.predict_prior import (
    find_brain_center,
    load_tissue_network,
    run_tissue_network,
)
from brainseg_bids.settings import Settings
from brainseg_bids.synthesis.label_schemes import read_tissues
from brainseg_bids.training.alignment import align_tissues
from brainseg_bids.training.labels import apply_structure_labels, apply_tissue_labels
from brainseg_bids.training.scans import LabeledScan

logger = logging.getLogger(__name__)

# The teacher is most accurate on the first of these, and lesions are traced on the first of those
_REFERENCE_ORDER = ("T1w", "FLAIR", "T2w", "PDw")
_LESION_ORDER = ("FLAIR", "T2w", "PDw", "T1w")
_MIN_CORRELATION = 0.6
# Where the teacher had no T1w, it only keeps the unlabeled classes from drifting
_WEAK_TEACHER_WEIGHT = 0.3
_LESION_CENTER_COUNT, _FALSE_LESION_CENTER_COUNT = 1500, 900


class _Prediction(NamedTuple):
    """One scan on the network's ``grid``, with the teacher's probabilities in 255ths."""

    native_grid: Grid
    grid: Grid
    image: np.ndarray
    center: np.ndarray
    classes: np.ndarray
    structures: np.ndarray

    def get_tissues(self) -> np.ndarray:
        """Return the fractions of cerebral WM, of the ventricles and of GM: (3, x, y, z)."""
        groups = [Region.CEREBRAL_WM, LESION_INDEX], [Region.VENTRICLES], [1, 2, 3]
        return np.array([self.classes[g].sum(axis=0, dtype=np.float32) / 255 for g in groups])


def load_labeled_scans(
    files: LabeledFiles,
    contrasts: tuple[str, ...],
    teachers: Mapping[str, Path],
    label_scheme: str,
    thread_count: int,
) -> list[LabeledScan]:
    """Return the person's scans of ``contrasts``, which share their targets.

    The targets are what the model ``teachers[contrast]`` finds in the person's best contrast,
    except where the label images say otherwise.
    """
    reference_contrast = min(files.images, key=_REFERENCE_ORDER.index)
    lesion_contrast = _find_lesion_contrast(files)
    predictions = {
        contrast: _predict_scan(path, contrast, teachers[contrast], thread_count)
        for contrast, path in files.images.items()
        if contrast in (*contrasts, reference_contrast, lesion_contrast)
    }
    reference = predictions[reference_contrast]
    to_reference = {
        contrast: np.eye(4)
        if prediction is reference
        else _align_scans(prediction, reference, files.images[contrast])
        for contrast, prediction in predictions.items()
    }
    classes, structures = _build_targets(files, reference, label_scheme)
    has_labels = bool(files.tissues or files.structures)
    is_reliable = has_labels or reference_contrast == "T1w"
    flair_probability = 0.45 if is_reliable else 0.9

    scans = []
    for contrast in (contrast for contrast in contrasts if contrast in predictions):
        prediction, lesions, centers = predictions[contrast], None, np.zeros((0, 3))
        if files.lesions and lesion_contrast:
            to_traced = np.linalg.solve(to_reference[lesion_contrast], to_reference[contrast])
            grid = Grid(prediction.grid.shape, predictions[lesion_contrast].grid.affine @ to_traced)
            lesions = _read_lesions(files.lesions, grid)
            centers = _sample_lesion_centers(lesions > 127, prediction.classes[LESION_INDEX] > 80)
        probability = flair_probability if contrast == "FLAIR" else 0.15
        scans.append(
            LabeledScan(
                contrast=contrast,
                image=prediction.image[..., None],
                lesions=None if lesions is None else lesions[..., None],
                classes=classes,
                structures=structures,
                to_targets=to_reference[contrast],
                weight=1 if is_reliable else _WEAK_TEACHER_WEIGHT,
                frequency=1 + is_reliable + 3 * has_labels,
                center=prediction.center,
                patch_centers=_find_patch_centers(prediction),
                lesion_centers=centers,
                lesion_probability=probability if len(centers) else 0,
            )
        )
    return scans


def _predict_scan(path: Path, contrast: str, teacher: Path, thread_count: int) -> _Prediction:
    settings = Settings(model=str(teacher), contrast=contrast)
    values = run_stages(
        ["conform", "locate"], {"t1w": path, "settings": settings, "threads": thread_count}
    )
    image, coarse_mask = values["levelled"], values["coarse_mask"]
    network = load_tissue_network(settings, thread_count)
    classes, structures = run_tissue_network(network, image, coarse_mask)
    assert structures is not None
    center = find_brain_center(image, coarse_mask)
    voxels = np.ascontiguousarray(get_data(image), np.float32)
    native_grid, grid = map(Grid.from_image, (values["native"], image))
    return _Prediction(native_grid, grid, voxels, center, classes, structures)


def _find_lesion_contrast(files: LabeledFiles) -> str | None:
    """Return the contrast of the scan on whose grid the lesions were traced."""
    if not files.lesions:
        return None
    grid = Grid.from_image(read_volume(files.lesions)[0])
    for contrast in sorted(files.images, key=_LESION_ORDER.index):
        if grid.matches(Grid.from_image(read_volume(files.images[contrast])[0])):
            return contrast
    raise InputError(f"its grid ({grid}) is not that of any of its scans", files.lesions)


def _align_scans(scan: _Prediction, reference: _Prediction, path: Path) -> np.ndarray:
    matrix, correlation = align_tissues(
        scan.get_tissues(), scan.grid, reference.get_tissues(), reference.grid
    )
    logger.info("%s: correlation %.2f with the reference scan", path.name, correlation)
    if not correlation >= _MIN_CORRELATION:
        raise InputError(
            "its tissues have a correlation of "
            f"{format_exceeding(correlation, _MIN_CORRELATION, '.2f')} with those of the scan of "
            f"the same name (minimum {_MIN_CORRELATION}); check that both are of one person",
            path,
        )
    return matrix


def _build_targets(
    files: LabeledFiles, reference: _Prediction, label_scheme: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``classes`` and ``structures`` of ``LabeledScan``."""

    def resample_labels(labels: np.ndarray, grid: Grid, path: Path) -> np.ndarray:
        if not grid.matches(reference.native_grid):
            raise InputError(f"its grid ({grid}) is not the scan's ({reference.native_grid})", path)
        return resample_volume(labels, grid, reference.grid, order=0)

    classes, structures = reference.classes.copy(), reference.structures.copy()
    if path := files.structures:
        apply_structure_labels(classes, structures, resample_labels(*read_labels(path), path), path)
    if path := files.tissues:
        apply_tissue_labels(classes, resample_labels(*read_tissues(path, label_scheme), path), path)
    return np.moveaxis(classes, 0, -1).copy(), np.moveaxis(structures, 0, -1).copy()


def _read_lesions(path: Path, grid: Grid) -> np.ndarray:
    """Return the fraction of lesion on ``grid``, in 255ths. An empty mask is a healthy brain."""
    image, _ = read_volume(path)
    mask = (get_data(image) > 0.5).astype(np.float32)
    return np.rint(255 * resample_volume(mask, Grid.from_image(image), grid)).astype(np.uint8, "C")


def _sample_lesion_centers(lesions: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return voxels of ``lesions``, and fewer of the teacher's false ones, favoring small ones."""
    rng, centers = np.random.default_rng(0), [np.zeros((0, 3), int)]
    for mask, count in [
        (lesions, _LESION_CENTER_COUNT),
        (predicted & ~lesions, _FALSE_LESION_CENTER_COUNT),
    ]:
        if mask.any():
            components = ndimage.label(mask)[0][mask]
            weights = np.bincount(components)[components] ** -0.35
            centers.append(rng.choice(np.argwhere(mask), count, p=weights / weights.sum()))
    return np.concatenate(centers)


def _find_patch_centers(prediction: _Prediction) -> tuple[np.ndarray, ...]:
    classes = prediction.classes[:, ::2, ::2, ::2].argmax(axis=0)
    is_limbic = (classes == Region.CEREBRAL_CORTEX) & (prediction.structures[0] < 128)
    is_deep = is_limbic | np.isin(classes, [Region.DEEP_GREY, DIENCEPHALON_INDEX])
    masks = classes > 0, is_deep, classes == Region.OUTER_CSF
    # A tightly stripped brain may have no outer CSF
    return tuple(2 * np.argwhere(mask if mask.any() else classes) for mask in masks)

"""Training patches cut from the user's own labeled scans."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, get_data, resample_volume
from brainseg_bids.image.morphology import make_slices
from brainseg_bids.labels import LESION, Region, Tissue
from brainseg_bids.networks.contract import DIENCEPHALON_INDEX, LESION_INDEX, SPECS, ModelSpec
from brainseg_bids.networks.mirroring import mirror_structures
from brainseg_bids.pipeline import run_stages
from brainseg_bids.pipeline.stages.predict_prior import run_tissue_network
from brainseg_bids.settings import Settings
from brainseg_bids.synthesis.acquisition import add_rician_noise, sample_smooth_field
from brainseg_bids.synthesis.label_schemes import read_tissues

_CLASSES = SPECS["tissue"].classes
# The classes that a voxel of each tissue may get. The first wins where the network saw none
_TISSUE_CLASSES = {
    Tissue.GM: [1, 2, 3, DIENCEPHALON_INDEX],
    Tissue.WM: [4, 5, 6, LESION_INDEX, DIENCEPHALON_INDEX],
    Tissue.CSF: [8, 7],
}
# Marks voxels that do not count in the loss
IGNORED_CLASS = 255
# Of the labeled GM and WM with the shipped network. A wrong label scheme gives far less
_MIN_AGREEMENT = 0.5


@dataclass(frozen=True)
class LabeledScan:
    """A scan as the tissue network reads it, with its targets.

    Attributes
    ----------
    image : (x, y, z) ndarray
    classes : (x, y, z) ndarray of uint8
        An index into the shipped network's classes, or ``IGNORED_CLASS``.
    structures : (channel, x / 2, y / 2, z / 2) ndarray of uint8
        The shipped network's structure probabilities, in 255ths.
    center : (3,) ndarray
    patch_centers : (n, 3) ndarray
        In voxels.
    """

    image: np.ndarray
    classes: np.ndarray
    structures: np.ndarray
    center: np.ndarray
    patch_centers: np.ndarray


def load_labeled_scan(t1w: Path, labels: Path, label_scheme: str, thread_count: int) -> LabeledScan:
    """The labels decide each voxel's tissue, and the shipped network its class within it."""
    tissues, grid = read_tissues(labels, label_scheme)
    values = run_stages(
        ["conform", "locate"], {"t1w": t1w, "settings": Settings(), "threads": thread_count}
    )
    if not grid.matches(scan_grid := Grid.from_image(values["native"])):
        raise InputError(f"its grid ({grid}) is not the scan's ({scan_grid})", labels)
    image = values["levelled"]
    probabilities, structures = run_tissue_network(
        image, values["coarse_mask"], Settings(), thread_count
    )
    assert structures is not None
    tissues = resample_volume(tissues, grid, Grid.from_image(image), order=0)

    # Most tracings leave the CSF around the brain unlabeled
    is_csf = probabilities[Region.OUTER_CSF] > 127
    classes = np.where(is_csf, np.uint8(Region.OUTER_CSF), np.uint8(0))
    classes[tissues == LESION] = IGNORED_CLASS
    for tissue, candidates in _TISSUE_CLASSES.items():
        selected = probabilities[:, tissues == tissue][candidates]
        classes[tissues == tissue] = np.take(candidates, selected.argmax(axis=0))
    is_brain = (tissues == Tissue.GM) | (tissues == Tissue.WM)
    agreement = np.mean(probabilities[:, is_brain].argmax(axis=0) == classes[is_brain])
    if not agreement >= _MIN_AGREEMENT:
        raise InputError(
            f"{agreement:.0%} of its GM and WM lies where the scan shows them, under the limit of "
            f"{_MIN_AGREEMENT:.0%}; check --labels, and that it belongs to this scan",
            labels,
        )
    indices = np.argwhere(classes)
    voxels = np.ascontiguousarray(get_data(image), np.float16)
    return LabeledScan(voxels, classes, structures, indices.mean(axis=0), indices[::50].copy())


def sample_scan_patch(
    rng: np.random.Generator, scan: LabeledScan, spec: ModelSpec, size: int
) -> dict[str, np.ndarray]:
    """Return a patch with a little more bias and noise and a changed contrast, and its targets."""
    patch_center = scan.patch_centers[rng.integers(len(scan.patch_centers))]
    # Even, so that the patch is aligned with the structures
    corner = (patch_center - size // 2).clip(0, np.array(scan.image.shape) - size) // 2 * 2
    box = make_slices(corner, corner + size)
    image, classes, center = scan.image[box], scan.classes[box], scan.center - corner
    structures = scan.structures[:, *make_slices(corner // 2, (corner + size) // 2)]
    if not spec.is_mirror_equivariant and rng.random() < 0.5:
        image, classes, center[0] = image[::-1], classes[::-1], size - 1 - center[0]
        structures = mirror_structures(structures)
    image = image.astype(np.float32) ** np.exp(rng.normal(0, 0.08))
    image *= np.exp(rng.normal(0, 0.03) + 0.02 * sample_smooth_field(rng, image.shape, 2))
    image = add_rician_noise(rng, image, 0.04 * rng.random() ** 2) * (image > 0)

    fractions = np.equal.outer(np.arange(len(_CLASSES)), classes).astype(np.float32)
    patch = {
        "image": spec.transform_intensity(image)[None].astype(np.float32),
        "position": spec.compute_position(image.shape, center + rng.normal(0, 3, 3)),
        "fractions": fractions[: len(spec.classes)],
    }
    if not spec.structure_groups:
        fractions[Region.CEREBRAL_WM] += fractions[LESION_INDEX]
        fractions[Region.DEEP_GREY] += fractions[DIENCEPHALON_INDEX]
        return patch
    # Without these targets, the structure outputs would drift as the shared layers change
    half = size // 2
    pooled = fractions.reshape(-1, half, 2, half, 2, half, 2).mean(axis=(2, 4, 6))
    parents = [pooled[_CLASSES.index(name)] for name in list(spec.structure_groups)[:-1]]
    parents.append(pooled[Region.CEREBRAL_CORTEX : Region.BRAINSTEM].sum(axis=0))
    return patch | {"structures": np.repeat(parents, spec.group_sizes, axis=0) * structures / 255}

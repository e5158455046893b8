"""Training patches of real scans, in a random pose and deformation."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage

from brainseg_bids.compilation import compile_kernel
from brainseg_bids.labels import Region
from brainseg_bids.networks.contract import LESION_INDEX, ModelSpec
from brainseg_bids.synthesis.patches import (
    sample_optional,
    sample_pose,
    sample_position_input,
    sample_positions,
)
from brainseg_bids.synthesis.render import interpolate_channel

_WARPS = ((25, 2.6), (9, 0.5))
# Interpolation smooths the noise, so some patches keep the scan's own voxels
_UNINTERPOLATED_PROBABILITY = 0.3
# Of a patch's center around the voxel that was drawn, as a fraction of the patch
_JITTER = 0.25
# Of the logarithm of the factor on contrasts above white matter
_BRIGHT_CONTRAST_SIGMA = 0.2
# The fraction of its contrast that a lesion may lose
_FADING_PROBABILITY, _MAX_FADING, _FADING_SIGMA_VOXELS = 0.4, 0.5, 1.5
# Decides where the teacher gives a false lesion no other class
_WM_SHARE = 0.01


@dataclass(frozen=True)
class LabeledScan:
    """A scan as the tissue network reads it, with its targets. Channels are the last axis.

    Attributes
    ----------
    contrast
        The BIDS suffix.
    image : (x, y, z, 1) ndarray of float32
    lesions : (x, y, z, 1) ndarray of uint8, or None
        The traced lesions on the grid of ``image``, in 255ths. They replace those of ``classes``.
    classes : (x, y, z, class) ndarray of uint8
        In 255ths, on the grid of the person's reference scan. An ignored voxel has only zeros.
    structures : (x / 2, y / 2, z / 2, channel) ndarray of uint8
        The probabilities within each structure group, in 255ths.
    to_targets : (4, 4) ndarray
        From the voxels of ``image`` to those of ``classes``.
    weight
        Of ``classes`` and ``structures`` in the loss.
    frequency
        How often the scan is drawn, relative to others.
    center : (3,) ndarray
    patch_centers : tuple of (n, 3) ndarray
        Voxels in the whole brain, in the deep structures, and at the dura.
    lesion_centers : (n, 3) ndarray
        Voxels in true and false lesions.
    lesion_probability
        The fraction of the patches outside pairs that lie at ``lesion_centers``.
    """

    contrast: str
    image: np.ndarray
    lesions: np.ndarray | None
    classes: np.ndarray
    structures: np.ndarray
    to_targets: np.ndarray
    weight: float
    frequency: float
    center: np.ndarray
    patch_centers: tuple[np.ndarray, ...]
    lesion_centers: np.ndarray
    lesion_probability: float


def sample_scan_patch(
    rng: np.random.Generator,
    scan: LabeledScan,
    spec: ModelSpec,
    size: int,
    center_probabilities: tuple[float, ...],
) -> dict[str, np.ndarray]:
    """Return a cube of ``size`` voxels with its targets, for ``Imager.synthesize_batch``."""
    candidates = scan.patch_centers[rng.choice(3, p=center_probabilities)]
    if center_probabilities[0] and rng.random() < scan.lesion_probability:
        candidates = scan.lesion_centers
    center = rng.choice(candidates) + size * rng.uniform(-_JITTER, _JITTER, 3)
    # A patch that is centered on the surface would be half air
    center = center.clip(0.4 * size, np.array(scan.image.shape[:3]) - 0.4 * size)
    if rng.random() < _UNINTERPOLATED_PROBABILITY:
        center, pose = np.floor(center) + 0.5, np.diag([rng.choice([-1.0, 1.0]), 1, 1])
        positions = sample_positions(rng, center, pose, size, ())
    else:
        pose = sample_pose(rng)
        positions = sample_positions(rng, center, pose, size, _WARPS)
    (image,) = _sample_volume(scan.image, positions)
    matrix = scan.to_targets[:3].astype(np.float32)
    target_positions = np.tensordot(matrix[:, :3], positions, 1) + matrix[:, 3, None, None, None]
    fractions = _sample_volume(scan.classes, target_positions) / 255
    if scan.lesions is not None:
        (lesions,) = _sample_volume(scan.lesions, positions) / 255
        replace_lesions(fractions, lesions)
    if scan.contrast != "T1w":
        image += _vary_contrast(rng, fractions[LESION_INDEX]) * (image - 1).clip(0)
    # Another scan of the person may show a part that was cut or stripped from this one
    fractions[:, image == 0] = np.eye(len(fractions), 1)

    structures = _sample_volume(scan.structures, (_pool_blocks(target_positions) - 0.5) / 2) / 255
    if np.linalg.det(pose) < 0:
        structures[-2:] = structures[:-3:-1].copy()
    pooled = _pool_blocks(fractions)
    parents = [pooled[spec.classes.index(name)] for name in list(spec.structure_groups)[:-1]]
    parents.append(pooled[Region.CEREBRAL_CORTEX : Region.BRAINSTEM].sum(0) + pooled[LESION_INDEX])
    return {
        "image": image,
        "position": sample_position_input(rng, scan.center - center, pose, spec, size),
        "fractions": fractions,
        "structures": np.repeat(parents, spec.group_sizes, axis=0) * structures,
        "weight": np.array(scan.weight, np.float32),
    }


def replace_lesions(fractions: np.ndarray, lesions: np.ndarray) -> None:
    """Replace the teacher's lesions in ``fractions`` (class, ...) by ``lesions``, in place.

    A false lesion goes to the teacher's other classes, since it may lie outside the white matter.
    """
    total = fractions.sum(axis=0)
    fractions[Region.CEREBRAL_WM] += _WM_SHARE * fractions[LESION_INDEX]
    fractions[LESION_INDEX] = 0
    fractions *= total * (1 - lesions) / np.maximum(fractions.sum(axis=0), 1e-9)
    fractions[LESION_INDEX] = lesions


def _vary_contrast(rng: np.random.Generator, lesions: np.ndarray) -> np.ndarray:
    """Return the relative change of each voxel's contrast with WM, which differs between sites.

    In some FLAIRs lesions are far brighter than cortex, and in others they are alike.
    """
    nearness = (2 * ndimage.gaussian_filter(lesions, _FADING_SIGMA_VOXELS)).clip(0, 1)
    fading = sample_optional(rng, _FADING_PROBABILITY, 0, _MAX_FADING)
    return float(np.exp(rng.normal(0, _BRIGHT_CONTRAST_SIGMA))) * (1 - fading * nearness) - 1


def _pool_blocks(volumes: np.ndarray) -> np.ndarray:
    """Average (channel, x, y, z) over blocks of 2³ voxels."""
    volumes = volumes[:, ::2] + volumes[:, 1::2]
    volumes = volumes[:, :, ::2] + volumes[:, :, 1::2]
    return (volumes[..., ::2] + volumes[..., 1::2]) / 8


def _sample_volume(volume: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Interpolate (x, y, z, channel) at (3, ...) ``positions``, repeating its edges."""
    limits = np.array(volume.shape[:3], np.float32)[:, None] - np.float32(1.001)
    values = _interpolate_points(volume, positions.reshape(3, -1).clip(0, limits))
    return values.reshape(-1, *positions.shape[1:])


@partial(compile_kernel, fastmath=True)
def _interpolate_points(volume: np.ndarray, points: np.ndarray) -> np.ndarray:
    values = np.empty((volume.shape[3], points.shape[1]), np.float32)
    for index in range(points.shape[1]):
        x, y, z = points[0, index], points[1, index], points[2, index]
        for channel in range(volume.shape[3]):
            values[channel, index] = interpolate_channel(volume, x, y, z, channel)
    return values

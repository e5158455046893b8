"""Random anatomy for training: a deformed patch of a head's materials, without intensities."""

import numpy as np
from scipy.spatial.transform import Rotation

from brainseg_bids.networks.contract import ModelSpec
from brainseg_bids.synthesis.acquisition import sample_smooth_field
from brainseg_bids.synthesis.head import Field, HeadModel
from brainseg_bids.synthesis.render import (
    DISABLED_LEVEL,
    POINT_OFFSETS,
    AnatomyParameters,
    render_materials,
)

# For each entry of HeadModel.patch_centers: the whole brain, the deep structures and the dura
CENTER_PROBABILITIES = (0.52, 0.3, 0.18)
# Knot spacing and the largest standard deviation of each warp, in mm
_WARPS = ((25, 3.2), (9, 0.9))
# The few parcellated maps need stronger warps, or the network memorizes their folds
_PARCEL_WARPS = ((25, 4.5), (10, 1.9))
_VENTRICLE_DILATION_SIGMA_MM = 36


def sample_patch(
    rng: np.random.Generator,
    head: HeadModel,
    spec: ModelSpec,
    size: int,
    center_probabilities: tuple[float, ...] = CENTER_PROBABILITIES,
) -> dict[str, np.ndarray]:
    """Render a cube of ``size`` voxels of ``spec.voxel_mm``, in a random pose and deformation.

    Returns
    -------
    dict
        "materials" and "fields" as ``render_materials`` gives them, and the network's "position".
    """
    center = _sample_center(rng, head, spec, center_probabilities)
    pose = sample_pose(rng) * spec.voxel_mm
    warps = _PARCEL_WARPS if spec.network == "parcels" else _WARPS
    positions = sample_positions(rng, center, pose, size, warps)
    if rng.random() < 0.12:
        # Magnify the middle of the brain, as enlarged ventricles do
        radial = positions - (head.center + [0, 0, 10]).astype(np.float32)[:, None, None, None]
        weight = np.exp(-np.square(radial).sum(axis=0) / (2 * _VENTRICLE_DILATION_SIGMA_MM**2))
        positions -= rng.uniform(0.1, 0.5) * weight * radial

    offsets = POINT_OFFSETS @ pose.T.astype(np.float32)
    materials, fields = render_materials(
        head, np.moveaxis(positions, 0, -1), offsets, _sample_anatomy(rng)
    )
    if np.linalg.det(pose) < 0:
        fields[Field.IS_RIGHT - Field.WHITE_CORE] ^= 1
    position = sample_position_input(rng, head.center - center, pose, spec, size)
    return {"materials": materials, "fields": fields, "position": position}


def sample_positions(
    rng: np.random.Generator,
    center: np.ndarray,
    pose: np.ndarray,
    size: int,
    warps: tuple[tuple[float, float], ...],
) -> np.ndarray:
    """Return the head's coordinates (3, x, y, z) of each voxel of a randomly warped cube.

    ``pose`` (3, 3) maps the cube's voxels to the head's mm. ``warps`` holds the knot spacing and
    the largest standard deviation of each warp, in mm.
    """
    x, y, z = np.indices((size,) * 3, np.float32, sparse=True)
    origin = center - pose.sum(axis=1) * (size - 1) / 2
    matrix = np.column_stack([pose, origin]).astype(np.float32)
    positions = np.stack([a * x + b * y + (c * z + offset) for a, b, c, offset in matrix])
    size_mm = size * np.cbrt(abs(np.linalg.det(pose)))
    for spacing_mm, max_sigma_mm in warps:
        sigma_mm = max_sigma_mm * rng.random() ** 0.7
        knot_count = max(3, round(size_mm / spacing_mm) + 1)
        for axis in positions:
            axis += sigma_mm * sample_smooth_field(rng, axis.shape, knot_count)
    return positions


def sample_position_input(
    rng: np.random.Generator, offset_mm: np.ndarray, pose: np.ndarray, spec: ModelSpec, size: int
) -> np.ndarray:
    """Return the position input of a cube from whose center the brain's lies ``offset_mm``."""
    error_mm = rng.normal(0, 3 if rng.random() < 0.85 else 9, 3)
    brain_center = np.linalg.solve(pose, offset_mm + error_mm) + (size - 1) / 2
    return spec.compute_position((size,) * 3, brain_center)


def _sample_center(
    rng: np.random.Generator, head: HeadModel, spec: ModelSpec, probabilities: tuple[float, ...]
) -> np.ndarray:
    if spec.network == "mask":
        # Some fields of view reach down the neck
        shift = rng.uniform([-30, -50, -110], [30, 60, 20]) if rng.random() < 0.25 else 0
        return head.center + rng.normal(0, 14, 3) + shift
    if spec.network == "parcels":
        return head.center + rng.normal(0, [10, 16, 10])
    candidates = head.patch_centers[rng.choice(3, p=probabilities)]
    offset = candidates[rng.integers(len(candidates))] - head.center
    # A patch that is centered on the surface would be half air
    return head.center + rng.uniform(0.65, 1) * offset + rng.normal(0, 4, 3)


def sample_pose(rng: np.random.Generator) -> np.ndarray:
    """Return the matrix from image mm to head mm. Head sizes run from a child's to a large one."""
    sigma_degrees = (13, 8, 8) if rng.random() < 0.85 else (26, 18, 18)
    rotation = Rotation.from_rotvec(rng.normal(0, sigma_degrees), degrees=True).as_matrix()
    scale = rng.uniform(0.85, 1.2) * rng.uniform(0.91, 1.09, 3) * [rng.choice([-1, 1]), 1, 1]
    return rotation @ (np.diag(scale) + rng.normal(0, 0.025, (3, 3)))


def sample_optional(
    rng: np.random.Generator, probability: float, low: float, high: float, default: float = 0.0
) -> float:
    """Return a uniform value from ``low`` to ``high`` with ``probability``, or else ``default``."""
    return rng.uniform(low, high) if rng.random() < probability else default


def _sample_anatomy(rng: np.random.Generator) -> AnatomyParameters:
    # Most label maps are of older adults, so sulci are narrowed more often than widened
    return AnatomyParameters(
        white_weight=float(np.exp(rng.uniform(-0.9, 0.5))),
        fluid_weight=float(np.exp(rng.uniform(-2.0, 0.7))),
        roughness=rng.uniform(0, 0.55),
        cranium_shrink_mm=sample_optional(rng, 0.75, 0, 3.2),
        cranium_roughness_mm=rng.uniform(0, 1),
        dura_mm=sample_optional(rng, 0.85, 0.3, 1.9),
        sinus_mm=sample_optional(rng, 0.85, 2, 5),
        sinus_gap_mm=sample_optional(rng, 0.9, 0.3, 1.5),
        folia_width=sample_optional(rng, 0.8, 0.2, 0.8),
        vessel_width=sample_optional(rng, 0.75, 0.1, 0.36),
        perivascular_width=sample_optional(rng, 0.3, 0.05, 0.2),
        sulcus_level=sample_optional(rng, 0.6, 0.5, 1.0, DISABLED_LEVEL),
        cavity_level=sample_optional(rng, 0.04, 1.1, 2.0, DISABLED_LEVEL),
        fat_level=rng.uniform(-1, 1.5),
        marrow_level=rng.uniform(-1.5, 2),
        keep_lesions=bool(rng.random() < 0.5),
        noise_origin=rng.uniform(0, 1000),
    )

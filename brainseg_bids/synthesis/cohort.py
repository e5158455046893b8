"""The heads of a simulated study: one label map in many sizes, shapes, poses and ages."""

from collections.abc import Sequence

import nibabel as nb
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from brainseg_bids.errors import UsageError
from brainseg_bids.image.grids import Grid
from brainseg_bids.labels import Tissue
from brainseg_bids.structures import STRUCTURES, Structure
from brainseg_bids.synthesis.acquisition import sample_smooth_field
from brainseg_bids.synthesis.atrophy import (
    compute_atrophy_field,
    find_nearest_voxels,
    sample_atrophy_field,
)
from brainseg_bids.synthesis.design import StudyVisit
from brainseg_bids.synthesis.materials import (
    LEFT_LABELS,
    MATERIAL_LABELS,
    MATERIAL_TISSUES,
    RIGHT_LABELS,
    M,
)
from brainseg_bids.synthesis.phantom import Anatomy, SourceHead
from brainseg_bids.synthesis.render import POINT_OFFSETS, render_unaltered_materials

# Standard deviations of a participant's shape, and of the head's pose in a scan
_SHAPE_MM = 0.5
_ROTATION_DEGREES = 2.0
_SHIFT_MM = 1.5
_SHAPE_KNOT_COUNT = 6
_MARGIN_MM = 8
# The fraction of the outer CSF's volume that atrophy may add or remove
_MAX_FLUID_CHANGE = 0.6
# Sides are looked up on a grid with this step, in voxels
_SIDE_STEP = 2
_SHAPE_STREAM, _POSE_STREAM, _SCANNER_STREAM = 1, 2, 3


class Cohort:
    """Renders the ``visits`` of a study from ``source``.

    Parameters
    ----------
    mean_head_size
        The study's mean head volume, relative to that of ``source``.

    Raises
    ------
    UsageError
        If ``source`` lacks a structure with atrophy, or has too little CSF to take up the change.
    """

    def __init__(
        self, source: SourceHead, visits: Sequence[StudyVisit], mean_head_size: float, seed: int
    ) -> None:
        self._source, self._mean_head_size, self._seed = source, mean_head_size, seed
        masks = {s: source.labels == s.label for s in visits[-1].volume_ratios}
        is_fluid = source.model.materials == M.CSF
        _check_atrophy(masks, is_fluid, visits[-1])
        self._atrophy_fields = {s: compute_atrophy_field(m, is_fluid) for s, m in masks.items()}
        self._is_right = _find_right_side(source.labels)

    def get_scanner_seed(self, visit: StudyVisit) -> list[int]:
        """Return the seed of the noise and the bias field at ``visit``."""
        return [self._seed, _SCANNER_STREAM, visit.participant_index, visit.session_index]

    def render_visit(self, visit: StudyVisit) -> tuple[Anatomy, dict[str, float]]:
        """Return the head at ``visit``, and its true volumes in mL by group table column."""
        grid, to_source = self._sample_pose(visit)
        shape = self._source.grid.shape
        matrix = to_source.astype(np.float32)
        positions = matrix[:3, :3] @ np.indices(grid.shape, np.float32).reshape(3, -1)
        positions += matrix[:3, 3:]
        rng = np.random.default_rng([self._seed, _SHAPE_STREAM, visit.participant_index])
        nearest = find_nearest_voxels(positions, shape)
        for axis in range(3):
            field = sample_smooth_field(rng, shape, _SHAPE_KNOT_COUNT)
            positions[axis] += _SHAPE_MM * field.take(nearest)
        is_rendered = self._source.is_occupied.take(find_nearest_voxels(positions, shape))
        positions = positions[:, is_rendered]
        if visit.volume_ratios:
            # The map runs from the scan to the source, so it enlarges a structure that shrinks
            field = np.zeros((3, *shape), np.float32)
            for structure, ratio in visit.volume_ratios.items():
                field += (1 / ratio - 1) * self._atrophy_fields[structure]
            positions += sample_atrophy_field(field, positions)
        offsets = POINT_OFFSETS @ matrix[:3, :3].T
        materials = render_unaltered_materials(self._source.model, positions.T, offsets)
        is_right = self._is_right.take(
            find_nearest_voxels(positions / _SIDE_STEP, self._is_right.shape)
        )
        anatomy = Anatomy.from_materials(grid, is_rendered.reshape(grid.shape), materials)
        return anatomy, _measure_volumes(materials, is_right)

    def _sample_pose(self, visit: StudyVisit) -> tuple[Grid, np.ndarray]:
        """Return the scan's 1 mm grid, and the (4, 4) map from its voxels to the source's."""
        scale = (self._mean_head_size * visit.head_size) ** (1 / 3)
        source_shape = np.array(self._source.grid.shape)
        shape = np.ceil(scale * source_shape).astype(int) + 2 * _MARGIN_MM
        rng = np.random.default_rng(
            [self._seed, _POSE_STREAM, visit.participant_index, visit.session_index]
        )
        rotation = Rotation.from_rotvec(rng.normal(0, _ROTATION_DEGREES, 3), degrees=True)
        linear = rotation.as_matrix() / scale
        shift = source_shape / 2 - linear @ (shape / 2 + rng.normal(0, _SHIFT_MM, 3))
        grid = Grid(tuple(shape.tolist()), nb.affines.from_matvec(np.eye(3), -(shape // 2)))
        return grid, nb.affines.from_matvec(linear, shift)


def _check_atrophy(
    masks: dict[Structure, np.ndarray], is_fluid: np.ndarray, oldest_visit: StudyVisit
) -> None:
    change_ml = 0.0
    for structure, mask in masks.items():
        if not mask.any():
            raise UsageError(
                f"--atrophy names {structure.key}, but --labels has no label {structure.label}"
            )
        change_ml += (1 / oldest_visit.volume_ratios[structure] - 1) * mask.sum() / 1000
    if abs(change_ml) > (limit_ml := _MAX_FLUID_CHANGE * is_fluid.sum() / 1000):
        raise UsageError(
            f"--atrophy exchanges {abs(change_ml):.0f} mL with the CSF around the brain; the limit "
            f"for this anatomy is {limit_ml:.0f} mL. Lower the rates, or narrow --ages"
        )


def _find_right_side(labels: np.ndarray) -> np.ndarray:
    """Return whether the nearest sided structure is a right one, every ``_SIDE_STEP`` voxels."""
    labels = labels[::_SIDE_STEP, ::_SIDE_STEP, ::_SIDE_STEP]
    nearest = ndimage.distance_transform_edt(
        ~np.isin(labels, LEFT_LABELS + RIGHT_LABELS), return_distances=False, return_indices=True
    )
    return np.isin(labels, RIGHT_LABELS)[tuple(nearest)]


def _measure_volumes(materials: np.ndarray, is_right: np.ndarray) -> dict[str, float]:
    """Count the sample points of ``materials`` (point, voxel) in 1 mm voxels, as mL."""
    codes = materials + np.uint8(len(M)) * is_right
    counts = np.sum([np.bincount(row, minlength=2 * len(M)) for row in codes], axis=0)
    left_ml, right_ml = counts.reshape(2, -1) / len(materials) / 1000
    by_side = {"left": left_ml, "right": right_ml, "": left_ml + right_ml}
    volumes = {
        tissue.name.lower(): by_side[""][tissue == MATERIAL_TISSUES].sum() for tissue in Tissue
    }
    volumes["intracranial"] = sum(volumes.values())
    volumes["brain"] = volumes["gm"] + volumes["wm"]
    for structure in STRUCTURES:
        members = [m for m, labels in MATERIAL_LABELS.items() if structure.label in labels]
        if members == [M.CSF]:
            members += [M.FALX, M.VESSEL]
        volumes[structure.key] = by_side[structure.side][members].sum()
    return {f"{name}_ml": float(ml) for name, ml in volumes.items()}

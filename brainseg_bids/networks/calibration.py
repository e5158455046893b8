"""Apply the structure odds of a model that has learned from synthetic images alone."""

import numpy as np

from brainseg_bids.image.grids import Grid, resample_volume
from brainseg_bids.image.morphology import find_bounding_box, make_slices
from brainseg_bids.labels import Region
from brainseg_bids.networks.contract import NOISE_FLOOR, ModelSpec
from brainseg_bids.networks.inference import Prediction


def calibrate_structures(prediction: Prediction, spec: ModelSpec) -> None:
    """Apply ``spec.structure_odds`` to ``prediction``, in place."""
    if not spec.structure_odds or prediction.structures is None:
        return
    groups = np.split(prediction.structures, np.cumsum(spec.group_sizes)[:-1])
    for (name, members), group in zip(spec.structure_groups.items(), groups, strict=True):
        odds = np.array([spec.structure_odds.get(member, 1) for member in members], np.float32)
        if name == Region.CEREBRAL_CORTEX.label:
            is_mixed = group[0] < 255
            group[:, is_mixed] = _normalize_probabilities(odds[:, None] * group[:, is_mixed])
        elif name == Region.DEEP_GREY.label:
            _scale_nuclei(prediction.classes, np.tensordot(odds / 255, group, 1))


def _scale_nuclei(classes: np.ndarray, odds: np.ndarray) -> None:
    """Multiply the odds of deep gray matter by ``odds``, which has half the resolution."""
    is_deep = classes[Region.DEEP_GREY] > NOISE_FLOOR
    if not is_deep.any():
        return
    grid, ends = Grid(is_deep.shape, np.eye(4)), find_bounding_box(is_deep)
    region = classes[:, *make_slices(*ends)]
    is_deep = region[Region.DEEP_GREY] > 0
    odds = resample_volume(odds, grid.rescale(2), grid.crop(*ends), extend=True)
    probabilities = region[:, is_deep].astype(np.float32)
    probabilities[Region.DEEP_GREY] *= odds[is_deep]
    region[:, is_deep] = _normalize_probabilities(probabilities)


def _normalize_probabilities(weights: np.ndarray) -> np.ndarray:
    """Scale each column of (class, voxel) to a sum of 255, and round."""
    return np.rint(weights * (255 / weights.sum(axis=0)))

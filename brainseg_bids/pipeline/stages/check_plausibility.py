"""The ``check_plausibility`` stage."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from brainseg_bids.algorithms.flat_surface import measure_flat_area
from brainseg_bids.image.grids import Grid, Image, get_data, resample_volume
from brainseg_bids.image.morphology import dilate_mask
from brainseg_bids.image.resolution import estimate_voxel_size
from brainseg_bids.limits import LIMITS, check_limits
from brainseg_bids.pipeline import Metadata, plausibility
from brainseg_bids.settings import Settings

# The curved surface of a whole skull-stripped brain gives up to 600
MAX_FLAT_AREA_MM2 = 950
_STRIDE = 2
# A smaller lesion mask does not account for an asymmetry
_MIN_LESION_ML = 1


class CheckPlausibilityOutputs(NamedTuple):
    zeroed_area_mm2: float
    facts: Metadata


def check_plausibility(
    conformed: Image,
    fractions: Image,
    field: Image,
    settings: Settings,
    zeroed_area_mm2: float = 0.0,
    prior: Image | None = None,
    lesion: Image | None = None,
    structure_fractions: dict[str, list[float]] | None = None,
    voxel_size: Sequence[float] = (1, 1, 1),
) -> CheckPlausibilityOutputs:
    """Warn unless the result is a whole, normally formed brain that explains the image.

    Parameters
    ----------
    conformed
        The primary image on the working grid.
    fractions
        One channel per ``Tissue``, on the mask's grid.
    field
        The low-resolution bias field.
    settings
        The method's options.
    zeroed_area_mm2
        Area of the tissue that borders zero padding, as the mask's stage measured it.
    prior
        Class probabilities from 0 to 255; see ``pipeline.prior``.
    lesion
        Voxels to exclude, on the grid of ``fractions``.
    structure_fractions
        Each structure's fraction of each tissue, by ``Structure.key``.
    voxel_size
        Of the input, in mm.
    """
    flat_area = measure_cut_area(conformed, fractions)
    is_cut = flat_area > MAX_FLAT_AREA_MM2
    statistics = measure_statistics(
        conformed, fractions, field, settings.contrast, prior, lesion, structure_fractions, is_cut
    )
    brain = get_data(fractions)[:, ::_STRIDE, ::_STRIDE, ::_STRIDE].any(axis=0)
    sparse_grid = Grid(brain.shape, fractions.affine @ np.diag([_STRIDE] * 3 + [1]))
    size_mm = estimate_voxel_size(
        get_data(conformed), Grid.from_image(conformed), brain, sparse_grid
    )
    # Large voxels in the header have their own warning
    if not LIMITS["spacing_x"].is_exceeded(max(voxel_size)):
        statistics["effective_voxel_size"] = size_mm
    return CheckPlausibilityOutputs(
        max(zeroed_area_mm2, flat_area) if is_cut else zeroed_area_mm2,
        {"Warnings": check_limits(statistics), "EffectiveVoxelSize": round(size_mm, 2)},
    )


def measure_cut_area(conformed: Image, fractions: Image) -> float:
    """Return the largest flat area, in mm², in which GM and WM border zeros."""
    box, (gm, wm, _) = Grid.from_image(fractions), get_data(fractions)
    has_signal = resample_volume(get_data(conformed), Grid.from_image(conformed), box, order=0) > 0
    return measure_flat_area(gm + wm > 0.5, has_signal, box.spacing)


def measure_statistics(
    conformed: Image,
    fractions: Image,
    field: Image,
    contrast: str,
    prior: Image | None,
    lesion: Image | None,
    structure_fractions: dict[str, list[float]] | None,
    is_cut: bool,
) -> dict[str, float]:
    """Return the statistics of ``limits.LIMITS`` that apply to this result."""
    box = Grid.from_image(fractions)
    sparse = (slice(None, None, _STRIDE),) * 3
    tissues = np.ascontiguousarray(get_data(fractions)[:, *sparse])
    grid = Grid(tissues.shape[1:], box.affine @ np.diag([_STRIDE] * 3 + [1]))

    def sample_image(image: Image) -> np.ndarray:
        if box.matches(source := Grid.from_image(image)):
            return get_data(image)[..., *sparse]
        return resample_volume(get_data(image), source, grid, order=0, extend=True)

    is_lesion = np.zeros(grid.shape, bool) if lesion is None else sample_image(lesion) > 0
    statistics: dict[str, float] = {}
    # A cut has its own warning, and would give these a false cause
    if not is_cut:
        statistics |= plausibility.measure_shape(
            np.maximum(tissues[0] + tissues[1], is_lesion), grid.spacing
        )
        if structure_fractions and is_lesion.sum() * grid.voxel_ml < _MIN_LESION_ML:
            totals = tissues.sum(axis=(1, 2, 3), dtype=float)
            volumes = {key: float(totals @ row) for key, row in structure_fractions.items()}
            statistics |= plausibility.measure_proportions(volumes, totals[0] + totals[1])

    tissues = tissues * ~dilate_mask(is_lesion, 1)
    probabilities = None if prior is None else sample_image(prior) / np.float32(255)
    bias = resample_volume(get_data(field), Grid.from_image(field), grid, extend=True)
    return (
        statistics
        | plausibility.measure_densities(tissues, probabilities)
        | plausibility.measure_residuals(
            sample_image(conformed) / bias, tissues, probabilities, contrast
        )
    )

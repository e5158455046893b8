"""The ``conform`` stage."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from brainseg_bids.errors import InputError
from brainseg_bids.image import mp2rage
from brainseg_bids.image.grids import Grid, Image, get_data, resample_volume
from brainseg_bids.image.intensity_checks import check_intensities
from brainseg_bids.image.reading import Source, get_filename, read_volume
from brainseg_bids.image.repair import repair_intensities
from brainseg_bids.image.slice_checks import check_slices
from brainseg_bids.limits import format_exceeding
from brainseg_bids.parallel import call_in_threads
from brainseg_bids.pipeline import Metadata
from brainseg_bids.settings import Settings

# Voxel sizes this close to 1 mm are within the networks' training range, and are kept
_SPACING_TOLERANCE_MM = 0.105
MIN_SLAB_THICKNESS_MM = 70
# Clinical protocols reach 8 mm, and headers round that up
MAX_SLICE_THICKNESS_MM = 8.5
_DEFAULT_SETTINGS = Settings()


class ConformOutputs(NamedTuple):
    native: Image
    conformed: Image
    sides_known: bool
    voxel_size: list[float]
    facts: Metadata


def conform(
    t1w: Source,
    inv2: Source | None = None,
    settings: Settings = _DEFAULT_SETTINGS,
    threads: int = 1,
) -> ConformOutputs:
    """Read and check the primary image, and resample it to the working grid: RAS, about 1 mm.

    Parameters
    ----------
    t1w
        The primary image.
    inv2
        MP2RAGE's second inversion, used to suppress the background noise.
    settings
        The method's options.
    threads
        Number of threads.
    """
    native, header_report = read_volume(t1w)
    grid = Grid.from_image(native)
    _check_coverage(grid)
    native, shift_notes = mp2rage.shift_unit1_range(native)
    native, repair_notes = repair_intensities(native)
    notes = [*header_report.notes, *shift_notes]
    spacing = grid.to_canonical().spacing
    working_grid = grid.to_canonical().rescale(
        np.where(abs(spacing - 1) < _SPACING_TOLERANCE_MM, spacing, 1.0)
    )
    data = get_data(native)
    voxels, slice_warnings, intensity_warnings = call_in_threads(
        [
            lambda: np.maximum(resample_volume(data, grid, working_grid, order=3), 0, order="C"),
            lambda: check_slices(data, grid.spacing),
            lambda: check_intensities(data, grid.spacing, settings.contrast),
        ],
        threads,
    )
    if inv2 is not None:
        voxels *= mp2rage.compute_signal_weights(inv2, grid, working_grid)
        notes.append("The second inversion was used to silence the background.")
    if is_enhanced := "_ce-" in Path(get_filename(t1w)).name:
        notes.append("The scan is contrast-enhanced: bright vessels and dura may count as tissue.")
    metadata: Metadata = {
        "Notes": notes + repair_notes,
        "Warnings": header_report.warnings + slice_warnings + intensity_warnings,
        "Contrast": settings.contrast,
        "ContrastEnhanced": is_enhanced,
    }
    return ConformOutputs(
        native,
        working_grid.make_image(voxels),
        header_report.sides_known,
        grid.spacing.round(4).tolist(),
        metadata,
    )


def _check_coverage(grid: Grid) -> None:
    if (extent := (grid.spacing * grid.shape).min()) < MIN_SLAB_THICKNESS_MM:
        raise InputError(
            f"a slab only {format_exceeding(extent, MIN_SLAB_THICKNESS_MM, '.3g')} mm thick "
            f"(minimum {MIN_SLAB_THICKNESS_MM} mm); a whole brain is needed (if this is one, the "
            "header's voxel size or units are wrong)"
        )
    if (thickness := grid.spacing.max()) > MAX_SLICE_THICKNESS_MM:
        raise InputError(
            f"slices of {format_exceeding(thickness, MAX_SLICE_THICKNESS_MM, '.3g')} mm, over the "
            f"limit of {MAX_SLICE_THICKNESS_MM} mm"
        )

"""The ``align_contrasts`` stage."""

from typing import NamedTuple

import numpy as np

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, Image, get_data, resample_volume
from brainseg_bids.image.intensity_checks import check_intensities
from brainseg_bids.image.reading import Source, get_filename, read_volume
from brainseg_bids.image.repair import repair_intensities
from brainseg_bids.image.slice_checks import check_slices
from brainseg_bids.limits import check_limits, format_exceeding
from brainseg_bids.pipeline import Metadata
from brainseg_bids.registration.rigid import Alignment, register_rigid
from brainseg_bids.registration.similarity import correlate_detail

_MIN_COVERAGE = 0.5
# An image shows the same head if it reaches either of these. Blur lowers the first, and motion the
# second. Pairs of different people gave at most 1.7 and 0.4
_MIN_INFORMATION_RATIO = 2.0
_MIN_DETAIL_CORRELATION = 0.47
# A nearly symmetric brain gave 0.64 with its own mirror image
_MAX_MIRROR_CORRELATION = 0.75
_REMEDY = "for the T1w's result alone, leave this contrast out (in the BIDS-App, --contrasts T1w)"


class AlignContrastsOutputs(NamedTuple):
    """``contrasts`` has a channel for each, which is NaN where that image does not reach."""

    contrasts: Image
    # The FLAIR alone, which is 0 where it does not reach
    flair_channel: Image | None
    facts: Metadata


def align_contrasts(
    conformed: Image,
    mask: Image,
    t2w: Source | None = None,
    flair: Source | None = None,
    pdw: Source | None = None,
) -> AlignContrastsOutputs:
    """Register additional contrasts rigidly to the primary image, on the mask's grid.

    Parameters
    ----------
    conformed
        The primary image on the working grid.
    mask
        Brain mask on the working grid.
    t2w, flair, pdw
        Images of the same head, on any grid.
    """
    box, inside = Grid.from_image(mask), get_data(mask) > 0
    primary = resample_volume(get_data(conformed), Grid.from_image(conformed), box)
    channels, notes, warnings, movement = {}, [], [], {}
    for suffix, source in {"T2w": t2w, "FLAIR": flair, "PDw": pdw}.items():
        if source is None:
            continue
        image, header_report = read_volume(source)
        try:
            image, repair_notes = repair_intensities(image)
            voxels, grid = get_data(image), Grid.from_image(image)
            aligned, correlation = _align_image(voxels.clip(0), grid, primary, box, inside)
        except InputError as error:
            raise InputError(f"{error.cause}; {_REMEDY}", get_filename(source)) from error
        channels[suffix] = aligned.voxels
        movement[suffix] = round(aligned.mean_displacement_mm, 2)
        notes += [f"{suffix}: {note}" for note in header_report.notes + repair_notes]
        defects = check_slices(voxels, grid.spacing) + check_intensities(
            voxels, grid.spacing, suffix
        )
        defects += check_limits({"detail_correlation": correlation})
        warnings += [f"{suffix}: {warning}" for warning in header_report.warnings + defects]
        if (coverage := np.isfinite(aligned.voxels[inside]).mean()) < 0.99:
            notes.append(f"The {suffix} covers {coverage:.0%} of the mask; the rest is T1w alone.")
    return AlignContrastsOutputs(
        box.make_image(np.stack(list(channels.values()))),
        None if flair is None else box.make_image(np.nan_to_num(channels["FLAIR"])),
        {"ContrastMovement": movement, "Notes": notes, "Warnings": warnings},
    )


def _align_image(
    voxels: np.ndarray, grid: Grid, primary: np.ndarray, box: Grid, mask: np.ndarray
) -> tuple[Alignment, float]:
    """Return the alignment and its detail correlation, or raise InputError if it is implausible."""
    aligned = register_rigid(voxels, grid, primary, box, mask)
    if (coverage := np.isfinite(aligned.voxels[mask]).mean()) < _MIN_COVERAGE:
        raise InputError(
            f"it covers only {format_exceeding(coverage, _MIN_COVERAGE, '.0%')} of the brain "
            f"(minimum {_MIN_COVERAGE:.0%})"
        )
    correlation = correlate_detail(primary, aligned.voxels, mask, box)
    if aligned.mutual_information_ratio >= _MIN_INFORMATION_RATIO:
        return aligned, correlation
    if correlation < _MIN_DETAIL_CORRELATION:
        raise InputError(
            "it cannot be aligned with the T1w: their gyri correlate at "
            f"{format_exceeding(correlation, _MIN_DETAIL_CORRELATION, '.2f')} (minimum "
            f"{_MIN_DETAIL_CORRELATION}); check that both images are of the same head"
        )
    if correlation < _MAX_MIRROR_CORRELATION:
        mirrored_grid = Grid(grid.shape, np.diag([-1, 1, 1, 1]) @ grid.affine)
        mirrored = register_rigid(voxels, mirrored_grid, primary, box, mask)
        if correlate_detail(primary, mirrored.voxels, mask, box) > correlation:
            raise InputError(
                "it cannot be aligned with the T1w, but its mirror image can: they show the same "
                "head, and one header exchanges left and right"
            )
    return aligned, correlation

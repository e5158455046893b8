"""The ``align_contrasts`` stage."""

from typing import NamedTuple

import numpy as np

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, Image, get_data, resample_volume
from brainseg_bids.image.intensity_checks import check_intensities
from brainseg_bids.image.reading import Source, get_filename, read_volume
from brainseg_bids.image.repair import repair_intensities
from brainseg_bids.image.slice_checks import check_slices
from brainseg_bids.pipeline import Metadata
from brainseg_bids.registration.rigid import register_rigid

_MIN_COVERAGE = 0.5
# Between two subjects, mutual information has no sharp peak at the optimum
_MIN_INFORMATION_RATIO = 2.0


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
            aligned = register_rigid(
                get_data(image).clip(0), Grid.from_image(image), primary, box, inside
            )
            coverage = float(np.isfinite(aligned.voxels[inside]).mean())
            _check_alignment(coverage, aligned.mutual_information_ratio)
        except InputError as error:
            raise error.with_path(get_filename(source)) from error
        channels[suffix] = aligned.voxels
        movement[suffix] = round(aligned.mean_displacement_mm, 2)
        notes += [f"{suffix}: {note}" for note in header_report.notes + repair_notes]
        voxels, spacing = get_data(image), Grid.from_image(image).spacing
        defects = check_slices(voxels, spacing) + check_intensities(voxels, spacing, suffix)
        warnings += [f"{suffix}: {warning}" for warning in header_report.warnings + defects]
        if coverage < 0.99:
            notes.append(f"The {suffix} covers {coverage:.0%} of the mask; the rest is T1w alone.")
    return AlignContrastsOutputs(
        box.make_image(np.stack(list(channels.values()))),
        None if flair is None else box.make_image(np.nan_to_num(channels["FLAIR"])),
        {"ContrastMovement": movement, "Notes": notes, "Warnings": warnings},
    )


def _check_alignment(coverage: float, information_ratio: float) -> None:
    if coverage < _MIN_COVERAGE:
        raise InputError(
            f"it covers only {coverage:.0%} of the brain (minimum {_MIN_COVERAGE:.0%}); "
            "leave this contrast out"
        )
    if information_ratio < _MIN_INFORMATION_RATIO:
        raise InputError(
            "it cannot be aligned with the T1w: the mutual information ratio is "
            f"{information_ratio:.2f} (minimum {_MIN_INFORMATION_RATIO}); check that both images "
            "are of the same head"
        )

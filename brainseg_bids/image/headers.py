"""Reduce an image header to one geometry, and report where the header contradicts itself."""

from typing import NamedTuple

import nibabel as nb
import numpy as np
from nibabel.spatialimages import HeaderDataError, SpatialImage

from brainseg_bids.errors import InputError
from brainseg_bids.limits import format_exceeding

_MAX_CONDITION_NUMBER = 1e3
# Relative difference in voxel volume, or in the voxel size along any axis
MAX_SCALE_DIFFERENCE = 0.01
# NIfTI's codes for a transform, and for the unit of length
_UNKNOWN, _SCANNER, _ALIGNED = 0, 1, 2
_UNITS = {1: "meter", 3: "micron"}


class HeaderReport(NamedTuple):
    """``notes`` are harmless assumptions. ``warnings`` are reasons to distrust the result."""

    notes: list[str]
    warnings: list[str]
    sides_known: bool


def sanitize_header(image: SpatialImage) -> tuple[nb.Nifti1Header, HeaderReport]:
    """Build a header whose qform and sform both equal ``image.affine``, without free-text fields.

    Raises
    ------
    InputError
        If the affine is missing, not finite or singular.
    """
    affine, source = image.affine, image.header
    if affine is None:
        # An image in memory gets the affine that it would have once saved
        affine = source.get_best_affine()
    if not np.isfinite(affine).all() or np.linalg.cond(affine[:3, :3]) > _MAX_CONDITION_NUMBER:
        raise InputError("the header's orientation matrix is missing or singular")
    code, unit, report = _SCANNER, "mm", HeaderReport([], [], sides_known=True)
    # Nifti1Header is a subclass of AnalyzeHeader
    if isinstance(source, nb.Nifti1Header):
        code = int(source["sform_code"]) or int(source["qform_code"])
        unit = _UNITS.get(int(source["xyzt_units"]) % 8, "mm")
        if source["sform_code"]:
            report = _compare_with_sform(source)
        elif code == _UNKNOWN:
            report = _report_unknown_sides("its qform_code and sform_code are both 0")
    elif isinstance(source, nb.AnalyzeHeader):
        code, report = _UNKNOWN, _report_unknown_sides("the Analyze format stores none")
    header = nb.Nifti1Header()
    header.set_data_shape(image.shape[:3])
    header.set_xyzt_units(unit)
    header.set_qform(affine, code)
    # With code 0, readers derive the affine from the shape and voxel size alone
    if code == _UNKNOWN and not np.allclose(affine, header.get_base_affine()):
        code = _ALIGNED
        header.set_qform(affine, code)
    header.set_sform(affine, code)
    return header, report


def _report_unknown_sides(reason: str) -> HeaderReport:
    warning = f"The header gives no orientation ({reason}), so left and right are unknown."
    return HeaderReport([], [warning], sides_known=False)


def _compare_with_sform(header: nb.Nifti1Header) -> HeaderReport:
    """Compare the sform with pixdim and, if it is coded, with the qform."""
    notes: list[str] = []
    sform, warnings = header.get_sform(), []
    sform_spacing, pixdim = nb.affines.voxel_sizes(sform), header["pixdim"][1:4]
    determinant = np.linalg.det(sform)
    # A sheared sform, as gantry tilt gives, may match pixdim in either lengths or volume
    is_sheared = abs(determinant) < (1 - MAX_SCALE_DIFFERENCE / 10) * sform_spacing.prod()
    differences = np.abs([abs(determinant) / pixdim.prod() - 1, *(sform_spacing / pixdim - 1)])
    if (differences[0] if is_sheared else differences.max()) > MAX_SCALE_DIFFERENCE:
        warnings.append(
            f"The header gives two voxel sizes: {_format_size(sform_spacing)} in the sform, which "
            f"was used, and {_format_size(pixdim)} in pixdim. The voxel volumes differ by "
            f"{format_exceeding(differences[0], MAX_SCALE_DIFFERENCE, '.1%')} (limit "
            f"{MAX_SCALE_DIFFERENCE:.0%}, also along each axis)."
        )
    if not header["qform_code"]:
        return HeaderReport(notes, warnings, sides_known=True)
    try:
        qform = header.get_qform()
    except ValueError, HeaderDataError:
        return HeaderReport(["The qform is invalid. The sform was used."], warnings, True)
    if not np.allclose(qform, sform, atol=0.01 * sform_spacing.min()):
        notes.append("The qform and sform disagree. The sform was used, and written to both.")
    sides_known = bool(np.linalg.det(qform) * determinant > 0)
    if not sides_known:
        warnings.append(
            f"The qform ({''.join(nb.aff2axcodes(qform))}) and the sform "
            f"({''.join(nb.aff2axcodes(sform))}) have opposite handedness, so left and right are "
            "unknown."
        )
    return HeaderReport(notes, warnings, sides_known)


def _format_size(spacing: np.ndarray) -> str:
    return " x ".join(f"{length:.3g}" for length in spacing)

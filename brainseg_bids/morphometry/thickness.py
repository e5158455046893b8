"""The cortical thickness image of a finished result, on the scan's own grid."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from brainseg_bids.algorithms.thickness import MAX_THICKNESS_MM, compute_thickness
from brainseg_bids.image.grids import Grid, Image, get_data, make_image_like, resample_volume
from brainseg_bids.image.morphology import dilate_mask, find_bounding_box, make_slices
from brainseg_bids.limits import format_exceeding
from brainseg_bids.morphometry.compartments import find_inner_voxels, find_labels, select_labels

MAX_VOXEL_SIZE_MM = 1.5
# Headers store voxel sizes as float32, and an oblique affine rounds them further
_VOXEL_SIZE_TOLERANCE_MM = 0.01
# Distances are computed as if the axes were perpendicular; this shear changes them by up to 1%
_MAX_AXIS_COSINE = 0.02


CORTEX_LABELS = select_labels("cerebral_cortex")
_THIRD_VENTRICLE_LABEL, _OUTER_CSF_LABEL = select_labels("third_ventricle", "extraventricular_csf")
# Outside the pial surface, whatever their tissue
_OUTER_LABELS = select_labels(
    "cerebellar_cortex", "cerebellar_wm", "brain_stem", "fourth_ventricle"
)
# Gray matter that is continuous with the cortex, so that no pial surface lies against it
_EXCLUDED_LABELS = select_labels("hippocampus", "amygdala")


@dataclass(frozen=True)
class ThicknessUnavailable:
    """The reason why a scan has no thickness: a ``code`` for programs, a ``message`` for users."""

    code: Literal["coarse_voxels", "sheared_grid", "no_cortex"]
    message: str


def check_grid(grid: Grid) -> ThicknessUnavailable | None:
    """Return the reason why thickness cannot be measured on ``grid``, or None if it can."""
    if grid.spacing.max() > MAX_VOXEL_SIZE_MM + _VOXEL_SIZE_TOLERANCE_MM:
        return ThicknessUnavailable(
            "coarse_voxels",
            f"Cortical thickness needs voxels of at most {MAX_VOXEL_SIZE_MM} mm along every axis, "
            f"but these measure {' x '.join(f'{size:.3g}' for size in grid.spacing)} mm.",
        )
    axes = grid.affine[:3, :3] / grid.spacing
    if (cosine := np.abs(axes.T @ axes - np.eye(3)).max()) > _MAX_AXIS_COSINE:
        angle, max_angle = np.degrees(np.arcsin([cosine, _MAX_AXIS_COSINE]))
        return ThicknessUnavailable(
            "sheared_grid",
            "Cortical thickness needs perpendicular voxel axes, but the affine is sheared by "
            f"{format_exceeding(angle, max_angle, '.1f')} degrees "
            f"(limit {max_angle:.1f}).",
        )
    return None


def measure_thickness(
    gm: Image, wm: Image, structures: Image, *, lesion: Image | None = None, thread_count: int = 1
) -> Image | ThicknessUnavailable:
    """Measure the thickness of the cerebral cortex.

    Parameters
    ----------
    gm, wm : (x, y, z)
        Volume fractions. The remainder of a voxel is CSF or background, which are not
        distinguished, so that a tight brain mask gives the same result as an intracranial one.
    structures : (x, y, z)
        FreeSurfer's aseg labels on the same grid.
    lesion : (x, y, z), optional
        Nonzero in a supplied lesion mask, on the same grid. The fractions are 0 there, so its
        edge would otherwise be measured as a pial surface.
    thread_count
        The result does not depend on it.

    Returns
    -------
    Image or ThicknessUnavailable
        float32 thickness in mm in the voxels labeled as cortex. It is 0 elsewhere, and in cortex
        that has no measurable white surface nearby.
    """
    check_same_grid(gm, wm=wm, structures=structures, lesion=lesion)
    native = Grid.from_image(gm)
    if reason := check_grid(native):
        return reason
    cortex_mask = find_labels(get_data(structures), CORTEX_LABELS)
    if not cortex_mask.any():
        return ThicknessUnavailable(
            "no_cortex", f"No voxel has a label of the cerebral cortex, {CORTEX_LABELS}."
        )

    start, stop = find_bounding_box(cortex_mask, MAX_THICKNESS_MM / native.spacing)
    box, cropped = make_slices(start, stop), native.crop(start, stop)
    canonical = cropped.to_canonical()
    working = canonical.rescale(1.0)

    def resample_to_working(volume: np.ndarray, order: int) -> np.ndarray:
        return resample_volume(volume, cropped, working, order=order, extend=True)

    labels = get_data(structures)[box]
    is_inner = find_inner_voxels(labels, cropped.spacing) | (labels == _THIRD_VENTRICLE_LABEL)
    cortex_mask[box] &= ~is_inner
    inner, outer = _compute_compartments(get_data(gm)[box], get_data(wm)[box], labels, is_inner)
    excluded_mask = find_labels(labels, _EXCLUDED_LABELS)
    if lesion is not None:
        excluded_mask |= get_data(lesion)[box] > 0
    inner, outer = (resample_to_working(volume, 3) for volume in (inner, outer))
    thickness = compute_thickness(
        inner,
        outer,
        resample_to_working(cortex_mask[box], 0),
        resample_to_working(excluded_mask, 0),
        thread_count,
    )
    # Through the canonical grid, so that ties between nearest voxels ignore the storage order
    thickness = resample_volume(thickness, working, canonical, order=0, extend=True)
    voxels = np.zeros(native.shape, np.float32, order="F")
    voxels[box] = resample_volume(thickness, canonical, cropped, order=0) * cortex_mask[box]
    return make_image_like(voxels, gm)


def check_same_grid(reference: Image, **images: Image | None) -> None:
    """Raise ValueError unless all ``images`` have the shape and affine of ``reference``."""
    expected = Grid.from_image(reference)
    for name, image in images.items():
        if image is None:
            continue
        actual = Grid.from_image(image)
        if actual.shape != expected.shape or not np.allclose(
            actual.affine, expected.affine, atol=0.01 * expected.spacing.min()
        ):
            raise ValueError(f"{name} has the grid {actual}; expected {expected}")


def _compute_compartments(
    gm: np.ndarray, wm: np.ndarray, labels: np.ndarray, is_inner: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fractions of each voxel inside the white surface and outside the pial surface."""
    inner = wm.astype(np.float32)
    outer = np.clip(1 - inner - gm, 0, 1, dtype=np.float32)
    # Partial-volume CSF around a ventricle is not outside the pial surface either
    outer[dilate_mask(is_inner, 1) & (labels != _OUTER_CSF_LABEL)] = 0
    is_outer = find_labels(labels, _OUTER_LABELS)
    inner[is_inner], inner[is_outer], outer[is_outer] = 1, 0, 1
    return inner, outer

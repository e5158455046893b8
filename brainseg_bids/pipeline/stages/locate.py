"""The ``locate`` stage."""

from typing import NamedTuple

import nibabel as nb
import numpy as np

from brainseg_bids.algorithms.bias import LegendreBasis, extrapolate_bias_field, fit_mixture_field
from brainseg_bids.image.grids import Grid, Image, get_data, resample_oblique, resample_volume
from brainseg_bids.image.morphology import find_bounding_box, gather_voxels
from brainseg_bids.image.skull import is_skull_stripped
from brainseg_bids.labels import Region
from brainseg_bids.networks.contract import SIZE_MULTIPLE
from brainseg_bids.networks.inference import Network
from brainseg_bids.pipeline import Metadata
from brainseg_bids.pipeline.coarse_segmentation import CoarseSegmentation, find_brain
from brainseg_bids.pipeline.contrast_check import check_contrast, measure_contrast
from brainseg_bids.pipeline.enhancement import is_contrast_enhanced
from brainseg_bids.pipeline.head_pose import check_rotation, get_directions
from brainseg_bids.settings import Settings

_MARGIN_MM = 3
_FIELD_DEGREE = 3
# In coarse voxels around the brain. It includes the scalp
_ROTATED_MARGIN = 6


class LocateOutputs(NamedTuple):
    conformed: Image
    coarse_mask: Image
    levelled: Image
    field: Image
    is_stripped: bool
    facts: Metadata


def locate(conformed: Image, settings: Settings, threads: int) -> LocateOutputs:
    """Localize the brain with the coarse network, rotate it upright, and normalize it.

    Parameters
    ----------
    conformed
        The primary image on the working grid.
    settings
        The method's options.
    threads
        Number of threads.
    """
    network = Network(settings.get_network_path("mask"), "mask", threads)
    segmentation = find_brain(get_data(conformed), Grid.from_image(conformed), network)
    segmentation = segmentation.symmetrize(network)
    conformed = _rotate_upright(conformed, segmentation)
    grid, coarse, brain = Grid.from_image(conformed), segmentation.grid, segmentation.brain
    coarse_image = resample_volume(get_data(conformed), grid, coarse)
    bias_field, means = _estimate_bias_field(coarse_image, segmentation.probabilities, brain)

    start, stop = grid.find_bounding_box(coarse.crop(*find_bounding_box(brain)))
    size = -(-(stop - start + 2 * _MARGIN_MM) // SIZE_MULTIPLE) * SIZE_MULTIPLE
    # Rounding toward the brain's centroid gives a mirrored image the mirrored box
    to_grid = np.linalg.solve(grid.affine, coarse.affine)
    centroid = nb.affines.apply_affine(to_grid, np.argwhere(brain).mean(axis=0))
    start = (start + stop - size + (2 * centroid > start + stop - 1)) // 2
    box = grid.crop(start, start + size)
    wm_intensity = resample_volume(
        bias_field * float(means[Region.CEREBRAL_WM]), coarse, box, extend=True
    )
    normalized = resample_volume(get_data(conformed), grid, box) / wm_intensity
    check_contrast(measure_contrast(normalized, box, segmentation, threads), settings.contrast)
    metadata = _describe_rotation(get_directions(coarse) @ segmentation.rotation)
    if settings.contrast == "T1w" and is_contrast_enhanced(normalized, box, segmentation):
        metadata["ContrastEnhanced"] = True
        metadata["Notes"] = ["The deep veins or choroid plexus are bright, as after gadolinium."]
    return LocateOutputs(
        conformed,
        coarse.make_image(brain),
        box.make_image(normalized),
        coarse.make_image(bias_field),
        is_skull_stripped(coarse_image / bias_field, coarse.spacing, brain),
        metadata,
    )


def _rotate_upright(conformed: Image, segmentation: CoarseSegmentation) -> Image:
    """Return ``conformed`` on a grid whose axes are those of ``segmentation``."""
    grid, voxels, coarse = Grid.from_image(conformed), get_data(conformed), segmentation.grid
    rotation = np.linalg.solve(get_directions(grid), get_directions(coarse))
    if np.allclose(rotation, np.eye(3), atol=1e-4):
        return conformed
    if np.allclose(rotation, np.rint(rotation), atol=1e-4):
        upright = grid.rotate(np.rint(rotation))
        return upright.make_image(np.ascontiguousarray(resample_volume(voxels, grid, upright)))
    start, stop = find_bounding_box(segmentation.brain)
    upright = coarse.crop(start - _ROTATED_MARGIN, stop + _ROTATED_MARGIN).rescale(1.0)
    # The spline's ringing must not fill the zeros of padding or skull stripping
    has_signal = resample_oblique(voxels > 0, grid, upright, order=0)
    return upright.make_image(resample_oblique(voxels, grid, upright, order=3).clip(0) * has_signal)


def _describe_rotation(rotation: np.ndarray) -> Metadata:
    warnings, sides_known = check_rotation(rotation)
    metadata: Metadata = {"Warnings": warnings, "HeadRotation": rotation.round(3).tolist()}
    # True would overrule the header checks
    if not sides_known:
        metadata["SidesKnown"] = False
    return metadata


def _estimate_bias_field(
    coarse_image: np.ndarray, probabilities: np.ndarray, brain: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bias field on the whole coarse grid, and each class's mean intensity."""
    indices = np.flatnonzero(brain)
    legendre_basis = LegendreBasis(coarse_image.shape, _FIELD_DEGREE)
    inside = gather_voxels(probabilities, indices)
    coefficients, means = fit_mixture_field(
        coarse_image.ravel()[indices].astype(float),
        inside,
        legendre_basis.evaluate_at(indices),
        (1 - inside[0]) ** 4,
    )
    return extrapolate_bias_field(legendre_basis.compute_field(coefficients), brain).astype(
        np.float32
    ), means

"""The average of several runs of one acquisition."""

from collections.abc import Mapping
from typing import NamedTuple

import nibabel as nb
import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from threadpoolctl import threadpool_limits

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, Image, make_image_like
from brainseg_bids.image.morphology import fill_along_axes
from brainseg_bids.image.resolution import estimate_voxel_size
from brainseg_bids.longitudinal import alignment, checks
from brainseg_bids.longitudinal.alignment import Head
from brainseg_bids.longitudinal.interpolation import SplineImage
from brainseg_bids.registration.groupwise import (
    make_common_grid,
    match_centroids,
    register_group,
    smooth_for_spacing,
    transform_volume,
)
from brainseg_bids.registration.volumes import Volume

_MASK_SPACING_MM = 3
_SCALP_DEPTH_MM = 15
_LEVELS_MM = (10, 5, 2.5)
_MAX_SPACING_PERCENT = 10
_SHARP_SIZE_MM = 1.8
_MAX_RESOLUTION_PERCENT = 30
_MAX_CONTRAST_PERCENT = 25


class RunAverage(NamedTuple):
    """The result of `average_runs`.

    Attributes
    ----------
    image : image
        float32, with the grid, header and intensity scale of the first run.
    transforms : dict of str to ndarray of shape (4, 4)
        Rigid, from RAS points of `image` to those of each run, in mm.
    displacements_mm : dict of str to float
        The mean displacement of each run's head from the first run's.
    """

    image: Image
    transforms: dict[str, np.ndarray]
    displacements_mm: dict[str, float]


def average_runs(runs: Mapping[str, Image]) -> RunAverage:
    """Align the runs of one acquisition rigidly to the first, and average them.

    The result stays on the first run's grid, so that masks drawn on that run still apply. Each
    voxel is the mean of the runs that have data there.

    Parameters
    ----------
    runs : mapping of str to image
        3D images with finite values, by the name that messages use.

    Raises
    ------
    InputError
        If a run does not show the same anatomy as the others, or differs from them in
        resolution or contrast.
    ValueError
        If there are fewer than two runs.
    """
    if len(runs) < 2:
        raise ValueError(f"runs has {len(runs)} items; expected at least 2")
    with threadpool_limits(1):
        heads = [_prepare_run(name, image) for name, image in runs.items()]
        sizes = [np.sort(head.image.grid.spacing) for head in heads]
        _check_difference(list(runs), "voxel size", sizes, _MAX_SPACING_PERCENT)
        images, masks = zip(*heads, strict=True)
        matrices = register_group(images, masks, match_centroids(masks), "rigid", _LEVELS_MM)
        interiors = [Head(image, _erode_mask(mask)) for image, mask in heads]
        correlations = alignment.correlate_brains(interiors, matrices)
        reasons = checks.find_mismatched_visits(list(runs), correlations)
        if reasons:
            name, reason = reasons.popitem()
            raise InputError(f"the runs cannot be averaged. {reason}", name)
        _check_alike(list(runs), interiors, matrices)
        matrices = [matrix @ np.linalg.inv(matrices[0]) for matrix in matrices]
        first, grid = images[0]
        in_head = first > first.mean()
        total, count = first.copy(), (first > 0).astype(np.float32)
        for image, matrix in zip(images[1:], matrices[1:], strict=True):
            spline = SplineImage.from_volume(image, grid.spacing.min())
            # A voxel that was zeroed in the first run, as by defacing, stays 0.
            coverage = spline.find_coverage(matrix, grid) & (first > 0)
            voxels = spline.resample(matrix, grid, coverage)
            shared = in_head & coverage
            gain = float(first[shared].sum(dtype=float) / voxels[shared].sum(dtype=float))
            total += voxels * gain
            count += coverage
    points = nb.affines.apply_affine(masks[0].grid.affine, np.argwhere(masks[0].voxels))
    displacements = [
        float(np.linalg.norm(nb.affines.apply_affine(matrix, points) - points, axis=1).mean())
        for matrix in matrices
    ]
    return RunAverage(
        make_image_like(total / count.clip(1), next(iter(runs.values()))),
        dict(zip(runs, matrices, strict=True)),
        dict(zip(runs, displacements, strict=True)),
    )


def _check_alike(names: list[str], interiors: list[Head], matrices: list[np.ndarray]) -> None:
    """Raise InputError if the aligned runs differ in contrast, or one has been resampled."""
    grid = make_common_grid([head.mask for head in interiors], matrices, _MASK_SPACING_MM, 0)
    region, images, sizes = np.ones(grid.shape, bool), [], []
    for (image, mask), matrix in zip(interiors, matrices, strict=True):
        images.append(transform_volume(smooth_for_spacing(image, _MASK_SPACING_MM), matrix, grid))
        region &= (transform_volume(mask, matrix, grid) > 0.5) & (images[-1] > 0)
        # Below this size, the estimate depends more on noise than on resolution
        sizes.append(max(estimate_voxel_size(*image, mask.voxels > 0, mask.grid), _SHARP_SIZE_MM))
    _check_difference(names, "effective voxel size", sizes, _MAX_RESOLUTION_PERCENT)
    spreads = [np.log(np.divide(*np.percentile(image[region], [90, 10]))) for image in images]
    _check_difference(names, "tissue contrast", spreads, _MAX_CONTRAST_PERCENT)


def _check_difference(names: list[str], quantity: str, values: ArrayLike, limit: float) -> None:
    if difference := checks.describe_difference(names, quantity, values, limit):
        raise InputError(f"the runs cannot be averaged. {difference}")


def _erode_mask(mask: Volume) -> Volume:
    """Remove the scalp and skull, whose strong edges correlate between any two heads."""
    depth = ndimage.distance_transform_edt(np.pad(mask.voxels, 1), mask.grid.spacing)
    interior = depth[1:-1, 1:-1, 1:-1] > min(_SCALP_DEPTH_MM, depth.max() / 2)
    return Volume(interior.astype(np.float32), mask.grid)


def _prepare_run(name: str, image: Image) -> Head:
    volume = Volume(
        np.asarray(image.dataobj, np.float32, order="C").clip(0), Grid.from_image(image)
    )
    voxels, grid = volume.downsample(_MASK_SPACING_MM)
    mask = fill_along_axes(voxels > voxels.mean())
    if not mask.any():
        raise InputError(f"the runs cannot be averaged: every voxel is {voxels.max():g}", name)
    return Head(volume, Volume(mask.astype(np.float32), grid))

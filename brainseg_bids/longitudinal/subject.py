"""The longitudinal analysis of one subject's visits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage
from threadpoolctl import threadpool_limits

from brainseg_bids.image.grids import Grid, Image
from brainseg_bids.labels import LESION, Tissue
from brainseg_bids.longitudinal import alignment, artifacts, checks, coverage, volumes
from brainseg_bids.longitudinal.alignment import Head
from brainseg_bids.longitudinal.deformation import estimate_deformation
from brainseg_bids.longitudinal.interpolation import SplineImage, transform_in_slabs
from brainseg_bids.longitudinal.visits import ScaleReference, SubjectResult, Visit, VisitResult
from brainseg_bids.parallel import call_in_threads, map_in_threads
from brainseg_bids.registration.groupwise import make_common_grid
from brainseg_bids.registration.volumes import Volume

_TISSUES = [tissue.name.lower() for tissue in Tissue]
_MIN_SPACING_MM = 1.0
_MARGIN_MM = 5
# Each holds the temporary arrays of a visit, and a field has three components to solve for.
_MAX_THREAD_COUNT = 3
# A voxel whose lesion fraction differs between visits by more than this is not compared.
_MAX_WMH_DIFFERENCE = 0.5
_CUT_WARNING = (
    "A field of view cuts the brain. GM, WM and Brain are those of the part that all visits show, "
    "and structures that are cut have no volume."
)


def measure_visits(
    visits: Mapping[str, Visit], *, correct_scale: bool = True, threads: int = 1
) -> SubjectResult:
    """Build a subject's template, and measure each visit's volumes against it.

    No visit is the reference, so the order of `visits` does not affect the volumes.

    Parameters
    ----------
    visits : mapping of str to Visit
        Scans of one contrast, by the name that messages use.
    correct_scale : bool
        Remove differences in overall size, as drift of the scanner's calibration, if every visit
        has a skull. Pass false for heads that may still grow.
    threads : int
        The thread count. It does not affect the result.

    Returns
    -------
    SubjectResult

    Raises
    ------
    ValueError
        If there are fewer than two visits.
    """
    if len(visits) < 2:
        raise ValueError(f"visits has {len(visits)} items; expected at least 2")
    thread_count = min(threads, _MAX_THREAD_COUNT)
    # The order of summation in a threaded BLAS depends on its thread count.
    with threadpool_limits(1):
        heads = map_in_threads(Head.from_visit, visits.values(), thread_count)
        matrices = alignment.align_brains(heads)
        brains = alignment.restrict_masks(heads, matrices)
        # Visits are seldom excluded, so their alignment does not wait for the check.
        correlations, matrices = call_in_threads(
            [
                partial(function, brains, matrices)
                for function in (alignment.correlate_brains, alignment.refine_alignment)
            ],
            thread_count,
        )
        excluded = checks.find_mismatched_visits(list(visits), correlations)
        if len(excluded) == len(visits):
            return SubjectResult(None, {}, excluded, "none", [])
        np.fill_diagonal(correlations, -1)
        best_correlations = dict(zip(visits, correlations.max(axis=1).tolist(), strict=True))
        if excluded:
            heads = [head for name, head in zip(visits, heads, strict=True) if name not in excluded]
            visits = {name: visit for name, visit in visits.items() if name not in excluded}
            matrices = alignment.align_brains(heads)
            brains = alignment.restrict_masks(heads, matrices)
            matrices = alignment.refine_alignment(brains, matrices)
        included = list(visits.values())
        regions = [[brain.mask for brain in brains]]
        if has_skull := not any(head.is_stripped for head in heads):
            is_intracranial = all(visit.volumes.get("Intracranial") for visit in included)
            regions.append(alignment.find_skulls(heads, matrices, is_intracranial))
        reference: ScaleReference = "skull" if has_skull and correct_scale else "none"
        tasks: list[Callable[[], Any]] = [
            partial(artifacts.find_distortion, list(visits), heads, regions, matrices),
            partial(alignment.remove_scale, brains, regions[-1], matrices)
            if reference == "skull"
            else matrices.copy,
        ]
        warnings, matrices = call_in_threads(tasks, thread_count)
        del brains, tasks

        spacing_mm = max(_MIN_SPACING_MM, min(head.image.grid.spacing.min() for head in heads))
        grid = make_common_grid([head.mask for head in heads], matrices, spacing_mm, _MARGIN_MM)
        fractions = _average_fractions(included, matrices, grid, thread_count)
        cut_mask = coverage.find_cut(heads, matrices, grid, fractions)
        common_volumes = None
        if cut_mask is not None:
            fractions *= ~cut_mask
            common_volumes = fractions.sum(axis=(1, 2, 3), dtype=float) * grid.voxel_ml
        template, aligned, ratios = _compare_visits(
            included, heads, matrices, grid, fractions, thread_count
        )
        tissue_volumes = volumes.measure_tissues(included, fractions, ratios, common_volumes)
        structure_volumes, artifact_warnings = call_in_threads(
            [
                lambda: volumes.measure_structures(
                    included,
                    _transform_labels(included, matrices, grid),
                    fractions,
                    ratios,
                    cut_mask,
                ),
                partial(
                    artifacts.find_motion_and_blur,
                    dict(zip(visits, aligned, strict=True)),
                    fractions,
                ),
            ],
            thread_count,
        )
    warnings += artifact_warnings
    scale_percents = [100 * (float(np.linalg.det(matrix)) - 1) for matrix in matrices]
    results = {
        name: VisitResult(
            matrices[index],
            _make_image(aligned[index], grid),
            tissue_volumes[index],
            structure_volumes[index],
            scale_percents[index],
            best_correlations[name],
        )
        for index, name in enumerate(visits)
    }
    warnings += checks.find_warnings(visits, scale_percents)
    warnings += checks.find_weak_matches({name: best_correlations[name] for name in visits})
    if cut_mask is not None:
        warnings.append(_CUT_WARNING)
    return SubjectResult(_make_image(template, grid), results, excluded, reference, warnings)


def _average_fractions(
    visits: Sequence[Visit], matrices: Sequence[np.ndarray], grid: Grid, thread_count: int
) -> np.ndarray:
    """Return the visits' mean GM, WM and CSF on `grid`, of shape (3, x, y, z)."""
    fractions = np.zeros((len(_TISSUES), *grid.shape), np.float32)

    def average_tissue(index: int) -> None:
        fractions[index] = sum(_transform_maps(visits, _TISSUES[index], matrices, grid))

    map_in_threads(average_tissue, range(len(_TISSUES)), thread_count)
    fractions /= len(visits)
    return fractions


def _transform_maps(
    visits: Sequence[Visit], name: str, matrices: Sequence[np.ndarray], grid: Grid
) -> Iterator[np.ndarray]:
    for visit, matrix in zip(visits, matrices, strict=True):
        yield transform_in_slabs(Volume.from_image(visit.maps[name]).crop_zeros(1), matrix, grid)


def _transform_labels(
    visits: Sequence[Visit], matrices: Sequence[np.ndarray], grid: Grid
) -> list[np.ndarray]:
    """Return the structure maps on `grid`, of the visits that have one."""
    label_maps = []
    for visit, matrix in zip(visits, matrices, strict=True):
        if "structures" in visit.maps:
            labels, source = Volume.from_image(visit.maps["structures"])
            mapping = np.linalg.solve(source.affine, matrix @ grid.affine)
            label_maps.append(ndimage.affine_transform(labels, mapping, 0, grid.shape, order=0))
    return label_maps


def _find_lesions(
    visits: Sequence[Visit], matrices: Sequence[np.ndarray], grid: Grid
) -> np.ndarray:
    """Return the mask of supplied lesions, and of white matter lesions that changed."""
    mask = np.zeros(grid.shape, bool)
    for visit, matrix in zip(visits, matrices, strict=True):
        labels, source = Volume.from_image(visit.maps["dseg"])
        if (lesion := labels == LESION).any():
            mask |= transform_in_slabs(Volume(lesion, source), matrix, grid) > 0
    if all("wmh" in visit.maps for visit in visits):
        low, high = np.ones(grid.shape, np.float32), np.zeros(grid.shape, np.float32)
        for wmh in _transform_maps(visits, "wmh", matrices, grid):
            low, high = np.minimum(low, wmh), np.maximum(high, wmh)
        mask |= high - low > _MAX_WMH_DIFFERENCE
    return mask


def _compare_visits(
    visits: Sequence[Visit],
    heads: list[Head],
    matrices: Sequence[np.ndarray],
    grid: Grid,
    fractions: np.ndarray,
    thread_count: int,
) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
    """Return the template, the aligned visits and their volume ratios. `heads` is emptied."""
    tissue, pending = fractions[0] + fractions[1] > 0.5, dict(enumerate(heads))
    heads.clear()

    def prepare_visit(index: int) -> tuple[float, SplineImage, np.ndarray]:
        image, matrix = pending.pop(index).image, matrices[index]
        mean = float(transform_in_slabs(image, matrix, grid)[tissue].mean())
        spline = SplineImage.from_volume(Volume(image.voxels / mean, image.grid), grid.spacing[0])
        return mean, spline, spline.find_coverage(matrix, grid)

    indices = range(len(visits))
    means, splines, coverages = zip(
        *map_in_threads(prepare_visit, indices, thread_count), strict=True
    )
    counts = np.sum(coverages, axis=0, dtype=np.float32)
    region = (fractions.sum(axis=0) > 0.5) & (counts == len(visits))
    region &= ~_find_lesions(visits, matrices, grid)
    coefficients = [spline.coefficients for spline in splines]
    template, ratios, gains = estimate_deformation(
        coefficients, matrices, grid, region, fractions, thread_count
    )
    scale = np.float32(np.exp(np.log(means).mean()))

    def align_visit(index: int) -> np.ndarray:
        voxels = splines[index].resample(matrices[index], grid, coverages[index]) * scale
        return np.divide(voxels, gains[index], out=gains[index])

    aligned = map_in_threads(align_visit, indices, thread_count)
    mean = sum(aligned) / counts.clip(1)
    return np.where(region, template.clip(0) * scale, mean), aligned, ratios


def _make_image(voxels: np.ndarray, grid: Grid) -> Image:
    image = grid.make_image(voxels)
    image.set_qform(image.affine, "aligned")
    image.header.set_xyzt_units("mm")
    return image

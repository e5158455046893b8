"""The longitudinal analysis of one subject's visits."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage
from threadpoolctl import threadpool_limits

from brainseg_bids.image.grids import Grid, Image, get_data
from brainseg_bids.labels import LESION, Tissue
from brainseg_bids.longitudinal import alignment, checks, volumes
from brainseg_bids.longitudinal.alignment import Head
from brainseg_bids.longitudinal.deformation import Deformation, estimate_deformation
from brainseg_bids.longitudinal.interpolation import SplineImage
from brainseg_bids.longitudinal.visits import ScaleReference, SubjectResult, Visit, VisitResult
from brainseg_bids.registration.groupwise import make_common_grid, transform_volume
from brainseg_bids.registration.volumes import Volume

_TISSUES = [tissue.name.lower() for tissue in Tissue]
_MIN_SPACING_MM = 1.0
_MARGIN_MM = 5
# A voxel whose lesion fraction differs between visits by more than this is not compared.
_MAX_WMH_DIFFERENCE = 0.5


def measure_visits(visits: Mapping[str, Visit], *, correct_scale: bool = True) -> SubjectResult:
    """Build a subject's template, and measure each visit's volumes against it.

    No visit is the reference, so the order of `visits` does not affect the volumes.

    Parameters
    ----------
    visits : mapping of str to Visit
        Complete scans of one contrast, by the name that messages use.
    correct_scale : bool
        Remove differences in overall size, as drift of the scanner's calibration. Pass false for
        heads that are still growing.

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
    # The order of summation in a threaded BLAS depends on its thread count.
    with threadpool_limits(1):
        heads = [Head.from_visit(visit) for visit in visits.values()]
        matrices = alignment.align_brains(heads)
        correlations = alignment.correlate_brains(heads, matrices)
        excluded = checks.find_mismatched_visits(list(visits), correlations)
        if len(excluded) == len(visits):
            return SubjectResult(None, {}, excluded, "none", [])
        np.fill_diagonal(correlations, -1)
        best_correlations = dict(zip(visits, correlations.max(axis=1).tolist(), strict=True))
        if excluded:
            heads = [head for name, head in zip(visits, heads, strict=True) if name not in excluded]
            visits = {name: visit for name, visit in visits.items() if name not in excluded}
            matrices = alignment.align_brains(heads)
        included = list(visits.values())
        reference = _select_scale_reference(included) if correct_scale else "none"
        matrices = _refine_transforms(included, heads, matrices, reference)

        spacing_mm = max(_MIN_SPACING_MM, min(head.image.grid.spacing.min() for head in heads))
        grid = make_common_grid([head.mask for head in heads], matrices, spacing_mm, _MARGIN_MM)
        fractions = np.stack(
            [np.mean(_transform_maps(included, name, matrices, grid), axis=0) for name in _TISSUES]
        )
        template, aligned, deformation = _compare_visits(included, heads, matrices, grid, fractions)
        ratios = volumes.compute_volume_ratios(deformation)
        tissue_volumes = volumes.measure_tissues(included, fractions, ratios)
        label_maps = _transform_labels(included, matrices, grid)
        structure_volumes = volumes.measure_structures(included, label_maps, fractions, ratios)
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
    warnings = checks.find_warnings(visits, scale_percents)
    warnings += checks.find_weak_matches({name: best_correlations[name] for name in visits})
    return SubjectResult(_make_image(template, grid), results, excluded, reference, warnings)


def _select_scale_reference(visits: Sequence[Visit]) -> ScaleReference:
    return "skull" if all(visit.volumes.get("Intracranial") for visit in visits) else "wm"


def _refine_transforms(
    visits: Sequence[Visit],
    heads: Sequence[Head],
    matrices: Sequence[np.ndarray],
    reference: ScaleReference,
) -> list[np.ndarray]:
    rigid = alignment.refine_alignment(heads, matrices)
    if reference == "none":
        return rigid
    if reference == "skull":
        stretches = alignment.estimate_skull_stretches(heads, rigid)
    else:
        wm_fractions = [Volume.from_image(visit.maps["wm"]) for visit in visits]
        stretches = alignment.estimate_wm_stretches(heads, wm_fractions, rigid)
    stretched = [matrix @ stretch for matrix, stretch in zip(rigid, stretches, strict=True)]
    return alignment.refine_alignment(heads, stretched)


def _transform_maps(
    visits: Sequence[Visit], name: str, matrices: Sequence[np.ndarray], grid: Grid
) -> list[np.ndarray]:
    return [
        transform_volume(Volume.from_image(visit.maps[name]).crop_zeros(1), matrix, grid)
        for visit, matrix in zip(visits, matrices, strict=True)
    ]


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
            mask |= transform_volume(Volume(lesion, source), matrix, grid) > 0
    if all("wmh" in visit.maps for visit in visits):
        mask |= np.ptp(_transform_maps(visits, "wmh", matrices, grid), axis=0) > _MAX_WMH_DIFFERENCE
    return mask


def _compare_visits(
    visits: Sequence[Visit],
    heads: Sequence[Head],
    matrices: Sequence[np.ndarray],
    grid: Grid,
    fractions: np.ndarray,
) -> tuple[np.ndarray, list[np.ndarray], Deformation]:
    """Return the template, the aligned visits and their deformations."""
    means, splines = [], []
    for visit, ((voxels, source), _) in zip(visits, heads, strict=True):
        image, labels = get_data(visit.maps["preproc"]), get_data(visit.maps["dseg"])
        means.append(float(image[(labels == Tissue.GM) | (labels == Tissue.WM)].mean(dtype=float)))
        splines.append(SplineImage.from_volume(Volume(voxels / means[-1], source), grid.spacing[0]))
    coverages = [s.find_coverage(m, grid) for s, m in zip(splines, matrices, strict=True)]
    region = np.all(coverages, axis=0) & (fractions.sum(axis=0) > 0.5)
    region &= ~_find_lesions(visits, matrices, grid)
    coefficients = [spline.coefficients for spline in splines]
    deformation = estimate_deformation(coefficients, matrices, grid, region, fractions)
    scale = np.float32(np.exp(np.log(means).mean()))
    aligned = [
        spline.resample(matrix, grid, coverage) * scale / gain
        for spline, matrix, coverage, gain in zip(
            splines, matrices, coverages, deformation.gains, strict=True
        )
    ]
    mean = np.sum(aligned, axis=0) / np.sum(coverages, axis=0, dtype=np.float32).clip(1)
    return np.where(region, deformation.template.clip(0) * scale, mean), aligned, deformation


def _make_image(voxels: np.ndarray, grid: Grid) -> Image:
    image = grid.make_image(voxels)
    image.set_qform(image.affine, "aligned")
    image.header.set_xyzt_units("mm")
    return image

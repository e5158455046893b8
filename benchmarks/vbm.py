"""Repeatability, sensitivity and overlap of the template-space maps. See docs/spaces.md."""

import argparse
import tempfile
import time
from pathlib import Path

import nibabel as nb
import numpy as np
import pandas as pd
from atrophy import hash_image, read_map, segment_cached, simulate_visit, thin_gm
from cases import compute_dice, format_markdown_table
from nilearn import plotting
from nilearn.glm import threshold_stats_img
from nilearn.glm.second_level import SecondLevelModel
from scipy import ndimage

from brainseg_bids import Segmentation, segment
from brainseg_bids.image.grids import Grid
from brainseg_bids.registration.normalization import normalize_to_template
from brainseg_bids.registration.templates import Template
from brainseg_bids.registration.transforms import warp_labels

SMOOTHING_FWHM_MM = 8
MIN_MEAN_GM = 0.2
GM_LOSS = 0.1
GYRUS_RADIUS_MM = 15
SUBJECT_WARP_VOXELS = 0.5
ALPHA = 0.05
GROUP_HEADER = (
    "Between subjects %", "Peak z", "Peak from gyrus mm",
    "Bonferroni: near", "elsewhere", "FDR: near", "elsewhere",
)  # fmt: skip


def normalize_result(
    result: Segmentation, prefix: str, region: np.ndarray | None = None
) -> tuple[dict[str, nb.Nifti1Image], float]:
    """Return the maps in the space of the template files `prefix`, and the CPU seconds taken.

    A native mask `region` is resampled too, as the map "region".
    """
    t1w = Path(f"{prefix}_T1w.nii.gz")
    template = Template("template", t1w, Path(f"{prefix}_desc-brain_mask.nii.gz"), {"": t1w}, {})
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for key, image in result.maps.items():
            (directory / f"{key}.nii").write_bytes(image.to_bytes())
        start = time.process_time()
        output = normalize_to_template(lambda key: directory / f"{key}.nii", template, directory, 1)
        maps, seconds = output.maps[""], time.process_time() - start
        if region is not None:
            source, target = Grid.from_image(result.dseg), Grid.from_image(maps["gm"])
            labels = warp_labels(np.uint16(region), source, output.forward, target, 1)
            maps["region"] = target.make_image(labels)
    return maps, seconds


def smooth_map(image: nb.Nifti1Image) -> np.ndarray:
    sigma = SMOOTHING_FWHM_MM / np.sqrt(8 * np.log(2)) / np.array(image.header.get_zooms())
    return ndimage.gaussian_filter(image.get_fdata(), sigma)


def measure_rescans(results: list[Segmentation], prefix: str) -> list[float]:
    """Return the median and 95th percentile difference in %, the mean Dice, and CPU seconds."""
    maps, seconds = zip(*(normalize_result(result, prefix) for result in results), strict=True)
    first, second = (smooth_map(scan["modulated_gm"]) for scan in maps)
    mean = (first + second) / 2
    percents = 100 * np.abs(first - second)[mean > MIN_MEAN_GM] / mean[mean > MIN_MEAN_GM]
    template_gm = nb.load(f"{prefix}_label-GM_probseg.nii.gz").get_fdata()
    expected = template_gm > template_gm.max() / 2
    masks = [scan["gm"].get_fdata() > 0.5 for scan in maps]
    dice = np.mean([compute_dice(mask, expected) for mask in masks])
    return [*np.percentile(percents, [50, 95]), dice, np.mean(seconds)]


def thin_gyrus(result: Segmentation) -> tuple[np.ndarray, np.ndarray]:
    """Return the corrected image with one gyrus thinned, and the distance from its center in mm."""
    gm, affine = read_map(result, "gm"), result.dseg.affine
    points = nb.affines.apply_affine(affine, np.moveaxis(np.indices(gm.shape), 0, -1))
    # 8 mm below the most superior and lateral point of the left cortex.
    direction = np.array([-1, 0, 1]) / np.sqrt(2)
    center = points[gm > 0.5][(points[gm > 0.5] @ direction).argmax()] - 8 * direction
    distances = np.linalg.norm(points - center, axis=-1)
    gyrus = distances < GYRUS_RADIUS_MM
    change = thin_gm(result, gyrus, GM_LOSS * (gm * gyrus).sum())
    return (read_map(result, "preproc") + change).clip(0), distances


def measure_sensitivity(
    result: Segmentation, prefix: str, cache_directory: Path
) -> tuple[list[float], nb.Nifti1Image]:
    """Return a thinned gyrus's true, native and modulated loss, and its mask on the template."""
    gm, affine = read_map(result, "gm"), result.dseg.affine
    voxels, distances = thin_gyrus(result)
    image = nb.Nifti1Image(np.float32(voxels * read_map(result, "biasfield")), affine)
    thinned = segment_cached(image, cache_directory)
    maps = normalize_result(result, prefix, distances < GYRUS_RADIUS_MM)[0]
    before = smooth_map(maps["modulated_gm"])
    difference = before - smooth_map(normalize_result(thinned, prefix)[0]["modulated_gm"])
    peak = np.unravel_index(difference.argmax(), difference.shape)
    near_peak = measure_distances(maps["region"]) < GYRUS_RADIUS_MM
    native_ml, template_ml = (abs(np.linalg.det(a)) / 1000 for a in (affine, maps["gm"].affine))
    return [
        float(GM_LOSS * gm[distances < GYRUS_RADIUS_MM].sum() * native_ml),
        float((gm - read_map(thinned, "gm"))[distances < 2 * GYRUS_RADIUS_MM].sum() * native_ml),
        difference[near_peak].sum() * template_ml,
        100 * difference[peak] / before[peak],
        100 * np.abs(difference[~near_peak]).max() / before[peak],
    ], maps["region"]


def measure_distances(mask: nb.Nifti1Image) -> np.ndarray:
    return ndimage.distance_transform_edt(mask.get_fdata() == 0, mask.header.get_zooms())


def simulate_group(
    voxels: np.ndarray, affine: np.ndarray, seeds: range, prefix: str, cache_directory: Path
) -> list[Path]:
    """Return the modulated GM maps of copies of a head, each with its own warp and noise."""
    paths = []
    for seed in seeds:
        image = simulate_visit(voxels, affine, seed, warp_voxels=SUBJECT_WARP_VOXELS)
        paths.append(cache_directory / f"{hash_image(image)}_modulated.nii")
        if not paths[-1].exists():
            maps = normalize_result(segment(image, threads=1), prefix)[0]
            nb.save(maps["modulated_gm"], paths[-1])
    return paths


def compare_groups(
    first: list[Path], second: list[Path], gyrus: nb.Nifti1Image, background: str, figure_path: Path
) -> list[float]:
    """Run nilearn's two-sample t-test, plot it, and return the columns of `GROUP_HEADER`."""
    maps = np.stack([smooth_map(nb.load(path)) for path in first + second])
    mask = maps.mean(axis=0) > MIN_MEAN_GM
    mask_image = nb.Nifti1Image(np.uint8(mask), gyrus.affine)
    design = pd.DataFrame({"first": [1] * len(first) + [0] * len(second), "intercept": 1})
    model = SecondLevelModel(mask_image, smoothing_fwhm=SMOOTHING_FWHM_MM)
    scores = model.fit(first + second, design_matrix=design).compute_contrast("first")
    distances, counts = measure_distances(gyrus), []
    for control in ("bonferroni", "fdr"):
        survivors = threshold_stats_img(scores, mask_image, ALPHA, height_control=control)[0]
        is_near = distances[survivors.get_fdata() != 0] <= SMOOTHING_FWHM_MM
        counts += [int(is_near.sum()), int((~is_near).sum())]
    center = nb.affines.apply_affine(gyrus.affine, ndimage.center_of_mass(distances == 0))
    display = plotting.plot_stat_map(scores, background, cut_coords=center, threshold=3.1, dim=-0.5)
    display.add_contours(gyrus, levels=[0.5], colors="lime")
    display.savefig(figure_path)
    controls = maps[: len(first), mask]
    variation = np.median(100 * controls.std(axis=0, ddof=1) / controls.mean(axis=0))
    values = scores.get_fdata()
    return [variation, values.max(), distances.take(values.argmax()), *counts]


def measure_groups(
    result: Segmentation, gyrus: nb.Nifti1Image, size: int, prefix: str, cache_directory: Path
) -> list[list]:
    """Compare a control group with a thinned group, and with a second control group."""
    intact, affine = read_map(result, "preproc"), result.dseg.affine
    controls, *others = (
        simulate_group(voxels, affine, range(i * size, (i + 1) * size), prefix, cache_directory)
        for i, voxels in enumerate([intact, thin_gyrus(result)[0], intact])
    )
    t1w = f"{prefix}_T1w.nii.gz"
    return [
        [name, *compare_groups(controls, group, gyrus, t1w, cache_directory / f"{name}.png")]
        for name, group in zip(("thinned", "null"), others, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="a directory for the segmentations")
    parser.add_argument("template", help="the prefix of its files, up to and including _res-02")
    parser.add_argument(
        "--rescans", type=Path, nargs=2, action="append", default=[], metavar="T1W",
        help="two scans of one person",
    )  # fmt: skip
    parser.add_argument("--simulate", type=Path, metavar="T1W", help="a head to thin a gyrus of")
    parser.add_argument(
        "--group-size", type=int, default=0, help="with --simulate, also analyze three such groups"
    )
    arguments = parser.parse_args()
    rows = []
    for paths in arguments.rescans:
        results = [segment_cached(nb.load(path), arguments.cache) for path in paths]
        rows.append([paths[0].name, *measure_rescans(results, arguments.template)])
    if rows:
        header = ["Rescans", "Median %", "95th percentile %", "GM Dice", "CPU s"]
        print(format_markdown_table(header, rows), flush=True)
    if arguments.simulate:
        result = segment_cached(nb.load(arguments.simulate), arguments.cache)
        header = ["True mL", "Native mL", "Modulated mL", "Peak %", "Largest elsewhere %"]
        row, gyrus = measure_sensitivity(result, arguments.template, arguments.cache)
        print(format_markdown_table(header, [row]), flush=True)
        if size := arguments.group_size:
            rows = measure_groups(result, gyrus, size, arguments.template, arguments.cache)
            print(format_markdown_table(["Controls against", *GROUP_HEADER], rows))


if __name__ == "__main__":
    main()

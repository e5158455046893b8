"""The table of the cortical surfaces against FreeSurfer's. See docs/surfaces.md."""

from pathlib import Path

import numpy as np
from anatomy import find_references
from cases import Scores, compare_labels, compute_percent_error, format_markdown_table
from scipy.spatial import KDTree

from brainseg_bids import segment
from brainseg_bids.surfaces.hemisphere import Hemisphere
from brainseg_bids.surfaces.mesh import dot_rows, normalize_rows

# Label 4 is the corpus callosum
PARCEL_LABELS = [label for label in range(1, 36) if label != 4]
# The references store coordinates as integers
STEPS_PER_MM = 100
# The surface around a vertex is taken as a disk of this radius
DISK_RADIUS_MM = 0.7
STRAY_DISTANCE_MM = 3


def compute_mean_distance(points: np.ndarray, vertices: np.ndarray, normals: np.ndarray) -> float:
    """Return the mean distance in mm from ``points`` to the disk around the nearest vertex."""
    distances, nearest = KDTree(vertices).query(points)
    heights = dot_rows(points - vertices[nearest], normals[nearest])
    radii = np.sqrt(np.maximum(distances**2 - heights**2, 0))
    return np.hypot(heights, np.maximum(radii - DISK_RADIUS_MM, 0)).mean()


def score_hemisphere(actual: Hemisphere, expected: dict[str, np.ndarray]) -> Scores:
    """Score ``actual``. ``expected`` has white, labels and areas, and may have pial and sphere."""
    scores, is_expected_cortex = {}, np.isin(expected["labels"], PARCEL_LABELS)
    for name, vertices in ("white", actual.white), ("pial", actual.pial):
        if name in expected:
            points = expected[name][is_expected_cortex] / STEPS_PER_MM
            normals = actual.mesh.compute_normals(vertices)
            scores[f"Distance to the {name} surface, mm"] = compute_mean_distance(
                points, vertices, normals
            )
    points, areas = expected["white"] / STEPS_PER_MM, expected["areas"].astype(float)
    is_cortex, nearest = actual.parcels > 0, KDTree(actual.white).query(points)[1]
    distances = KDTree(points).query(actual.white[is_cortex])[0]
    scores["Stray white vertices, %"] = 100 * np.mean(distances > STRAY_DISTANCE_MM)
    scores["Error of the total area, %"] = compute_percent_error(
        actual.mesh.compute_areas(actual.white)[is_cortex].sum(), areas[is_expected_cortex].sum()
    )
    scores["Dice of the parcels"] = compare_labels(
        actual.parcels[nearest], expected["labels"], PARCEL_LABELS, weights=areas
    )["dice"].mean()
    if "sphere" in expected:
        spheres = expected["sphere"] / STEPS_PER_MM, actual.sphere[nearest]
        cosines = dot_rows(*map(normalize_rows, spheres))[is_expected_cortex]
        scores["Median angle of the registration, °"] = np.degrees(np.arccos(np.median(cosines)))
    return scores


def format_surface_table(source_directory: Path) -> str:
    """Format a column for each head, with the mean of its hemispheres."""
    heads = {}
    for scan, path in find_references(source_directory / "surfaces", "surfaces.npz", "T1w"):
        hemispheres = segment(scan, surfaces=True).surfaces.hemispheres
        with np.load(path) as arrays:
            left, right = (
                score_hemisphere(
                    hemispheres[side],
                    {name.removeprefix(p): arrays[name] for name in arrays if name.startswith(p)},
                )
                for side, p in (("left", "L_"), ("right", "R_"))
            )
        heads[scan.name] = {name: float(left[name] + right[name]) / 2 for name in left}
    rows = []
    for name in {name: None for scores in heads.values() for name in scores}:
        values = [scores.get(name) for scores in heads.values()]
        rows.append([name, *values, np.mean([value for value in values if value is not None])])
    return format_markdown_table(["Measure", *heads, "Mean"], rows)

"""Repeatability and sensitivity of longitudinal change. See docs/longitudinal.md."""

import argparse
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import nibabel as nb
import numpy as np
from atrophy import crop_head, read_map, segment_cached, shrink_tissue, simulate_visit, thin_gm
from cases import format_markdown_table
from scipy import ndimage

from brainseg_bids import Segmentation
from brainseg_bids.longitudinal import Visit, measure_visits
from brainseg_bids.structures import STRUCTURES

BRAIN_LOSS, HIPPOCAMPUS_LOSS = 0.01, 0.03
SCALE_DRIFT = 1.003
NAMES = (
    "Brain",
    "GM",
    "WM",
    "left_hippocampus",
    "right_hippocampus",
    "left_lateral_ventricle",
    "right_lateral_ventricle",
)
LABELS = {structure.key: structure.label for structure in STRUCTURES}


def make_visit(result: Segmentation) -> Visit:
    return Visit(result.maps, result.volumes, result.facts["StructureVolumes"])


def compute_changes(first: dict, second: dict) -> list[float | None]:
    return [100 * (second[n] / first[n] - 1) if first.get(n) else None for n in NAMES]


def measure_pair(first: Visit, second: Visit, correct_scale: bool = True) -> list[float | None]:
    """Return the changes in percent, the scale correction in percent, and CPU seconds a visit."""
    start = time.process_time()
    result = measure_visits({"first": first, "second": second}, correct_scale=correct_scale)
    before, after = result.visits.values()
    changes = compute_changes(*(v.volumes | v.structure_volumes for v in (before, after)))
    return [*changes, after.scale_percent - before.scale_percent, (time.process_time() - start) / 2]


def compare_separately(first: Visit, second: Visit) -> list[float | None]:
    return [
        *compute_changes(*({**v.volumes, **v.structure_volumes} for v in (first, second))),
        None,
        None,
    ]


def measure_rescans(paths: list[Path], cache_directory: Path, add_controls: bool) -> Iterator[list]:
    visits = [make_visit(segment_cached(nb.load(path), cache_directory)) for path in paths]
    name = " to ".join(path.name.partition("_")[0] for path in paths)
    yield [f"{name}, each scan alone", *compare_separately(*visits)]
    yield [name, *measure_pair(*visits)]
    if add_controls:
        yield [f"{name}, reversed", *measure_pair(*visits[::-1])]
        yield [f"{name}, no scale correction", *measure_pair(*visits, correct_scale=False)]


def simulate_pairs(
    head_path: Path, cache_directory: Path, add_controls: bool
) -> Iterator[tuple[str, Visit, Visit]]:
    """Yield a name, a baseline and a follow-up for each simulated change."""
    result = crop_head(segment_cached(nb.load(head_path), cache_directory))
    image, gm, wm, csf = (read_map(result, name) for name in ("preproc", "gm", "wm", "csf"))
    labels = read_map(result, "structures")
    left, right = (labels == LABELS[f"{side}_hippocampus"] for side in ("left", "right"))
    cortex = np.isin(labels, [LABELS["left_cerebral_cortex"], LABELS["right_cerebral_cortex"]])
    cortex = ndimage.binary_dilation(cortex) & ~ndimage.binary_dilation(left | right, iterations=3)
    thinned = image + thin_gm(result, cortex, BRAIN_LOSS * (gm + wm).sum())
    local = image + thin_gm(result, left, HIPPOCAMPUS_LOSS * (gm * left).sum())
    surround = ndimage.binary_dilation(right, iterations=4) & ~right
    local = shrink_tissue(local, gm * right, surround * (csf + 0.1), HIPPOCAMPUS_LOSS)
    shrunk = shrink_tissue(image, gm + wm, csf, BRAIN_LOSS)
    changes = {
        "cortex thinned by 1% of the brain": (thinned, 1.0),
        "brain shrunk by 1%": (shrunk, 1.0),
        "left hippocampus eroded and right shrunk by 3%": (local, 1.0),
    }
    if add_controls:
        changes["no change, scanner scale +0.9%"] = (image, SCALE_DRIFT)

    def segment_visit(voxels: np.ndarray, seed: int, scale: float = 1.0) -> Visit:
        scan = simulate_visit(voxels.clip(0), result.dseg.affine, seed, scale)
        return make_visit(segment_cached(scan, cache_directory))

    baseline = segment_visit(image, 0)
    for seed, (name, (voxels, scale)) in enumerate(changes.items(), 2):
        yield name, baseline, segment_visit(voxels, seed, scale)
    if not add_controls:
        return
    mask = read_map(result, "brain")
    baseline = segment_visit(image * mask, 0)
    yield "stripped, cortex thinned", baseline, segment_visit(thinned * mask, 2)
    yield "stripped, brain shrunk", baseline, segment_visit(shrunk * mask, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="a directory for the segmentations")
    parser.add_argument(
        "--rescans", type=Path, nargs=2, action="append", default=[], metavar="T1W",
        help="two scans of one person",
    )  # fmt: skip
    parser.add_argument("--simulate", type=Path, metavar="T1W", help="a whole head to alter")
    parser.add_argument(
        "--controls", action="store_true",
        help="add the reversed order, no scale correction, scanner drift, and stripped heads",
    )  # fmt: skip
    arguments = parser.parse_args()
    cache_directory, add_controls = arguments.cache, arguments.controls
    print(format_markdown_table(["Change in %", *NAMES, "scale removed", "CPU s a visit"], []))
    tables = [measure_rescans(paths, cache_directory, add_controls) for paths in arguments.rescans]
    if arguments.simulate:
        pairs = simulate_pairs(arguments.simulate, cache_directory, add_controls)
        tables.append([name, *measure_pair(*visits)] for name, *visits in pairs)
    for row in chain(*tables):
        print(format_markdown_table([], [row]).splitlines()[-1], flush=True)


if __name__ == "__main__":
    main()

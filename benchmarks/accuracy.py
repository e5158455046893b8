"""Score the default method, its ablations and the peers on a directory of cases."""

import argparse
import json
import subprocess
from pathlib import Path

import nibabel as nb
import numpy as np
from cases import Case, Result, find_cases, format_markdown_table, summarize_scores
from peers import CLASSIFIERS

from brainseg_bids import segment

VARIANTS = {
    "default": {},
    "prior alone": {"method": "unet"},
    "fit alone": {"settings": {"prior": "flat"}},
    "Gaussian": {"settings": {"density": "normal"}},
    "no bias field": {"settings": {"bias_degree": 0}},
    "the paper's rule": {
        "settings": {"beta": 50, "varsigma": 0.9, "field": "joint", "fractions": "memberships"}
    },
}
WITH_T2W = "with T2w"
THRESHOLDS = "thresholds"


def apply_thresholds(case: Case) -> Result | None:
    """Label with two fixed intensity thresholds, as a baseline for the Dice scores."""
    if not case.stripped:
        return None
    voxels = nb.load(case.t1w).get_fdata()
    wm_intensity = np.percentile(voxels[voxels > voxels.mean()], 80)
    intensity_classes = np.digitize(
        voxels, [0, 0.5 * wm_intensity, 0.87 * wm_intensity], right=True
    )
    return Result(np.choose(intensity_classes, np.uint8([0, 3, 1, 2])))


def run_peers(case: Case, peers: list[str], python: Path, work: Path) -> dict[str, Result]:
    paths = {peer: work / case.name / f"{peer}.nii.gz" for peer in peers}
    if missing := [peer for peer, path in paths.items() if not path.exists()]:
        script = Path(__file__).with_name("peers.py")
        command = [python, script, case.t1w, work / case.name, *missing]
        if case.stripped:
            command.append("--stripped")
        subprocess.run(command, check=True, capture_output=True)
    return {peer: Result(np.asanyarray(nb.load(path).dataobj)) for peer, path in paths.items()}


def compute_result(name: str, case: Case) -> Result | None:
    if name == THRESHOLDS:
        return apply_thresholds(case)
    if name == WITH_T2W:
        t2w = case.t1w.with_name(f"{case.name}_T2w.nii.gz")
        return Result.from_segmentation(segment(case.t1w, t2w=t2w)) if t2w.exists() else None
    return Result.from_segmentation(segment(case.t1w, **VARIANTS[name]))


def main() -> None:
    row_names = [*VARIANTS, WITH_T2W, THRESHOLDS, *CLASSIFIERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("work", type=Path, help="keeps the peers' labels, and gets scores.json")
    parser.add_argument("--peer-python", type=Path, help="the Python of the peers' environment")
    parser.add_argument("--rows", nargs="+", choices=row_names, default=row_names)
    parser.add_argument("--only", default="", metavar="REGEX", help="a pattern for the case names")
    arguments = parser.parse_args()
    peers = [name for name in arguments.rows if name in CLASSIFIERS]
    if peers and not arguments.peer_python:
        parser.error("the peers need --peer-python")

    scores = {name: {} for name in arguments.rows}
    for case in find_cases(arguments.cases, arguments.only):
        labels = run_peers(case, peers, arguments.peer_python, arguments.work)
        for name in scores:
            if result := labels.get(name) or compute_result(name, case):
                scores[name][case.name] = case.compute_scores(result)
    arguments.work.mkdir(parents=True, exist_ok=True)
    (arguments.work / "scores.json").write_text(json.dumps(scores, indent=1))

    means = {name: summarize_scores(cases) for name, cases in scores.items()}
    measures = {(g, m): 0 for groups in means.values() for g in groups for m in groups[g]}
    rows = [[g, m, *(groups.get(g, {}).get(m) for groups in means.values())] for g, m in measures]
    print(format_markdown_table(["Cases", "Measure", *means], rows))


if __name__ == "__main__":
    main()

"""Segment one case in many ways, and run only once the stages that those have in common."""

import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nb
import numpy as np
from cases import Case, Result, load_voxels

from brainseg_bids.image.grids import get_data
from brainseg_bids.methods import DEFAULT_METHOD, resolve_settings, stage_names
from brainseg_bids.pipeline import run_stages
from brainseg_bids.resources import get_available_cpu_count

# The stages that many runs have in common, and the groups of settings that each of them reads
_CACHED_STAGES = {
    "conform": (),
    "locate": (),
    "predict_prior": (),
    "network_mask": (),
    "morphology_mask": ("stripping",),
    "correct_bias": ("bias", "cluster"),
}
# These do not change the tissue maps
_SKIPPED_STAGES = {
    "split_regions",
    "assign_structures",
    "check_plausibility",
    "measure_volumes",
    "check_quality",
}


class Trial:
    """One ``case``, with its cached stages. ``peer_python`` runs ``peers.py``."""

    def __init__(self, case: Case, work_directory: Path, peer_python: Path | None) -> None:
        self.case, self.peer_python = case, peer_python
        self.directory = work_directory / case.name
        self.stage_cache: dict[tuple, dict[str, Any]] = {}


class Variant(NamedTuple):
    """A ``method`` with ``changes`` to its settings."""

    method: str = DEFAULT_METHOD
    changes: dict[str, Any] | None = None
    has_t2w: bool = False

    def __call__(self, trial: Trial) -> Result | None:
        """Segment the case. Return None if the variant does not apply to it."""
        case = trial.case
        inputs = {"t2w": case.t1w.with_name(f"{case.name}_T2w.nii.gz")} if self.has_t2w else {}
        if not all(map(Path.exists, inputs.values())):
            return None
        settings = resolve_settings(self.method, self.changes, supplied=frozenset(inputs))
        values = {"t1w": case.t1w, "settings": settings, "threads": get_available_cpu_count()}
        values, history = values | inputs, ()
        for name in stage_names(settings, inputs):
            if name in _SKIPPED_STAGES:
                continue
            history += (name, *(getattr(settings, group) for group in _CACHED_STAGES.get(name, ())))
            outputs = trial.stage_cache.get(history) or {
                key: value
                for key, value in run_stages([name], values).items()
                if value is not values.get(key)
            }
            if name in _CACHED_STAGES:
                trial.stage_cache[history] = outputs
            values |= outputs
        maps = {name: get_data(values[name]) for name in ("gm", "wm", "csf", "biasfield")}
        return Result(get_data(values["dseg"]), maps)


def apply_thresholds(trial: Trial) -> Result | None:
    """Label a stripped case with two fixed intensity thresholds, as a baseline for the scores."""
    if not trial.case.stripped:
        return None
    voxels = nb.load(trial.case.t1w).get_fdata()
    wm_intensity = np.percentile(voxels[voxels > voxels.mean()], 80)
    intensity_classes = np.digitize(
        voxels, [0, 0.5 * wm_intensity, 0.87 * wm_intensity], right=True
    )
    return Result(np.choose(intensity_classes, np.uint8([0, 3, 1, 2])))


def run_peer(name: str, all_names: list[str], trial: Trial) -> Result | None:
    """Return the labels of the peer ``name``. One process makes those of ``all_names``."""
    if not trial.peer_python:
        return None
    if not (path := trial.directory / f"{name}.nii.gz").exists():
        script = Path(__file__).with_name("peers.py")
        command = [trial.peer_python, script, trial.case.t1w, trial.directory, *all_names]
        if trial.case.stripped:
            command.append("--stripped")
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return Result(load_voxels(path))

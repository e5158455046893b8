"""The inputs of ``benchmarks.speed``, each built from one head on first use."""

import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import nibabel as nb
import numpy as np

from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.image.grids import Grid, get_data, resample_volume
from brainseg_bids.registration.templates import fetch_templates
from tests.helpers import build_command, write_dataset

TEMPLATE = "MNI152NLin2009cAsym"
SPACE = f"{TEMPLATE}:res-2"
_MAX_INTENSITY = 4000
_NOISE_DEVIATION = 20
_ATLAS_LABEL_COUNT = 100


@dataclass(frozen=True)
class Inputs:
    """``head`` is a .nii.gz with the skull, and ``directory`` gets the inputs."""

    head: Path
    directory: Path

    def resample_head(self, spacing_mm: float) -> Path:
        """Return the head with isotropic voxels of ``spacing_mm``."""
        if not (path := self.directory / f"{spacing_mm}mm.nii.gz").exists():
            voxels, source = self._read_head()
            grid = source.rescale(spacing_mm)
            voxels = resample_volume(voxels, source, grid, order=3)
            nb.save(grid.make_image(voxels.clip(0).astype(np.int16)), path)
        return path

    def build_dataset(self, participant_count: int) -> Path:
        """Return a BIDS dataset in which each participant has the head."""
        if not (root := self.directory / f"bids{participant_count}").exists():
            write_dataset(root, {})
            for index in range(participant_count):
                (anat := root / f"sub-{index}" / "anat").mkdir(parents=True)
                (anat / f"sub-{index}_T1w.nii.gz").symlink_to(self.head)
        return root

    def build_repeats(self, entity: str) -> Path:
        """Return a dataset of two scans that differ in ``entity``, in position and in noise."""
        (voxels, grid), generator = self._read_head(), np.random.default_rng(0)
        scans = {}
        for index in 1, 2:
            moved = np.roll(voxels, index, axis=(0, 1, 2))
            noisy = np.abs(moved + generator.normal(0, _NOISE_DEVIATION, moved.shape))
            scans[f"sub-0_{entity}-{index}_T1w.nii.gz"] = grid.make_image(noisy.astype(np.int16))
        return write_dataset(self.directory / f"bids_{entity}", scans)

    def build_study(self, scan_count: int) -> tuple[Path, Path]:
        """Return the raw and the output directory of a finished study, made from one result."""
        # It imports the test extra's browser driver
        from benchmarks.reports import build_synthetic_study

        if not (root := self.directory / f"study{scan_count}").exists():
            build_synthetic_study(root, self.result, scan_count)
        return root / "bids", root / "out"

    def build_atlas(self) -> str:
        """Return the ``--atlas`` argument of an atlas that cuts the template's brain in slabs."""
        (template,) = fetch_templates([SPACE])
        image = nb.load(template.mask)
        labels = (get_data(image) > 0).astype(np.int16)
        voxel_count = np.count_nonzero(labels)
        labels[labels > 0] = 1 + np.arange(voxel_count) * _ATLAS_LABEL_COUNT // voxel_count
        path = self.directory / "slabs.nii.gz"
        nb.save(nb.Nifti1Image(labels, image.affine), path)
        rows = (f"{index}\tslab{index}\n" for index in range(1, _ATLAS_LABEL_COUNT + 1))
        path.with_name("slabs.tsv").write_text(f"index\tname\n{''.join(rows)}")
        return f"{path}:space-{TEMPLATE}"

    @cached_property
    def result(self) -> ScanFiles:
        """The head's result from the BIDS-App."""
        if not (root := self.directory / "done").exists():
            command = build_command("brainseg-bids", self.build_dataset(1), root, "participant")
            subprocess.run(command, check=True, capture_output=True)
        return OutputDataset(root).get_scan_files("sub-0", "T1w")

    def _read_head(self) -> tuple[np.ndarray, Grid]:
        image = nb.load(self.head)
        voxels = get_data(image).astype(np.float32)
        return voxels * (_MAX_INTENSITY / voxels.max()), Grid.from_image(image)

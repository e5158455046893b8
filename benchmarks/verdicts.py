"""Measure the verdict: how many clean scans pass, and how many of 20 corrupted ones do not.

    python -m benchmarks.verdicts DIRECTORY...

Each *_T1w.nii[.gz] under the directories counts as clean if its voxels are at most 1.3 mm. The
faults are assigned cyclically to those that pass. A scan that is refused counts as "failed".
"""

import argparse
import tempfile
from itertools import cycle
from pathlib import Path

import nibabel as nb
import numpy as np
from scipy import fft, ndimage

from brainseg_bids import InputError, segment
from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.derivatives.status import ScanStatus
from brainseg_bids.image.morphology import find_bounding_box
from brainseg_bids.reports import write_single_report

MAX_VOXEL_MM = 1.3
X, Y, Z = range(3)


class Head:
    """A clean scan in RAS order. Each fault gives arguments for ``segment``."""

    def __init__(self, path: Path, result: ScanFiles) -> None:
        self.image, dseg = (
            nb.as_closest_canonical(nb.load(p)) for p in (path, result.get_path("dseg"))
        )
        self.voxels, labels = self.image.get_fdata(dtype=np.float32), np.asarray(dseg.dataobj)
        self.mask, self.wm = labels > 0, np.median(self.voxels[labels == 2])
        self.spacing = nb.affines.voxel_sizes(self.image.affine)
        self.random = np.random.default_rng(0)

    def _build_inputs(self, voxels: np.ndarray) -> dict:
        return {"t1w": nb.Nifti1Image(abs(voxels).astype(np.float32), self.image.affine)}

    def _broadcast_along(self, axis: int, values: np.ndarray) -> np.ndarray:
        return np.expand_dims(values, tuple({X, Y, Z} - {axis}))

    def add_noise(self, fraction: float) -> dict:
        real, imaginary = self.random.standard_normal((2, *self.voxels.shape), np.float32)
        return self._build_inputs(
            np.hypot(self.voxels + fraction * self.wm * real, fraction * self.wm * imaginary)
        )

    def add_ghost(self, axis: int, fraction: float, part: int) -> dict:
        shift = self.voxels.shape[axis] // part
        return self._build_inputs(self.voxels + fraction * np.roll(self.voxels, shift, axis))

    def add_motion(self, axis: int, mm: float) -> dict:
        """Shift the head randomly for each line of k-space."""
        size = self.voxels.shape[axis]
        phase = 2 * np.pi * fft.fftfreq(size, self.spacing[axis]) * self.random.normal(0, mm, size)
        lines = fft.fft(self.voxels, axis=axis) * self._broadcast_along(axis, np.exp(1j * phase))
        return self._build_inputs(fft.ifft(lines, axis=axis))

    def crop_brain(self, axis: int, mm: float) -> dict:
        """Remove the brain's first ``mm`` along ``axis``, or its last if ``mm`` is negative."""
        start, stop = (end[axis] for end in find_bounding_box(self.mask))
        count = round(mm / self.spacing[axis])
        kept = slice(start + count, None) if mm > 0 else slice(stop + count)
        return {"t1w": self.image.slicer[(slice(None),) * axis + (kept,)]}

    def shift_mask(self, *mm: float) -> dict:
        moved = ndimage.shift(self.mask.astype(np.uint8), np.rint(mm / self.spacing), order=0)
        return {"t1w": self.image, "mask": nb.Nifti1Image(moved, self.image.affine)}

    def apply_blur(self, sigma_mm: float) -> dict:
        return self._build_inputs(ndimage.gaussian_filter(self.voxels, sigma_mm / self.spacing))

    def add_spike(self, axis: int, fraction: float) -> dict:
        """Add the stripes of a spike in k-space."""
        wave = np.exp(2j * np.pi * np.arange(self.voxels.shape[axis]) * self.spacing[axis] / 9)
        return self._build_inputs(
            self.voxels + fraction * self.wm * self._broadcast_along(axis, wave)
        )

    def invert_contrast(self) -> dict:
        return self._build_inputs(
            np.where(self.mask, (1.5 * self.wm - self.voxels).clip(0), self.voxels)
        )


FAULTS = {
    "noise of 12% of WM": (Head.add_noise, 0.12),
    "noise of 16% of WM": (Head.add_noise, 0.16),
    "noise of 25% of WM": (Head.add_noise, 0.25),
    "a ghost of 20%, half the image forward": (Head.add_ghost, Y, 0.2, 2),
    "a ghost of 30%, half the image sideways": (Head.add_ghost, X, 0.3, 2),
    "a ghost of 25%, a quarter of the image forward": (Head.add_ghost, Y, 0.25, 4),
    "motion of 2 mm, front to back": (Head.add_motion, Y, 2),
    "motion of 4 mm, side to side": (Head.add_motion, X, 4),
    "15 mm cut off the top": (Head.crop_brain, Z, -15),
    "30 mm cut off the bottom": (Head.crop_brain, Z, 30),
    "15 mm cut off the left": (Head.crop_brain, X, 15),
    "20 mm cut off the front": (Head.crop_brain, Y, -20),
    "a mask shifted 8 mm right": (Head.shift_mask, 8, 0, 0),
    "a mask shifted 10 mm forward": (Head.shift_mask, 0, 10, 0),
    "a mask shifted 10 mm down": (Head.shift_mask, 0, 0, -10),
    "a mask shifted 6 mm along each axis": (Head.shift_mask, -6, -6, 6),
    "a mask shifted 20 mm up": (Head.shift_mask, 0, 0, 20),
    "blur with a sigma of 2 mm": (Head.apply_blur, 2),
    "stripes of 25% of WM": (Head.add_spike, Z, 0.25),
    "inverted contrast": (Head.invert_contrast,),
}


def evaluate_scan(name: str, inputs: dict, directory: Path) -> ScanStatus:
    try:
        files = segment(**inputs).save(directory, overwrite=True)
    except InputError as error:
        status = ScanStatus.from_files(ScanFiles(directory, "refused"), error.cause)
    else:
        write_single_report(files)
        status = ScanStatus.from_files(files)
    print(f"{status.verdict:6} {name}", *status.reasons, sep="\n         ", flush=True)
    return status


def main(directories: list[Path], output: Path) -> None:
    paths = [
        path
        for directory in directories
        for path in sorted(directory.rglob("*_T1w.nii*"))
        if max(nb.load(path).header.get_zooms()[:3]) <= MAX_VOXEL_MM
    ]
    clean = [evaluate_scan(p.name, {"t1w": p}, output / f"clean-{n}") for n, p in enumerate(paths)]
    passed = [(p, s.files) for p, s in zip(paths, clean, strict=True) if s.verdict == "pass"]
    corrupted = []
    for (name, (fault, *arguments)), (path, files) in zip(FAULTS.items(), cycle(passed)):
        inputs = fault(Head(path, files), *arguments)
        corrupted.append(
            evaluate_scan(f"{path.name}: {name}", inputs, output / f"corrupted-{len(corrupted)}")
        )
    print(f"Clean scans that pass: {len(passed)} of {len(clean)}")
    flagged_count = sum(status.verdict != "pass" for status in corrupted)
    print(f"Corrupted scans that do not: {flagged_count} of {len(corrupted)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("directories", type=Path, nargs="+", help="directories of clean T1w scans")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the maps and reports here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(arguments.directories, arguments.keep or Path(temporary_directory))

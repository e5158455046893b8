"""Studies of any size, made from the files of one stored result without a segmentation."""

import hashlib
import json
import os
import tarfile
from pathlib import Path

import nibabel as nb
import numpy as np
import pandas as pd

from brainseg_bids.cli import app
from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.derivatives.quality import QualityFiles
from brainseg_bids.derivatives.sidecar import compute_result_hash
from brainseg_bids.files import read_json, write_json
from brainseg_bids.structures import STRUCTURES
from tests.helpers import load_voxels, make_like_image, write_dataset

RAW_CONTENT = b"an image"


def extract_format_1_study(root):
    """Extract the bids/ and out/ that release 0.1.0 wrote, and return the latter."""
    with tarfile.open(Path(__file__).parent / "data" / "derivatives_format1.tar.xz") as archive:
        archive.extractall(root)
    return OutputDataset(root / "out")


def add_anatomy(files, **metadata):
    """Add structures and lesions, derived from the regions, to the stored result in ``files``."""
    image = nb.load(files.get_path("regions"))
    regions = load_voxels(image)
    x = nb.affines.apply_affine(image.affine, np.indices(regions.shape).T).T[0]
    left = np.uint8([0, 3, 17, 8, 2, 7, 16, 4, 24])[regions]
    right = np.uint8([0, 42, 53, 47, 41, 46, 16, 43, 24])[regions]
    structures = np.where(x < x[regions > 0].mean(), left, right)
    distances = np.linalg.norm(np.indices(x.shape).T - np.argwhere(structures == 2).mean(0), axis=3)
    wmh = ((x.shape[0] / 12 > distances.T) & (structures == 2)).astype(np.float32)
    for name, voxels in ("structures", structures), ("wmh", wmh):
        nb.save(make_like_image(voxels, image), files.get_path(name))
        write_json(files.get_path(name, ".json"), {"Description": name})
    files.get_path("structures", ".tsv").write_text("index\tname\n")
    voxel_ml = abs(np.linalg.det(image.affine)) / 1000
    sidecar = read_json(files.sidecar_path)
    sidecar["Maps"] += ["structures", "wmh"]
    sidecar["Volumes"]["WMH"] = round(float(wmh.sum() * voxel_ml), 3)
    sidecar["StructureVolumes"] = {
        s.key: round(float((structures == s.label).sum() * voxel_ml), 3) for s in STRUCTURES
    }
    write_json(files.sidecar_path, sidecar | metadata)


class SyntheticStudy:
    def __init__(self, root, template):
        """``template`` is the ``ScanFiles`` of a result that has a report."""
        self.bids, self.out = write_dataset(root / "bids", {}), root / "out"
        self.output, self.template = OutputDataset(self.out), template
        self.output.write_description({"raw": self.bids})
        self._sidecar_text = template.sidecar_path.read_text()
        self._map_paths = [p for p in template.all_paths[:-1] if p.exists()]

    def add_raw(self, stem, suffix="T1w"):
        write_dataset(self.bids, {f"{stem}_{suffix}.nii.gz": RAW_CONTENT})

    def add_result(self, stem, volumes=None, measures=None, recipe=None, reasons=(), **metadata):
        contrast = metadata.get("Contrast", "T1w")
        self.add_raw(stem, contrast)
        sidecar, source = json.loads(self._sidecar_text), QualityFiles(self.template)
        quality = source.read_quality(sidecar)
        sidecar.pop("InputFiles", None)
        if "Files" in sidecar:
            files_text = json.dumps(sidecar["Files"]).replace("_T1w.", f"_{contrast}.")
            sidecar["Files"] = json.loads(files_text)
        sidecar |= metadata
        sidecar["Volumes"] |= volumes or {}
        sidecar["Provenance"]["Origin"] = stem
        sidecar["Provenance"]["Recipe"] |= recipe or {}
        sidecar["Provenance"]["InputSHA256"] = dict.fromkeys(
            sidecar["Provenance"]["Recipe"]["Uses"], hashlib.sha256(RAW_CONTENT).hexdigest()
        )
        quality["Measures"] |= measures or {}
        quality |= {"Verdict": "check" if reasons else "pass", "Reasons": list(reasons)}
        files = self.output.get_scan_files(stem, contrast)
        target = QualityFiles(files)
        write_json(files.sidecar_path, sidecar)
        write_json(target.get_path("quality"), quality | {"Result": compute_result_hash(sidecar)})
        for name in "figures", "overview", "thumbnail":
            os.link(source.get_path(name), target.get_path(name))
        for path in self._map_paths:
            suffix = path.name.removeprefix(self.template.stem).replace("_T1w.", f"_{contrast}.")
            os.link(path, files.directory / f"{stem}{suffix}")
        return files

    def add_failure(self, stem, cause):
        self.add_raw(stem)
        self.output.set_failure(stem, cause)

    @property
    def group_command(self):
        return [str(self.bids), str(self.out), "group"]

    def run_group_level(self, *options):
        """Run the group level, and return group_volumes.tsv as text, indexed by scan."""
        assert app.main([*self.group_command, *map(str, options)]) == 0
        return self.read_table("volumes")

    def read_table(self, name):
        path = self.out / f"group_{name}.tsv"
        return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False).set_index("scan")

    def read_page(self, name="group"):
        return (self.out / f"{name}.html").read_text("utf-8")

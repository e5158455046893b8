import csv
import json
import subprocess
import sys
from copy import copy
from pathlib import Path

import nibabel as nb
import numpy as np

from brainseg_bids.entities import parse_entities


def load_voxels(image):
    return np.asanyarray((nb.load(image) if isinstance(image, Path) else image).dataobj)


def make_like_image(array, image):
    return nb.Nifti1Image(array, image.affine, image.header, dtype=array.dtype)


def save_image(image, path):
    """Unlike ``nb.save``, this leaves a shared image without a file name."""
    nb.save(copy(image), path)
    return path


def compute_dice(a, b):
    return 2 * np.sum(a & b) / (a.sum() + b.sum())


def compute_agreement(labels, expected):
    """The fraction of brain voxels that have the same label."""
    either = (labels > 0) | (expected > 0)
    return np.mean(labels[either] == expected[either])


def write_dataset(root, files):
    """A BIDS dataset from {file name: image or bytes}."""
    root.mkdir(parents=True, exist_ok=True)
    description = {"Name": "Test", "BIDSVersion": "1.10.0"}
    (root / "dataset_description.json").write_text(json.dumps(description))
    for name, content in files.items():
        entities = parse_entities(name)
        directories = [f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities]
        path = root.joinpath(*directories, "anat", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content) if isinstance(content, bytes) else save_image(content, path)
    return root


def read_rows(path):
    """Read a TSV file as one dictionary for each row."""
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))


def build_command(name, *arguments):
    """The command line of a program that is installed beside this Python."""
    return [str(Path(sys.executable).with_name(name)), *map(str, arguments)]


def run_program(name, *arguments, **options):
    return subprocess.run(
        build_command(name, *arguments), capture_output=True, text=True, **options
    )

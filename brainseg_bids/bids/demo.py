"""A BIDS dataset of one head, Colin27, which ships with the package."""

import shutil
from pathlib import Path

from brainseg_bids.bids.description import read_description, write_description
from brainseg_bids.errors import OutputError
from brainseg_bids.files import write_atomically, write_text

DEMO_HEAD = Path(__file__).parents[1] / "data" / "demo" / "colin27_T1w.nii.gz"
_NAME = "brainseg-bids demo: Colin27"
_AUTHORS = ["McConnell Brain Imaging Centre, Montreal Neurological Institute"]
_README = """Colin27 is the average of 27 T1-weighted scans of one person, made at the McConnell
Brain Imaging Centre of the Montreal Neurological Institute. This copy is MRIcron's ch2.nii.gz.
"""


def write_demo_dataset(root: Path) -> None:
    """Write the demo dataset to ``root``. Raise OutputError if it holds other data."""
    if read_description(root).get("Name") != _NAME and any(root.glob("[!.]*")):
        raise OutputError("this directory holds other data; choose another", root)
    write_description(root, _NAME, "raw", License="See LICENSE", Authors=_AUTHORS)
    write_text(root / "README", _README)
    for source, name in {
        DEMO_HEAD: "sub-colin27/anat/sub-colin27_T1w.nii.gz",
        DEMO_HEAD.with_name("LICENSE"): "LICENSE",
    }.items():
        with write_atomically(root / name) as temporary_path:
            shutil.copyfile(source, temporary_path)

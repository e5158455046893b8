"""Helpers for the tests that run the BIDS-App."""

import shutil

from brainseg_bids.cli import app
from brainseg_bids.derivatives.scan_files import ScanFiles

FIRST, SECOND = "sub-01", "sub-02_ses-a_run-01"


def build_arguments(root, *options):
    return [str(root / "bids"), str(root / "out"), "participant", *map(str, options)]


def run_participant_level(root, *options):
    """Run the BIDS-App in this process, on the bids/ of ``root``."""
    try:
        return app.main(build_arguments(root, *options))
    except SystemExit as error:
        return error.code


def copy_study(study, directory, *parts):
    for part in parts or ("bids", "out"):
        shutil.copytree(study / part, directory / part)
    return directory


def get_first_scan_files(root):
    return ScanFiles(root / "out" / "sub-01" / "anat", FIRST)


def list_files(directory):
    return sorted(p.relative_to(directory).as_posix() for p in directory.rglob("*") if p.is_file())


def read_image_bytes(directory):
    """The bytes of each map, by name."""
    return {path.name: path.read_bytes() for path in directory.rglob("sub-*.nii.gz")}


def read_file_stamps(directory):
    """What changes if a file in anat/ is written again, even with the same bytes."""
    return {
        path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in directory.rglob("anat/*")
    }


def parse_error_lines(text):
    assert "Traceback" not in text
    return [line for line in text.splitlines() if line.startswith("error:")]

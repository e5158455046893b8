"""Reports and group files show no face, and hold no absolute path or user name."""

import base64
import io
import re

import nibabel as nb
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from brainseg_bids.cli import app
from brainseg_bids.derivatives.quality import QualityFiles
from brainseg_bids.figures import scan as figures
from brainseg_bids.figures.notebook import render_png
from brainseg_bids.files import read_json, write_json
from brainseg_bids.qc.arrays import ScanArrays
from tests.helpers import load_voxels, make_like_image
from tests.studies import extract_format_1_study


def run_level(output, *arguments):
    assert app.main([str(output.root.parent / "bids"), str(output.root), *arguments]) == 0


def find_embedded_images(text):
    return set(re.findall(r"data:image/jpeg;base64,([\w+/=]+)", text))


def test_no_figure_depends_on_voxels_far_from_the_brain(template_result):
    names = template_result.read_sidecar()["Maps"]
    maps = {name: nb.load(template_result.get_path(name)) for name in names}
    spacing = maps["dseg"].header.get_zooms()
    distance_mm = ndimage.distance_transform_edt(load_voxels(maps["dseg"]) == 0, spacing)

    def render_figures(is_replaced):
        scan = np.where(is_replaced, np.float32(1e4), load_voxels(maps["preproc"]))
        changed = maps | {"preproc": make_like_image(scan, maps["preproc"])}
        arrays = ScanArrays.from_maps(changed)
        return [
            figures.render_stacks(arrays, 1),
            figures.render_panels(arrays),
            figures.render_anatomy(arrays),
            render_png(changed),
        ]

    expected = render_figures(False)
    assert render_figures(distance_mm >= 7) == expected
    # Cortex that the mask has missed must stay visible
    assert render_figures((distance_mm > 0) & (distance_mm < 5))[0] != expected[0]


@pytest.mark.parametrize("has_maps", [True, False])
def test_figures_of_release_0_1_0_are_not_shown(tmp_path, has_maps):
    output = extract_format_1_study(tmp_path)
    files = output.get_scan_files("sub-01")
    overview_path = QualityFiles(files).get_path("overview")
    old_overview = overview_path.read_bytes()
    old_images = find_embedded_images(output.get_report_path("01").read_text())
    assert Image.open(io.BytesIO(base64.b64decode(min(old_images)))).format == "JPEG"
    if not has_maps:
        files.get_path("preproc").unlink()
    run_level(output, "group")
    assert "overview.jpg" not in (output.root / "group.html").read_text()
    assert "pictures of 1 of 1 results are missing" in (output.root / "group.html").read_text()
    run_level(output, "participant", "--reports-only")
    run_level(output, "group")
    page = output.get_report_path("01").read_text()
    assert "529.7" in page
    assert str(tmp_path) not in page
    assert bool(find_embedded_images(page)) == has_maps
    # The fraction maps and the field hold no scan, and may be unchanged
    assert len(find_embedded_images(page) & old_images) <= 4
    assert ("overview.jpg" in (output.root / "group.html").read_text()) == has_maps
    assert (overview_path.read_bytes() != old_overview) == has_maps


def test_stored_paths_reach_no_report_or_group_file(tmp_path):
    output = extract_format_1_study(tmp_path)
    sidecar_path = output.get_scan_files("sub-01").sidecar_path
    stored = {
        "Command": "brainseg-bids /home/jdoe '/home/J Jdoe/out' participant -d x=../jdoe/masks",
        "Sources": ["file:///home/jdoe/a%20b/sub-01_T1w.nii.gz"],
        "Notes": ["The mask /Users/J Jdoe/masks/sub-01_mask.nii.gz was resampled."],
        "Warnings": [r"C:\Users\jdoe\sub-01_T2w.nii is blurred."],
    }
    write_json(sidecar_path, read_json(sidecar_path) | stored)
    causes = [
        "/home/J Jdoe/my study/sub-01_run-0_T1w.nii.gz: not a T1w, at 3 mL/voxel",
        "x.nii: PermissionError: [Errno 13] Permission denied: '/home/jdoe'",
        "x.nii: KeyError: 1 (please report this, with /home/jdoe/out/logs/crash.txt)",
        "/Users/J Jdoe: no such file or folder",
        "~jdoe/x.nii: unreadable",
    ]
    for run, cause in enumerate(causes):
        write_json(output.root / f"logs/failures/sub-01_run-{run}.json", {"Cause": cause})
    (tmp_path / "bids/participants.tsv").write_text("participant_id\tfile\n01\t/home/jdoe/a.nii\n")
    run_level(output, "participant", "--reports-only")
    run_level(output, "group")
    for path in [*output.root.glob("*.html"), *output.root.glob("group_*")]:
        text = re.sub(r"base64,[\w+/=]+", "", path.read_text())
        assert re.findall("(?i).{0,30}(?:jdoe|/home|/Users).{0,30}", text) == [], path.name
    assert (
        "sub-01_run-0_T1w.nii.gz: not a T1w, at 3 mL/voxel"
        in (output.root / "group_volumes.tsv").read_text()
    )

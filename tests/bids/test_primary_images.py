"""The choice of a session's primary image."""

import nibabel as nb
import numpy as np
import pytest

from brainseg_bids.bids.inputs import Query, discover_scans
from brainseg_bids.cli.app import build_parser
from brainseg_bids.cli.selection import build_query
from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.files import write_json
from tests.bids.discovery import find_inputs
from tests.helpers import write_dataset


def make_image(voxel_size):
    return nb.Nifti1Image(np.zeros((2, 2, 2), np.uint8), np.diag([*voxel_size, 1.0]))


def test_a_t1w_has_priority_over_a_uniform_image(make_dataset):
    assert find_inputs(make_dataset("sub-1_T1w", "sub-1_UNIT1")) == {"sub-1": {"t1w": "sub-1_T1w"}}


@pytest.mark.parametrize(
    ("voxel_sizes", "expected"),
    [
        ({"T1w": (1, 1, 5), "T2w": (1, 1, 1)}, "T1w"),
        ({"T2w": (0.4, 0.4, 5), "FLAIR": (1, 1, 1)}, "FLAIR"),
        ({"T2w": (1, 1, 1), "FLAIR": (0.98, 0.98, 1), "PDw": (1, 1, 1)}, "T2w"),
        ({"FLAIR": (1, 1, 3), "PDw": (3, 1, 1)}, "FLAIR"),
        ({"FLAIR": (1, 1, 3), "PDw": (0.5, 0.5, 3)}, "PDw"),
    ],
)
def test_a_session_without_a_t1w_takes_its_best_contrast(voxel_sizes, expected, tmp_path):
    files = {f"sub-1_ses-b_{suffix}.nii": make_image(size) for suffix, size in voxel_sizes.items()}
    root = write_dataset(tmp_path, files | {"sub-1_ses-a_T1w.nii": b""})
    first, second = discover_scans(Query(root)).scans
    assert (first.contrast, second.contrast, second.stem) == ("T1w", expected, "sub-1_ses-b")
    assert second.metadata["Sources"] == [f"bids:raw:sub-1/ses-b/anat/sub-1_ses-b_{expected}.nii"]


@pytest.mark.parametrize(
    "option",
    ["--method=rough-fuzzy", "--contrasts=T1w", "--mask=morphology", "--set=mask=morphology"],
)
def test_an_option_that_requires_a_t1w_skips_other_sessions(option, make_dataset, tmp_path):
    root = make_dataset("sub-1_T1w", "sub-2_FLAIR")
    arguments = build_parser().parse_args([str(root), str(tmp_path / "out"), "participant", option])
    scans, skipped = discover_scans(build_query(arguments))
    assert [entry.stem for entry in (*scans, *skipped)] == ["sub-1", "sub-2"]
    assert "no T1w image" in skipped[0].reason


def test_filters_and_masks_apply_to_the_best_contrast(make_dataset):
    root = make_dataset(
        "sub-1_ses-a_acq-loc_T2w", "sub-1_ses-a_FLAIR", "sub-1_ses-b_FLAIR",
        "sub-1_ses-a_space-FLAIR_label-lesion_roi", "sub-1_ses-a_space-T1w_label-lesion_roi",
    )  # fmt: skip
    assert find_inputs(root, filters={"t1w": {"session": "a"}, "t2w": {"acquisition": None}}) == {
        "sub-1_ses-a": {
            "t1w": "sub-1_ses-a_FLAIR",
            "lesion_mask": "sub-1_ses-a_space-FLAIR_label-lesion_roi",
        }
    }


def test_dropped_images_keep_the_contrast_of_their_result(make_dataset, tmp_path):
    root = make_dataset("sub-1_T2w", "sub-1_FLAIR")
    output = OutputDataset(tmp_path / "out")
    assert find_inputs(root, has_result=output.has_result) == {"sub-1": {"t1w": "sub-1_T2w"}}
    write_json(output.get_scan_files("sub-1", "FLAIR").sidecar_path, {})
    assert find_inputs(root, has_result=output.has_result) == {"sub-1": {"t1w": "sub-1_FLAIR"}}

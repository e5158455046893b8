import nibabel as nb
import numpy as np
import pytest
import SimpleITK as sitk

from brainseg_bids.cli import tools
from brainseg_bids.cli.common import LABEL_SCHEME_NAMES
from brainseg_bids.evaluation.scores import compute_all_scores, compute_hausdorff95
from brainseg_bids.evaluation.sign_test import run_sign_test
from brainseg_bids.labels import Tissue
from brainseg_bids.synthesis.label_schemes import LABEL_SCHEMES
from tests.helpers import read_rows


def make_slabs(wm_start=10):
    """Return GM, WM and CSF slabs of 6 x 6 voxels, by default 8, 6 and 4 voxels thick."""
    labels = np.zeros((24, 8, 8), np.uint8)
    for label, start, stop in [(1, 2, wm_start), (2, wm_start, 16), (3, 16, 20)]:
        labels[start:stop, 1:7, 1:7] = label
    return labels


def save_labels(path, labels, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nb.save(nb.Nifti1Image(labels, np.diag([2.0, 1, 1, 1]) if affine is None else affine), path)
    return path


def run_evaluate(*arguments):
    return tools.main(["evaluate", *map(str, arguments)])


def test_scores_of_a_border_that_is_two_voxels_off():
    rows = compute_all_scores(make_slabs(12), make_slabs(), np.diag([2.0, 1, 1, 1]), list(Tissue))
    assert rows["GM"] == pytest.approx(
        {
            "dice": 16 / 18,
            "jaccard": 8 / 10,
            "sensitivity": 1,
            "specificity": 8 / 10,
            "fdr": 2 / 10,
            "lr_plus": 5,
            "mcr": 2 / 18,
            "hd95_mm": 4,
            "volume_error_percent": 25,
        }
    )
    assert rows["WM"]["volume_error_percent"] == pytest.approx(-100 / 3)
    assert rows["all"]["volume_error_percent"] == pytest.approx((25 + 100 / 3) / 3)
    assert rows["all"]["mcr"] == pytest.approx(2 / 18)


def test_overlap_matches_simpleitk():
    labels, truth = np.random.default_rng(0).integers(4, size=(2, 9, 9, 9), dtype=np.uint8)
    itk_filter = sitk.LabelOverlapMeasuresImageFilter()
    itk_filter.Execute(sitk.GetImageFromArray(labels), sitk.GetImageFromArray(truth))
    rows = compute_all_scores(labels, truth, np.eye(4), list(Tissue))
    for tissue in Tissue:
        assert rows[tissue.name]["dice"] == pytest.approx(
            itk_filter.GetDiceCoefficient(int(tissue))
        )
        assert rows[tissue.name]["jaccard"] == pytest.approx(
            itk_filter.GetJaccardCoefficient(int(tissue))
        )


def test_hausdorff_of_two_balls_ignores_an_outlier():
    radius = np.linalg.norm(np.indices((50,) * 3) - 24.5, axis=0)
    small, large = radius < 12, radius < 18
    large[0, 0, 0] = True
    assert compute_hausdorff95(small, large, np.eye(4) / 2) == pytest.approx(3, abs=0.3)


def test_a_lesion_is_not_scored():
    labels = make_slabs()
    labels[8:12] = 7
    assert compute_all_scores(labels, make_slabs(), np.eye(4), list(Tissue))["all"]["dice"] == 1


def test_sign_test_gives_the_papers_p_value():
    # Maji and Roy give 9.72e-6, one-sided, for 23 wins of 25
    test = run_sign_test("jaccard", [1] * 23 + [0, 0, 0.5], [0.5] * 26)
    assert test == pytest.approx((23, 2, 1, 2 * 9.72e-6), rel=1e-3)
    assert run_sign_test("volume_error_percent", [1, -9], [-5, 2])[:2] == (1, 1)


@pytest.mark.parametrize(
    ("scheme", "lookup"),
    [("fast", [0, 2, 3, 1]), ("aseg", [0, 1007, 41, 4]), ("regions", [0, 2, 6, 7])],
)
def test_other_schemes_and_storage_give_the_same_labels(tmp_path, scheme, lookup):
    result = save_labels(tmp_path / "=a_dseg.nii.gz", make_slabs())
    reference = nb.Nifti1Image(np.int16(lookup)[make_slabs()], nb.load(result).affine)
    nb.save(reference.as_reoriented([[1, -1], [2, 1], [0, -1]]), tmp_path / "b.nii")
    output = tmp_path / "scores.tsv"
    assert run_evaluate(result, tmp_path / "b.nii", "--reference-labels", scheme, "-o", output) == 0
    rows = read_rows(output)
    assert [(row["tissue"], row["dice"]) for row in rows] == [
        (tissue, "1") for tissue in ("GM", "WM", "CSF", "all")
    ]
    assert rows[0]["scan"] == "'=a"


def test_help_names_every_scheme():
    assert set(LABEL_SCHEME_NAMES) == set(LABEL_SCHEMES)


@pytest.mark.parametrize(
    ("labels", "affine", "message"),
    [
        (make_slabs(), np.eye(4), "its grid (24x8x8 voxels of 2x1x1 mm"),
        (np.uint8([0, 2, 3, 1])[make_slabs()], None, "number the tissues differently"),
        (np.uint8([0, 3, 41, 4])[make_slabs()], None, "has no labels [4, 41]"),
        (make_slabs().clip(0, 1), None, "no GM or no WM"),
        (make_slabs() / 2, None, "not a label image"),
    ],
)
def test_incomparable_images_give_a_one_line_error(tmp_path, capsys, labels, affine, message):
    assert (
        run_evaluate(
            save_labels(tmp_path / "a.nii", make_slabs()),
            save_labels(tmp_path / "b.nii", labels, affine),
        )
        == 65
    )
    stdout, stderr = capsys.readouterr()
    assert message in stderr
    assert (stdout, stderr.count("\n")) == ("", 1)


def test_two_methods_over_a_study(tmp_path, capsys):
    for n in range(7):
        name = f"sub-{n}/anat/sub-{n}"
        save_labels(tmp_path / f"truth/{name}_desc-manual_dseg.nii", make_slabs())
        save_labels(tmp_path / f"good/{name}_dseg.nii.gz", make_slabs(11))
        save_labels(tmp_path / f"good/{name}_desc-regions_dseg.nii.gz", make_slabs(3))
        save_labels(tmp_path / f"good/{name}_space-MNI_dseg.nii.gz", make_slabs(3))
        save_labels(tmp_path / f"good/{name}_seg-AAL_desc-atlas_dseg.nii.gz", make_slabs(3))
        if n:
            save_labels(tmp_path / f"poor/{name}_dseg.nii.gz", make_slabs(12))
    output = tmp_path / "scores.tsv"
    arguments = [tmp_path / "good", tmp_path / "truth", "--versus", tmp_path / "poor", "-o", output]
    assert run_evaluate(*arguments, "--tissues", "GM", "WM") == 0
    stdout, stderr = capsys.readouterr()
    assert "mean of 6 scans" in stdout
    assert "1 of 7 scans are not scored" in stderr
    assert len(read_rows(output)) == 2 * 6 * 3
    first = read_rows(tmp_path / "scores_signtest.tsv")[0]
    assert list(first.values()) == ["GM", "dice", "6", "0", "0", "0.03125"]
    assert run_evaluate(*arguments) == 73

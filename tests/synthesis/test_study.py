"""``brainseg simulate --participants``, on nested balls with a hippocampus in each half."""

import nibabel as nb
import numpy as np
import pandas as pd
import pytest

from brainseg_bids.cli import tools
from brainseg_bids.synthesis.atrophy import compute_atrophy_field, sample_atrophy_field
from tests.helpers import load_voxels, make_like_image, run_program

STUDY_OPTIONS = "--participants", 2, "--sessions", 2, "--ages", 60, 62, "--interval", 1


@pytest.fixture(scope="module")
def labels_path(nested_balls, tmp_path_factory):
    labels = load_voxels(nested_balls).copy()
    x, y, z = np.indices(labels.shape) * 2 - 47
    for label, center in (17, -10), (53, 10):
        labels[(x - center) ** 2 + y**2 + z**2 < 8**2] = label
    path = tmp_path_factory.mktemp("labels") / "aseg.nii.gz"
    nb.save(make_like_image(labels, nested_balls), path)
    return path


def run_simulate(directory, labels_path, *options):
    return tools.main(["simulate", *map(str, (directory, "--labels", labels_path, *options))])


@pytest.fixture(scope="module")
def root(labels_path, tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    options = *STUDY_OPTIONS, "--atrophy", "left_hippocampus=10", "--bias", 0
    assert run_simulate(root, labels_path, *options) == 0
    return root


def read_table(path):
    return pd.read_csv(path, sep="\t")


def test_the_atrophy_field_has_the_stated_divergence():
    radius = np.linalg.norm(np.indices((24, 26, 28)) - 12, axis=0)
    is_structure, is_fluid = radius < 4, (radius > 8) & (radius < 11)
    field = compute_atrophy_field(is_structure, is_fluid)
    for mask, expected in [
        (is_structure, 1),
        ((radius > 4) & (radius < 8), 0),
        (is_fluid, -is_structure.sum() / is_fluid.sum()),
    ]:
        centers = np.float32(np.nonzero(mask))
        divergence = sum(
            (sample_atrophy_field(field, centers + step) - sample_atrophy_field(field, centers))[
                axis
            ]
            for axis, step in enumerate(0.25 * np.eye(3)[..., None])
        )
        assert divergence / 0.25 == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bids", "truth"])
def test_both_datasets_are_valid(root, name):
    validator = run_program("bids-validator-deno", root / name)
    assert validator.returncode == 0, validator.stdout


@pytest.mark.slow
def test_the_tables_give_each_visits_age(root):
    participants = read_table(root / "bids/participants.tsv")
    assert participants.to_numpy().tolist() == [["sub-01", 60, "F"], ["sub-02", 62, "M"]]
    sessions = read_table(root / "bids/sub-02/sub-02_sessions.tsv")
    assert sessions.to_numpy().tolist() == [["ses-1", 62], ["ses-2", 63]]
    assert list(read_table(root / "truth/volumes.tsv").age) == [60, 61, 62, 63]


@pytest.mark.slow
def test_only_the_named_structure_shrinks(root):
    truth = read_table(root / "truth/volumes.tsv").set_index(["session_id", "participant_id"])
    ratios = truth.loc["ses-2"] / truth.loc["ses-1"]
    assert list(ratios.left_hippocampus_ml) == pytest.approx([0.9, 0.9], abs=0.015)
    for name in "right_hippocampus_ml", "wm_ml", "intracranial_ml":
        assert list(ratios[name]) == pytest.approx([1, 1], abs=0.015)


@pytest.mark.slow
def test_the_true_volumes_are_those_of_the_images(root):
    for row in read_table(root / "truth/volumes.tsv").itertuples():
        prefix = f"{row.participant_id}/{row.session_id}/anat/*"
        (path,) = root.glob(f"truth/{prefix}_label-GM_probseg.nii.gz")
        gm = load_voxels(path)
        assert gm.sum() / 1000 == pytest.approx(row.gm_ml, abs=0.002)
        # The left hippocampus is on the left of the scan
        center = np.argwhere(gm > 0.5).mean(axis=0)
        offsets = np.argwhere(gm > 0.5) - center
        inner_x = offsets[np.linalg.norm(offsets, axis=1) < 17, 0]
        if row.age > 60:
            assert np.sum(inner_x < 0) < 0.95 * np.sum(inner_x > 0)
        (path,) = root.glob(f"bids/{prefix}_T1w.nii.gz")
        assert nb.aff2axcodes(nb.load(path).affine) == tuple("RAS")
        assert load_voxels(path)[gm == 1].mean() == pytest.approx(680, rel=0.01)


@pytest.mark.slow
def test_a_study_is_reproducible_and_is_not_mixed_with_another(root, labels_path, capsys):
    paths = sorted(root.rglob("*.*"))
    expected = [path.read_bytes() for path in paths]
    options = *STUDY_OPTIONS, "--atrophy", "left_hippocampus=10", "--bias", 0
    assert run_simulate(root, labels_path, *options) == 73
    assert run_simulate(root, labels_path, "--participants", 3, "--overwrite") == 73
    assert "not part of the study" in capsys.readouterr().err
    assert run_simulate(root, labels_path, *options, "--overwrite") == 0
    assert [path.read_bytes() for path in paths] == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--atrophy hippocampus=1", "--atrophy needs --participants"),
        ("--participants 2 --subject a", "cannot be used with --participants"),
        ("--participants 2 --ages 80 60", "the lower age first"),
        ("--participants 2 --atrophy hipocampus=1", "unknown structure 'hipocampus'"),
        ("--participants 2 --atrophy hippocampus=5", "gives 21% of the first volume"),
        ("--participants 2 --atrophy thalamus=1", "has no label 10"),
        ("--participants 2 --atrophy cerebral_cortex=1.6 cerebral_wm=1.6", "with the CSF"),
    ],
)
def test_an_impossible_design_is_refused(labels_path, tmp_path, capsys, options, cause):
    assert run_simulate(tmp_path, labels_path, *options.split()) == 64
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())

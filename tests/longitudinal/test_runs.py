"""Averaged runs, against analytic heads."""

import nibabel as nb
import numpy as np
import pytest

from brainseg_bids.errors import InputError
from brainseg_bids.longitudinal import average_runs
from tests.longitudinal.heads import make_pose, make_visit


def test_average_recovers_the_movement_and_lowers_the_noise():
    clean = {f"run-{seed}": make_visit(seed).maps["preproc"] for seed in (1, 2, 3)}
    rng, runs = np.random.default_rng(0), {}
    for name, image in clean.items():
        voxels = image.get_fdata()
        runs[name] = nb.Nifti1Image(
            voxels + rng.normal(0, 0.06 * voxels.max(), voxels.shape), image.affine
        )
    runs["run-3"] = runs["run-3"].as_reoriented([[1, -1], [2, 1], [0, -1]])
    average = average_runs(runs)
    expected = make_pose(3) @ np.linalg.inv(make_pose(1))
    np.testing.assert_allclose(average.transforms["run-3"][:3, 3], expected[:3, 3], atol=0.2)
    np.testing.assert_allclose(average.transforms["run-3"][:3, :3], expected[:3, :3], atol=0.01)
    assert np.array_equal(average.image.affine, runs["run-1"].affine)
    brain = make_visit(1).maps["dseg"].get_fdata() > 0
    before, after = (
        (image.get_fdata() - clean["run-1"].get_fdata())[brain].std()
        for image in (runs["run-1"], average.image)
    )
    # Three runs give 0.58, before the error of interpolation.
    assert after < 0.7 * before


def thicken_slices(image):
    voxels = image.get_fdata().reshape(52, 52, 26, 2).mean(axis=3)
    return nb.Nifti1Image(voxels, image.affine @ np.diag([1, 1, 2, 1]))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (thicken_slices, "The voxel size of run-2"),
        (lambda i: nb.Nifti1Image(thicken_slices(i).dataobj.repeat(2, 2), i.affine), "effective"),
        (lambda i: nb.Nifti1Image(i.get_fdata() ** 0.6, i.affine), "tissue contrast of run-1"),
    ],
)
def test_unlike_runs_are_refused(change, cause):
    first, second = (make_visit(seed).maps["preproc"] for seed in (1, 2))
    with pytest.raises(InputError, match=cause):
        average_runs({"run-1": first, "run-2": change(second)})


def test_run_of_another_person_is_refused():
    runs = {f"run-{person}": make_visit(person, person).maps["preproc"] for person in (0, 1)}
    with pytest.raises(InputError, match="another person"):
        average_runs(runs)

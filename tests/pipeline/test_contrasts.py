"""Further contrasts, on any grid."""

import nibabel as nb
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from brainseg_bids import InputError, segment
from brainseg_bids.pipeline.stages.align_contrasts import align_contrasts
from tests.helpers import compute_agreement, load_voxels, make_like_image


@pytest.fixture(scope="module")
def phantom(anatomy):
    return anatomy.simulate_scan(noise=7, bias=40, stripped=True)


@pytest.fixture(scope="module")
def t1w_result(phantom):
    return segment(phantom.scans["T1w"])


def compute_error_rate(actual, phantom):
    return 1 - compute_agreement(load_voxels(actual.dseg), load_voxels(phantom.dseg))


@pytest.mark.slow
def test_a_moved_t2w_on_another_grid_lowers_the_error_in_the_snapshot_phantom(phantom, t1w_result):
    t2w = phantom.scans["T2w"].as_reoriented([[1, -1], [2, 1], [0, -1]])
    rotation = Rotation.from_rotvec([2, -2, 1], degrees=True).as_matrix()
    moved = nb.Nifti1Image(
        load_voxels(t2w), nb.affines.from_matvec(rotation, [2, 1, -2]) @ t2w.affine
    )
    actual = segment(phantom.scans["T1w"], t2w=moved)
    assert compute_error_rate(actual, phantom) < 0.8 * compute_error_rate(t1w_result, phantom)
    assert 3 < actual.facts["ContrastMovement"]["T2w"] < 5


@pytest.mark.slow
def test_the_t1w_alone_decides_beyond_a_slab(phantom, t1w_result):
    actual = segment(phantom.scans["T1w"], t2w=phantom.scans["T2w"].slicer[:, :, :95])
    assert any("the rest is T1w alone" in note for note in actual.facts["Notes"])
    top = np.s_[:, :, 97:]
    assert (
        compute_agreement(load_voxels(actual.dseg)[top], load_voxels(t1w_result.dseg)[top]) > 0.98
    )
    fields = [load_voxels(result.biasfield) for result in (actual, t1w_result)]
    np.testing.assert_allclose(*fields, rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("defect", ["blur", "motion"])
def test_a_blurred_contrast_passes_and_one_with_ghosts_does_not(defect, phantom):
    t1w, voxels = phantom.scans["T1w"], load_voxels(phantom.scans["T2w"])
    if defect == "blur":
        changed = ndimage.gaussian_filter(voxels, (1.5, 1.5, 2.5))
    else:
        changed = (voxels + sum(np.roll(voxels, shift, 1) for shift in (-19, -9, 11, 23))) / 5
    t2w = make_like_image(changed * (voxels > 0), t1w)
    warnings = align_contrasts(t1w, phantom.mask, t2w=t2w).facts["Warnings"]
    assert any("T2w: Motion" in warning for warning in warnings) == (defect == "motion")


@pytest.mark.slow
def test_an_unrelated_image_is_refused(phantom):
    t1w = phantom.scans["T1w"]
    noise = np.random.default_rng(0).rayleigh(size=t1w.shape)
    with pytest.raises(InputError, match="cannot be aligned"):
        segment(t1w, flair=make_like_image(noise, t1w))


@pytest.mark.slow
def test_a_different_brain_is_refused(phantom):
    t2w = phantom.scans["T2w"]
    with pytest.raises(InputError, match=r"same head.*--contrasts T1w"):
        segment(phantom.scans["T1w"], t2w=make_like_image(load_voxels(t2w)[::-1], t2w))

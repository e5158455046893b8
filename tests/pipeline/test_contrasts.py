"""Further contrasts, on any grid."""

import nibabel as nb
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from brainseg_bids import InputError, segment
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
def test_a_moved_t2w_on_another_grid_lowers_the_error(phantom, t1w_result):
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
def test_an_unrelated_image_is_refused(phantom):
    t1w = phantom.scans["T1w"]
    noise = np.random.default_rng(0).rayleigh(size=t1w.shape)
    with pytest.raises(InputError, match="cannot be aligned"):
        segment(t1w, flair=make_like_image(noise, t1w))


@pytest.mark.slow
def test_a_different_brain_is_refused(phantom):
    t2w = phantom.scans["T2w"]
    with pytest.raises(InputError, match="same head"):
        segment(phantom.scans["T1w"], t2w=make_like_image(load_voxels(t2w)[::-1], t2w))

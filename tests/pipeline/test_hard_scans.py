"""Valid scans that break other tools. Each is made from a head whose result is known."""

import nibabel as nb
import numpy as np
import pytest
from scipy import ndimage

from brainseg_bids import segment
from brainseg_bids.bids.demo import DEMO_HEAD
from brainseg_bids.labels import LESION, Region, Tissue
from brainseg_bids.morphometry.cortex import measure_result_thickness
from brainseg_bids.pipeline.stages.conform import conform
from tests.helpers import compute_dice, load_voxels, make_like_image, save_image


def assert_similar_labels(labels, expected, min_dice=0.95):
    for tissue in Tissue.GM, Tissue.WM:
        assert compute_dice(labels == tissue, expected == tissue) > min_dice


def make_sphere_mask(shape, center, radius):
    return radius**2 > np.square(np.indices(shape).T - center).sum(axis=-1).T


def deface_scan(scan, mask):
    _, y, z = np.indices(scan.shape)
    return scan * ~((y - z > 58) & ~ndimage.binary_dilation(mask, iterations=2))


def add_wraparound(scan, mask):
    nose = np.zeros_like(scan)
    nose[:, :6, :25] = scan[:, -12:-6, :25]
    return scan + nose


def add_central_bias(scan, mask):
    distance = np.square(np.indices(scan.shape).T - [50, 50, 45]).sum(axis=-1).T
    return scan * (0.4 + np.exp(-distance / (2 * 28**2)))


def add_bright_vessels(scan, mask):
    vessels = np.zeros(scan.shape, bool)
    vessels[10:80, 60:75:7, 22] = vessels[45, 60:90, 30:60:10] = True
    return np.where(vessels, 3 * scan.max(), scan)


def add_background_noise(scan, mask):
    noise = np.random.default_rng(0).uniform(0, 1100, scan.shape)
    return np.where(~mask & (scan < 120), noise, scan)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [deface_scan, add_wraparound, add_central_bias, add_bright_vessels, add_background_noise],
)
def test_the_labels_survive(change, head, result):
    actual = segment(
        make_like_image(change(load_voxels(head).astype(float), load_voxels(result.mask) > 0), head)
    )
    assert_similar_labels(load_voxels(actual.dseg), load_voxels(result.dseg))
    assert not actual.incomplete
    assert actual.volumes["Intracranial"] == pytest.approx(result.volumes["Intracranial"], rel=0.03)


@pytest.mark.slow
def test_a_stripped_brain_is_recognised_and_has_no_intracranial_volume(head, result):
    actual = segment(make_like_image(load_voxels(head) * load_voxels(result.mask), head))
    assert actual.facts["Stripped"]
    assert not result.facts["Stripped"]
    assert actual.volumes["Intracranial"] is None
    assert_similar_labels(load_voxels(actual.dseg), load_voxels(result.dseg))


@pytest.mark.slow
@pytest.mark.parametrize("cut", [False, True])
def test_zeros_in_place_of_csf_are_not_taken_for_a_cut(cut, head, result):
    scan = load_voxels(head) * np.isin(load_voxels(result.dseg), (Tissue.GM, Tissue.WM))
    if cut:
        scan[:, :, 68:] = 0
    assert segment(make_like_image(scan, head)).incomplete == cut


@pytest.mark.slow
def test_a_long_neck_is_left_out_and_the_grid_is_kept(head, result):
    scan = load_voxels(head)
    neck = np.repeat(scan[:, :, :1], 80, axis=2)
    actual = segment(nb.Nifti1Image(np.concatenate([neck, scan], axis=2), head.affine))
    labels = load_voxels(actual.dseg)
    assert not labels[:, :, :70].any()
    assert_similar_labels(labels[:, :, 80:], load_voxels(result.dseg))


def test_the_second_inversion_silences_the_air(head, result, tmp_path):
    scan = load_voxels(head).astype(float)
    uniform = add_background_noise(scan, load_voxels(result.mask) > 0)
    nb.save(
        make_like_image(uniform / uniform.max() - 0.5, head), path := tmp_path / "sub-1_UNIT1.nii"
    )
    inv2 = make_like_image(np.where(uniform == scan, 1000.0, 10), head)
    actual, clean = (
        load_voxels(conform(path, inv2).conformed),
        load_voxels(conform(head).conformed),
    )
    assert not actual[:8, :8, -8:].any()
    middle = (slice(50, 100),) * 3
    np.testing.assert_allclose(actual[middle] * uniform.max(), clean[middle], atol=0.1)


@pytest.mark.slow
def test_half_millimeter_voxels_of_the_snapshot_phantom(anatomy):
    phantom = anatomy.simulate_scan()
    scan = phantom.scans["T1w"]
    fine = load_voxels(scan).repeat(2, 0).repeat(2, 1).repeat(2, 2)
    actual = segment(nb.Nifti1Image(fine, scan.affine @ np.diag([0.5, 0.5, 0.5, 1])))
    assert_similar_labels(load_voxels(actual.dseg)[::2, ::2, ::2], load_voxels(phantom.dseg), 0.92)


@pytest.mark.slow
def test_five_millimetre_slices(demo_result):
    scan = nb.load(DEMO_HEAD).get_fdata()[:, :, :180]
    thick = scan.reshape(*scan.shape[:2], -1, 5).mean(axis=-1)
    actual = segment(nb.Nifti1Image(thick, np.diag([1, 1, 5, 1])))
    for name in "GM", "WM":
        assert actual.volumes[name] == pytest.approx(demo_result.volumes[name], rel=0.06)


@pytest.mark.slow
def test_huge_ventricles_are_csf_inside_the_mask(head, result):
    scan, regions = load_voxels(head).astype(float), load_voxels(result.regions)
    lateral = (regions == Region.VENTRICLES) & (np.indices(scan.shape)[2] > 38)
    huge = ndimage.binary_dilation(lateral, iterations=7)
    huge &= np.isin(regions, [Region.VENTRICLES, Region.CEREBRAL_WM])
    assert huge.sum() > 5 * lateral.sum()
    actual = segment(make_like_image(np.where(huge, np.median(scan[lateral]), scan), head))
    assert np.mean(load_voxels(actual.dseg)[huge] == Tissue.CSF) > 0.95


@pytest.fixture(scope="module")
def stroke(head, result):
    cavity = make_sphere_mask(head.shape, [68, 55, 50], 12) & (load_voxels(result.mask) > 0)
    return make_like_image(np.where(cavity, 250.0, load_voxels(head)), head), cavity


@pytest.mark.slow
def test_an_old_stroke_is_csf_and_spares_the_rest(stroke, result):
    scan, cavity = stroke
    labels = load_voxels(segment(scan).dseg)
    assert np.mean(labels[cavity] == Tissue.CSF) > 0.9
    assert_similar_labels(labels[~cavity], load_voxels(result.dseg)[~cavity])


@pytest.mark.slow
def test_a_lesion_mask_is_reported_apart(stroke, result):
    scan, cavity = stroke
    actual = segment(scan, lesion_mask=make_like_image(np.uint8(cavity), scan))
    np.testing.assert_array_equal(load_voxels(actual.dseg) == LESION, cavity)
    assert actual.volumes["Lesion"] == pytest.approx(cavity.sum() * 1.625**3 / 1000, abs=0.01)
    assert not any(load_voxels(image)[cavity].any() for image in actual.probseg.values())


@pytest.mark.slow
def test_a_supplied_mask_is_kept_exactly_in_any_axis_order(head, result):
    mask = make_like_image(np.uint8(ndimage.binary_erosion(load_voxels(result.mask))), head)
    actual = segment(head, mask=mask.as_reoriented([[2, -1], [0, 1], [1, -1]]))
    np.testing.assert_array_equal(load_voxels(actual.mask), load_voxels(mask))
    assert actual.volumes["Intracranial"] is None


@pytest.mark.slow
def test_resampled_thick_slices_get_a_warning_and_no_thickness(head, result):
    thick = load_voxels(head).reshape(90, 108, 30, 3).mean(axis=3)
    voxels = ndimage.zoom(thick, (1, 1, 3), order=1, grid_mode=True, mode="nearest")
    actual = segment(nb.Nifti1Image(voxels, head.affine), "unet")
    assert "resampled from thick slices" in " ".join(actual.warnings)
    assert result.facts["EffectiveVoxelSize"] < 2.3
    maps = {
        name: nb.Nifti1Image(load_voxels(image), np.eye(4)) for name, image in actual.maps.items()
    }
    assert "needs a sharp image" in measure_result_thickness(maps, actual.facts, 1)[1]


def test_contrast_enhancement_is_flagged(head, tmp_path):
    path = save_image(head, tmp_path / "sub-1_ce-gad_T1w.nii")
    assert conform(path).facts["ContrastEnhanced"]
    assert not conform(head).facts["ContrastEnhanced"]

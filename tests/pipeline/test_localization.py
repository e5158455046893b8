"""The brain is found in any position and among bright signal, and its contrast is checked."""

import nibabel as nb
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from brainseg_bids import InputError, segment
from brainseg_bids.image.grids import Grid, get_data, resample_oblique
from brainseg_bids.labels import Region
from brainseg_bids.pipeline.contrast_check import ContrastRatios, check_contrast
from brainseg_bids.pipeline.head_pose import check_rotation
from brainseg_bids.pipeline.stages.conform import conform
from brainseg_bids.pipeline.stages.locate import locate
from brainseg_bids.settings import Settings
from tests.helpers import compute_agreement, load_voxels

# GM, WM and CSF
SIGNALS = {
    "T1w": (0.7, 1, 0.25),
    "T2w": (1.4, 1, 2.8),
    "FLAIR": (1.25, 1, 0.2),
    "PDw": (1.15, 1, 1.1),
}


def make_rotation(*degrees):
    return Rotation.from_rotvec(degrees, degrees=True).as_matrix()


def run_localization(image, contrast="T1w"):
    return locate(conform(image).conformed, Settings(contrast=contrast), 1)


def measure_mask_ml(outputs):
    return get_data(outputs.coarse_mask).sum() * Grid.from_image(outputs.coarse_mask).voxel_ml


def assert_similar_volumes(actual, expected):
    for name in "GM", "WM":
        assert actual.volumes[name] == pytest.approx(expected.volumes[name], rel=0.03)


@pytest.mark.slow
def test_rotated_header_gives_the_same_labels(head, result):
    affine = nb.affines.from_matvec(make_rotation(0, 0, 70)) @ head.affine
    actual = segment(nb.Nifti1Image(load_voxels(head), affine))
    assert_similar_volumes(actual, result)
    assert compute_agreement(load_voxels(actual.dseg), load_voxels(result.dseg)) > 0.97
    assert actual.facts["SidesKnown"]
    assert "rotated by" in actual.warnings[0]


@pytest.mark.slow
def test_head_rotated_in_its_voxels_gives_the_same_volumes(head, result):
    rotation, grid = make_rotation(40, -40, 40), Grid.from_image(head)
    rotated = grid.rotate(rotation.T)
    start = (np.array(rotated.shape) - 120) // 2
    voxels = resample_oblique(load_voxels(head), grid, rotated.crop(start, start + 120), order=3)
    actual = segment(nb.Nifti1Image(np.rint(voxels).clip(0), head.affine))
    assert_similar_volumes(actual, result)
    np.testing.assert_allclose(actual.facts["HeadRotation"], rotation, atol=0.1)
    assert not actual.incomplete


@pytest.mark.slow
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda v: v[:, ::-1],
        lambda v: v.transpose(0, 2, 1),
        lambda v: v.transpose(1, 0, 2),
    ],
)
def test_swapped_or_flipped_axes_leave_the_sides_unknown(corrupt, head):
    facts = run_localization(nb.Nifti1Image(corrupt(load_voxels(head)), head.affine)).facts
    assert "header's orientation" in facts["Warnings"][0]
    assert facts["SidesKnown"] is False


@pytest.mark.parametrize(
    ("degrees", "warning_count", "sides_known"),
    [
        ((35, 0, 0), 0, True),
        ((180, 0, 0), 1, True),
        ((0, 70, 0), 1, True),
        ((0, 88, 0), 1, False),
        ((0, 0, 180), 1, False),
    ],
)
def test_rotation_limits(degrees, warning_count, sides_known):
    warnings, actual = check_rotation(make_rotation(*degrees))
    assert (len(warnings), actual) == (warning_count, sides_known)


def add_shoulders(voxels):
    padded = np.pad(voxels, [(50, 50), (0, 0), (70, 0)])
    x, y, z = np.indices(padded.shape, sparse=True)
    is_body = ((x - 95) / 95) ** 2 + ((y - 54) / 50) ** 2 + (z / 60) ** 2 < 1
    return np.where(is_body, 3 * voxels.max(), padded)


def add_speckle(voxels):
    padded = np.pad(voxels, 20)
    is_air = ndimage.maximum_filter(padded, 3) < 0.1 * voxels.max()
    is_speckle = np.random.default_rng(0).random(padded.shape) < 0.1
    return np.where(is_air & is_speckle, 40 * voxels.max(), padded)


@pytest.mark.slow
@pytest.mark.parametrize("change", [add_shoulders, add_speckle])
def test_bright_signal_outside_the_head_is_ignored(change, head):
    image = nb.Nifti1Image(change(load_voxels(head).astype(np.float32)), head.affine)
    actual, expected = run_localization(image), run_localization(head)
    assert measure_mask_ml(actual) == pytest.approx(measure_mask_ml(expected), rel=0.05)
    assert not actual.facts["Warnings"]


@pytest.mark.slow
@pytest.mark.parametrize("contrast", SIGNALS)
def test_contrast_must_match_its_name(contrast, anatomy):
    outside = 1 - anatomy.fractions.sum(axis=0)
    voxels = np.tensordot(SIGNALS[contrast], anatomy.fractions, 1) + anatomy.ideal["T2w"] * outside
    voxels += np.random.default_rng(0).normal(0, 0.03, voxels.shape)
    image = anatomy.grid.make_image(np.abs(voxels).astype(np.float32))
    assert not run_localization(image, contrast).facts["Warnings"]
    with pytest.raises(InputError, match=f"not .* times as bright .*--contrast {contrast}"):
        run_localization(image, "T1w" if contrast == "FLAIR" else "FLAIR")


def test_bright_lesions_show_a_flair_whose_gm_ratio_is_low():
    ratios = ContrastRatios(gm=0.93, csf=0.1, lesion=1.45)
    check_contrast(ratios, "FLAIR")
    with pytest.raises(InputError, match=r"lesion-like .* 1.45 .*--contrast FLAIR"):
        check_contrast(ratios, "T1w")


@pytest.mark.parametrize(("gm", "contrast"), [(0.97, "T1w"), (0.94, "FLAIR")])
def test_weak_evidence_gives_no_advice_to_rename(gm, contrast):
    with pytest.raises(InputError, match="differ too little") as raised:
        check_contrast(ContrastRatios(gm, csf=0.3), contrast)
    assert "--contrast" not in str(raised.value)


@pytest.mark.slow
def test_a_missing_cerebellum_is_named(head, result):
    regions = [Region.CEREBRAL_CORTEX, Region.DEEP_GREY, Region.CEREBRAL_WM, Region.VENTRICLES]
    cerebrum = load_voxels(head) * np.isin(load_voxels(result.regions), regions)
    # The confidence in such a brain is near the minimum, so it may be refused or segmented
    try:
        message = " ".join(segment(nb.Nifti1Image(cerebrum, head.affine)).warnings)
    except InputError as error:
        message = str(error)
    assert "no cerebellum" in message or "the cerebellum holds" in message


@pytest.mark.slow
def test_a_contrast_agent_is_seen_in_the_image(head, result):
    voxels, regions = load_voxels(head).astype(np.float32), load_voxels(result.regions)
    plexus = (regions == Region.VENTRICLES) & (np.indices(regions.shape)[1] % 8 < 2)
    voxels[plexus] = 1.6 * np.median(voxels[regions == Region.CEREBRAL_WM])
    assert run_localization(nb.Nifti1Image(voxels, head.affine)).facts["ContrastEnhanced"]
    assert not result.facts["ContrastEnhanced"]


def test_contrast_without_a_match_is_refused():
    with pytest.raises(InputError, match=r"CSF is 2.00 .*limit 0.9.* no supported contrast"):
        check_contrast(ContrastRatios(gm=0.7, csf=2), "T1w")


def test_mirrored_scan_gives_mirrored_network_inputs(head):
    expected = run_localization(head)
    actual = run_localization(nb.Nifti1Image(load_voxels(head)[::-1], head.affine))
    np.testing.assert_array_equal(
        get_data(actual.coarse_mask)[::-1], get_data(expected.coarse_mask)
    )
    np.testing.assert_allclose(
        get_data(actual.levelled)[::-1], get_data(expected.levelled), atol=0.01
    )

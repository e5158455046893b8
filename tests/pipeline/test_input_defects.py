"""A defect of the input is repaired exactly, or gives a warning that names it."""

import gzip

import nibabel as nb
import numpy as np
import pytest
from scipy import ndimage

from brainseg_bids import InputError, segment
from brainseg_bids.image.grids import Grid, resample_volume
from brainseg_bids.image.intensity_checks import check_intensities
from brainseg_bids.image.label_maps import read_labels
from brainseg_bids.image.reading import read_volume
from brainseg_bids.image.slice_checks import check_slices
from brainseg_bids.pipeline.stages.conform import conform
from tests.helpers import load_voxels, make_like_image, save_image

SPACING = np.full(3, 1.625)


@pytest.fixture(scope="module")
def voxels(head):
    return load_voxels(head).astype(np.float32)


@pytest.fixture(scope="module")
def wm_intensity(voxels):
    return np.percentile(voxels[25:65, 35:75, 50:60], 75)


def make_image(voxels, qform, sform):
    image = nb.Nifti1Image(voxels, None)
    image.header.set_zooms(SPACING)
    image.set_qform(qform, 0 if qform is None else 1)
    image.set_sform(sform, 0 if sform is None else 1)
    return image


def get_warnings(voxels):
    return check_slices(voxels, SPACING) + check_intensities(voxels, SPACING, "T1w")


def test_clean_head_has_no_warning(head):
    outputs = conform(head)
    assert outputs.facts["Warnings"] == []
    assert outputs.sides_known


@pytest.mark.parametrize("scale", [(1.12, 1.12, 1.12), (1, 0.95, 1), (1.05, 1 / 1.05, 1)])
@pytest.mark.parametrize("has_qform", [True, False])
def test_two_voxel_sizes_give_a_warning(scale, has_qform, head, voxels, tmp_path):
    image = make_image(
        voxels, head.affine if has_qform else None, head.affine @ np.diag([*scale, 1])
    )
    _, report = read_volume(save_image(image, tmp_path / "scan.nii"))
    (warning,) = report.warnings
    assert "two voxel sizes" in warning
    assert report.sides_known


def test_rigid_difference_between_the_forms_is_only_noted(head, voxels):
    moved = nb.affines.from_matvec(nb.eulerangles.euler2mat(0.2, 0.1), [3, 9, 1]) @ head.affine
    _, report = read_volume(make_image(voxels, head.affine, moved))
    assert report == (
        ["The qform and sform disagree. The sform was used, and written to both."],
        [],
        True,
    )


@pytest.mark.parametrize("reason", ["handedness", "both 0", "Analyze"])
def test_ambiguous_sides_give_a_warning(reason, head, voxels, tmp_path):
    image, name = {
        "handedness": (make_image(voxels, head.affine, head.affine * [-1, 1, 1, 1]), "scan.nii"),
        "both 0": (make_image(voxels, None, None), "scan.nii"),
        "Analyze": (nb.AnalyzeImage(voxels, head.affine), "scan.img"),
    }[reason]
    outputs = conform(save_image(image, tmp_path / name))
    (warning,) = outputs.facts["Warnings"]
    assert reason in warning
    assert not outputs.sides_known
    assert not read_volume(image)[1].sides_known
    np.testing.assert_allclose(outputs.native.affine, nb.load(tmp_path / name).affine)


@pytest.mark.parametrize("fraction", [0.2, 1, 10])
@pytest.mark.parametrize("keeps_zeros", [False, True])
def test_offset_gives_a_warning(fraction, keeps_zeros, voxels, wm_intensity):
    shifted = voxels + np.float32(fraction * wm_intensity) * (voxels > 0 if keeps_zeros else True)
    # At the adult size, the nonzero volume tells a head from a stripped brain
    (warning,) = check_intensities(shifted, np.full(3, 2.0), "T1w")
    assert "offset" in warning


@pytest.mark.parametrize("fraction", [0.7, 0.9])
@pytest.mark.parametrize("shift", [0, 0.3])
def test_saturated_white_matter_gives_a_warning(fraction, shift, voxels, wm_intensity):
    saturated = np.minimum(voxels, fraction * wm_intensity)
    (warning,) = get_warnings(ndimage.shift(saturated, shift, order=1))
    assert "saturated" in warning


def test_saturated_fat_is_accepted(voxels, wm_intensity):
    assert voxels.max() > 1.3 * wm_intensity
    assert get_warnings(np.minimum(voxels, 1.2 * wm_intensity)) == []


def test_unsigned_overflow_gives_a_warning(voxels, wm_intensity):
    assert any("overflowed" in warning for warning in get_warnings(voxels % wm_intensity))


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("slice_count", [1, 4, 15])
@pytest.mark.parametrize("fill", ["zeros", "noise", "constant"])
def test_blank_slices_give_a_warning(axis, slice_count, fill, voxels, wm_intensity):
    damaged = voxels.copy()
    slab = np.moveaxis(damaged, axis, 0)[50 : 50 + slice_count]
    noise = np.random.default_rng(0).rayleigh(0.03 * wm_intensity, slab.shape)
    slab[:] = {"zeros": 0, "noise": noise, "constant": wm_intensity / 2}[fill]
    (warning,) = check_slices(damaged, SPACING)
    assert f"{slice_count} along axis {axis}, from index 50" in warning


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("slice_count", [4, 14])
def test_missing_slices_give_a_warning(axis, slice_count, voxels):
    (warning,) = get_warnings(np.delete(voxels, range(55, 55 + slice_count), axis))
    assert f"slices 54 and 55 along axis {axis}" in warning


@pytest.mark.parametrize("change", ["padded", "defaced", "upsampled", "repeated", "noisy"])
def test_valid_variants_give_no_warning(change, voxels, wm_intensity):
    spacing, changed = SPACING.copy(), voxels.copy()
    if change == "padded":
        changed = np.pad(voxels, 20)
    elif change == "defaced":
        changed[:, 80:, :30] = 0
    elif change == "noisy":
        noise = np.random.default_rng(0).normal(0, 0.1 * wm_intensity, (2, *voxels.shape))
        changed = np.hypot(voxels + noise[0], noise[1])
    else:
        changed = ndimage.zoom(voxels, (1, 1, 2.5), order=0 if change == "repeated" else 1)
        spacing[2] /= 2.5
    assert check_slices(changed, spacing) + check_intensities(changed, spacing, "T1w") == []


@pytest.mark.parametrize(("dtype", "slope"), [("int16", 1), ("int16", 0.25), ("int8", 1)])
@pytest.mark.parametrize("overflow", [1.2, 1.99])
def test_signed_overflow_is_restored(dtype, slope, overflow, head, voxels, tmp_path):
    expected = (voxels / voxels.max() * overflow * np.iinfo(dtype).max).astype(f"u{dtype}")
    image = nb.Nifti1Image(expected.view(dtype), head.affine)
    image.header.set_slope_inter(slope, 0)
    nb.save(image, tmp_path / "scan.nii")
    outputs = conform(tmp_path / "scan.nii")
    np.testing.assert_array_equal(load_voxels(outputs.native), expected * float(slope))
    assert f"overflowed {dtype}" in outputs.facts["Notes"][0]


@pytest.mark.parametrize("change", ["padded", "shifted"])
def test_other_negative_values_are_not_taken_for_overflow(change, head, voxels):
    scaled = voxels / voxels.max() * 32000
    stored = np.where(voxels, scaled, -32768) if change == "padded" else 2 * scaled - 32000
    image, _ = read_volume(nb.Nifti1Image(stored.astype(np.int16), head.affine))
    np.testing.assert_array_equal(load_voxels(image), stored.astype(np.int16))


@pytest.mark.parametrize("is_defaced", [False, True])
def test_mp2rage_range_is_shifted_under_any_name(is_defaced, head, voxels, tmp_path):
    expected = voxels / voxels.max()
    stored = expected - 0.5
    if is_defaced:
        expected[:, 80:, :30] = stored[:, 80:, :30] = 0
    outputs = conform(save_image(make_like_image(stored, head), tmp_path / "sub-1_T1w.nii"))
    # Exact zeros within the head are ambiguous in a defaced image
    assert np.mean(np.abs(load_voxels(outputs.native) - expected) > 1e-6) < 1e-3
    assert outputs.facts["Warnings"] == []


@pytest.mark.parametrize("trailer", [b"\n", b"\x00", b"\x1f", b"trailing text" * 100])
def test_trailing_bytes_are_ignored_but_the_checksum_is_not(trailer, head, voxels, tmp_path):
    content, path = gzip.compress(head.to_bytes(), 1), tmp_path / "scan.nii.gz"
    path.write_bytes(content + trailer)
    np.testing.assert_array_equal(load_voxels(read_volume(path)[0]), voxels)
    path.write_bytes(content[:-8] + bytes(4) + content[-4:] + trailer)
    with pytest.raises(InputError, match="damaged"):
        read_volume(path)


def test_resampling_to_a_rotated_grid_keeps_coordinates():
    source = Grid((30, 30, 30), np.eye(4))
    rotation = nb.affines.from_matvec(nb.eulerangles.euler2mat(np.deg2rad(20)), [10, 10, 10])
    actual = resample_volume(np.indices(source.shape)[0], source, Grid((8, 8, 8), rotation))
    expected = nb.affines.apply_affine(rotation, np.moveaxis(np.indices((8, 8, 8)), 0, -1))
    np.testing.assert_allclose(actual, expected[..., 0], atol=1e-4)


@pytest.mark.slow
def test_warning_reaches_the_result(head, voxels, result):
    mirrored = make_image(voxels, head.affine * [-1, 1, 1, 1], head.affine)
    actual = segment(mirrored, "hcm", mask=result.mask)
    assert (actual.verdict, actual.facts["SidesKnown"]) == ("check", False)
    assert "opposite handedness" in actual.warnings[0]
    assert (result.verdict, result.warnings, result.facts["SidesKnown"]) == ("pass", [], True)


@pytest.mark.parametrize("factor", [0.37, 0.9, 1.37])
@pytest.mark.parametrize("dtype", [np.int16, np.float16])
def test_rescaled_intensities_are_used_as_stored(factor, dtype, head, voxels):
    stored = np.float32(dtype(np.rint(factor * np.rint(voxels / 8))))
    outputs = conform(make_like_image(stored, head))
    assert np.array_equal(load_voxels(outputs.native), stored)
    assert outputs.facts["Warnings"] == []


@pytest.mark.parametrize("air_noise", [0, 10])
def test_ct_is_named(air_noise):
    radius = np.linalg.norm(np.indices((64, 64, 64)) - 31.5, axis=0)
    units = np.select([radius < 24, radius < 26, radius < 28], [35, 1200, 20], -1000)
    units = units + np.random.default_rng(0).normal(0, 1, units.shape) * air_noise
    with pytest.raises(InputError, match="a CT image"):
        conform(nb.Nifti1Image(np.float32(units), np.diag([3, 3, 3, 1])))


@pytest.mark.parametrize("path", [".", "series", "series/IM0001"])
def test_dicom_is_named(path, tmp_path):
    (tmp_path / "series").mkdir()
    (tmp_path / "series" / "IM0001").write_bytes(bytes(128) + b"DICM" + bytes(400))
    with pytest.raises(InputError, match="dcm2niix"):
        read_volume(tmp_path / path)


@pytest.mark.parametrize("label_count", [12, 116, 200])
def test_labels_with_a_scale_factor_are_rounded_unless_interpolated(label_count, tmp_path):
    def save_scaled(values):
        image = nb.Nifti1Image(np.uint8(np.rint(values * 255 / label_count)), np.eye(4))
        image.header.set_slope_inter(label_count / 255, 0)
        nb.save(image, tmp_path / "labels.nii.gz")
        return tmp_path / "labels.nii.gz"

    values = np.linspace(0, label_count, 1000).reshape(10, 10, 10)
    assert np.array_equal(read_labels(save_scaled(values.round()))[0], values.round())
    with pytest.raises(InputError, match="not a label image"):
        read_labels(save_scaled(values))

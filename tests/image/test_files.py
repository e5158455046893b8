"""However a scan is stored, it gives the clean file's result, on its own grid."""

import gzip
import struct
from itertools import permutations, product

import nibabel as nb
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from brainseg_bids import InputError, segment
from brainseg_bids.image.grids import Grid, resample_volume
from brainseg_bids.image.reading import open_image
from brainseg_bids.image.writing import write_image
from brainseg_bids.pipeline.stages.conform import conform
from brainseg_bids.resources import get_available_cpu_count
from tests.helpers import compute_agreement, load_voxels, make_like_image, run_program, save_image

ORDERS = [
    np.column_stack([axes, signs])
    for axes, signs in product(permutations(range(3)), product((1, -1), repeat=3))
]


def make_stored_image(
    array, affine, image_class=nb.Nifti1Image, qform=1, sform=1, unit="mm", **header
):
    image = image_class(array, affine, image_class.header_class(**header), dtype=array.dtype)
    image.set_qform(affine, qform)
    image.set_sform(affine, sform)
    image.header.set_xyzt_units(unit)
    return image


def scale_affine(factor, head):
    return np.diag([factor] * 3 + [1]) @ head.affine


def make_conflicting_forms(head):
    image = make_stored_image(load_voxels(head), head.affine)
    image.header.set_qform(nb.affines.from_matvec(np.eye(3), [5, 0, 9]) @ head.affine, 1)
    return image


def add_scale_factor(head):
    image = make_stored_image(load_voxels(head) * 2 - 1000, head.affine)
    image.header.set_slope_inter(0.5, 500)
    return image


LOSSLESS = {
    "plain.nii": lambda head: head,
    "qform.nii": lambda head: make_stored_image(load_voxels(head), head.affine, sform=0),
    "sform.nii": lambda head: make_stored_image(load_voxels(head), head.affine, qform=0, sform=2),
    "odds.nii": make_conflicting_forms,
    "two.nii.gz": lambda head: make_stored_image(load_voxels(head), head.affine, nb.Nifti2Image),
    "freesurfer.mgz": lambda head: nb.MGHImage(load_voxels(head), head.affine),
    "big-endian.nii": lambda head: make_stored_image(
        load_voxels(head), head.affine, endianness=">"
    ),
    "double.nii": lambda head: make_like_image(load_voxels(head).astype(float), head),
    "unsigned.nii": lambda head: make_like_image(load_voxels(head).astype(np.uint32), head),
    "slope.nii": add_scale_factor,
    "one-volume.nii": lambda head: make_stored_image(load_voxels(head)[..., None], head.affine),
    "metres.nii": lambda head: make_stored_image(
        load_voxels(head), scale_affine(1e-3, head), unit="meter"
    ),
    "microns.nii": lambda head: make_stored_image(
        load_voxels(head), scale_affine(1e3, head), unit="micron"
    ),
    "tête de Zoë.nii.gz": lambda head: head,
}


@pytest.fixture(scope="module")
def clean(head):
    return conform(head).conformed


def assert_same_working_image(actual, clean):
    np.testing.assert_allclose(actual.affine, clean.affine, atol=1e-3)
    np.testing.assert_allclose(load_voxels(actual), load_voxels(clean), atol=0.05)


@pytest.mark.parametrize("name", LOSSLESS)
def test_a_lossless_variant_reaches_the_method_unchanged(name, head, clean, tmp_path):
    path = save_image(LOSSLESS[name](head), tmp_path / name)
    assert_same_working_image(conform(path).conformed, clean)


@pytest.mark.slow
def test_all_48_axis_orders_reach_the_method_unchanged(head, clean):
    assert len(ORDERS) == 48
    for order in ORDERS:
        assert_same_working_image(conform(head.as_reoriented(order)).conformed, clean)


def rotate_affine(head):
    rotation = Rotation.from_euler("xz", [14, -9], degrees=True).as_matrix()
    return make_stored_image(
        load_voxels(head), nb.affines.from_matvec(rotation, [3, 40, -7]) @ head.affine
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [rotate_affine, make_conflicting_forms, LOSSLESS["metres.nii"], LOSSLESS["qform.nii"]]
)
def test_outputs_have_the_inputs_geometry_and_the_clean_labels(change, head, result, tmp_path):
    image = change(head.as_reoriented(ORDERS[29]))
    nb.save(image, path := tmp_path / "scan é.nii.gz")
    actual = segment(path)
    files = actual.save(tmp_path)
    assert (
        compute_agreement(
            load_voxels(actual.dseg), load_voxels(result.dseg.as_reoriented(ORDERS[29]))
        )
        >= 0.999
    )
    assert actual.volumes["GM"] == pytest.approx(result.volumes["GM"], rel=1e-3)
    assert any("sform was used" in note for note in actual.facts["Notes"]) == (
        change is make_conflicting_forms
    )
    if change is make_conflicting_forms:
        nb.save(make_stored_image(load_voxels(image), image.get_sform()), path)
    expected = sitk.ReadImage(path)
    for name in actual.maps:
        written, read = nb.load(files.get_path(name)), sitk.ReadImage(files.get_path(name))
        assert written.shape == image.shape
        for form in written.get_qform(), written.get_sform():
            np.testing.assert_allclose(form, image.affine, rtol=1e-5, atol=1e-4)
        for aspect in "GetSize", "GetSpacing", "GetOrigin", "GetDirection":
            assert getattr(read, aspect)() == pytest.approx(getattr(expected, aspect)(), abs=1e-4)


@pytest.mark.slow
def test_units_of_intensity_and_threads_change_nothing(head, result):
    brighter = segment(make_like_image(load_voxels(head) * np.float32(1000), head))
    assert compute_agreement(load_voxels(brighter.dseg), load_voxels(result.dseg)) >= 0.9999
    other = segment(head, threads=1 if get_available_cpu_count() > 1 else 2)
    for name in result.maps:
        np.testing.assert_array_equal(load_voxels(other.maps[name]), load_voxels(result.maps[name]))


@pytest.mark.slow
def test_impossible_voxels_are_counted_and_do_no_harm(head, result):
    corrupted = load_voxels(head).astype(np.float32)
    corrupted[corrupted == 0] = np.nan
    corrupted[40:50:3, 50:60:3, 45] = [np.inf, -np.inf, np.nan, -1e4]
    actual = segment(make_like_image(corrupted, head))
    assert compute_agreement(load_voxels(actual.dseg), load_voxels(result.dseg)) >= 0.999
    assert all(np.isfinite(load_voxels(image)).all() for image in actual.maps.values())
    assert "4 voxels were negative, and were not used." in actual.facts["Notes"]


@given(
    order=st.sampled_from(ORDERS),
    spacing=st.tuples(*[st.floats(0.5, 3)] * 3),
    turn=st.tuples(*[st.floats(-0.3, 0.3)] * 3),
    mm=st.floats(0.7, 2),
)
def test_resampling_keeps_each_voxel_at_its_world_coordinates(order, spacing, turn, mm):
    def compute_linear_ramp(grid):
        coordinates = nb.affines.apply_affine(
            grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1)
        )
        return coordinates @ [1.0, -2, 3]

    affine = nb.affines.from_matvec(Rotation.from_rotvec(turn).as_matrix() * spacing, [5, -9, 2])
    source = Grid.from_image(nb.Nifti1Image(np.zeros((24, 26, 28)), affine).as_reoriented(order))
    target = source.to_canonical().rescale(mm)
    assert nb.aff2axcodes(target.affine) == ("R", "A", "S")
    moved, inner = resample_volume(compute_linear_ramp(source), source, target), (slice(2, -2),) * 3
    np.testing.assert_allclose(moved[inner], compute_linear_ramp(target)[inner], atol=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("half.nii", lambda whole: whole[: len(whole) // 2], "truncated"),
        ("half.nii.gz", lambda whole: gzip.compress(whole, 1)[:200_000], "truncated"),
        ("crc.nii.gz", lambda whole: gzip.compress(whole, 1)[:-8] + bytes(8), "damaged"),
        ("nothing.nii.gz", lambda whole: b"", "not a readable"),
        ("text.nii", lambda whole: b"<html>Not found</html>" * 40, "not a readable"),
        (
            "huge.nii",
            lambda whole: whole[:42] + struct.pack("3h", *[9000] * 3) + whole[48:],
            "limit",
        ),
    ],
)
def test_a_broken_file_gets_one_line_and_no_output(name, content, cause, head, tmp_path):
    (path := tmp_path / name).write_bytes(content(head.to_bytes()))
    process = run_program("brainseg", "segment", path, "-o", tmp_path / "out")
    assert process.returncode == InputError.exit_code
    (line,) = process.stderr.splitlines()
    assert str(path) in line
    assert cause in line
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_an_image_is_written_as_the_same_bytes_wherever_the_compressor_lies_in_memory(tmp_path):
    rng = np.random.default_rng(0)
    sparse = rng.integers(256, size=(16, 16, 16)) * (rng.random((16, 16, 16)) < 0.2)
    image, path = nb.Nifti1Image(np.uint8(sparse), np.eye(4)), tmp_path / "map.nii.gz"
    written, allocations = set(), []
    for _ in range(10_000):
        allocations.append(np.empty(rng.integers(20_000, 60_000), np.uint8))
        write_image(path, image)
        written.add(path.read_bytes())
    assert len(written) == 1
    assert gzip.decompress(written.pop()) == image.to_bytes()


@pytest.mark.parametrize("image_class", [nb.Nifti1Image, nb.Nifti2Image])
def test_a_header_is_read_without_inflating_the_voxels(image_class, tmp_path):
    voxels = np.random.default_rng(0).random((80, 80, 80), np.float32)
    nb.save(image_class(voxels, np.eye(4)), path := tmp_path / "scan.nii.gz")
    path.write_bytes(path.read_bytes()[:1_000_000])
    assert type(actual := open_image(path)) is image_class
    assert actual.shape == voxels.shape

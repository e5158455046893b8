"""Template spaces, against the ICBM 152 template that nilearn ships and against nitransforms."""

import base64
import shutil
import socket
from importlib.resources import files as package_files
from pathlib import Path

import nibabel as nb
import nitransforms as nt
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from threadpoolctl import threadpool_limits

from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.labels import LESION
from brainseg_bids.outputs.spaces.files import SpaceFiles
from brainseg_bids.registration import normalization
from brainseg_bids.registration.templates import fetch_templates
from tests.fmriprep import collect_derivatives
from tests.helpers import compute_dice, load_voxels, make_like_image, run_program
from tests.running import (
    copy_study,
    get_first_scan_files,
    list_files,
    parse_error_lines,
    read_file_stamps,
    read_image_bytes,
    run_participant_level,
)

pytestmark = pytest.mark.slow

NAME = "MNI152NLin2009aSym"
OPTIONS = "--participant-label", "01", "--output-spaces", f"{NAME}:res-3", f"{NAME}:res-4"


def load_icbm_map(kind, mm):
    name = f"datasets/data/mni_icbm152_{kind}_tal_nlin_sym_09a_converted.nii.gz"
    image = nb.load(package_files("nilearn") / name)
    smooth = ndimage.uniform_filter(image.get_fdata(dtype=np.float32), mm)
    # Stored right to left, as FSL's templates are
    return make_like_image(smooth / smooth.max(), image).slicer[::-mm, ::mm, ::mm]


@pytest.fixture(scope="module", autouse=True)
def templateflow_home(tmp_path_factory):
    """A TemplateFlow home with two grids, and one listed but not fetched. Downloads fail."""
    root = tmp_path_factory.mktemp("templateflow")
    (directory := root / f"tpl-{NAME}").mkdir()
    (directory / f"tpl-{NAME}_res-01_T1w.nii.gz").touch()
    for mm in (3, 4):
        t1w, prefix = load_icbm_map("t1", mm), f"{directory}/tpl-{NAME}_res-0{mm}"
        nb.save(t1w, f"{prefix}_T1w.nii.gz")
        nb.save(
            make_like_image(np.uint8(load_voxels(t1w) > 0.15), t1w),
            f"{prefix}_desc-brain_mask.nii.gz",
        )
    with socket.socket() as unlistened_socket, pytest.MonkeyPatch.context() as patch:
        unlistened_socket.bind(("127.0.0.1", 0))
        patch.setenv("https_proxy", f"http://127.0.0.1:{unlistened_socket.getsockname()[1]}")
        patch.setenv("no_proxy", "")
        patch.delenv("NO_PROXY", raising=False)
        patch.setenv("TEMPLATEFLOW_HOME", str(root))
        yield root


@pytest.fixture(scope="module")
def normalized_study(templateflow_home, study, tmp_path_factory):
    """The study, with spaces added to its first scan."""
    root = copy_study(study, tmp_path_factory.mktemp("normalized_study"))
    before = read_file_stamps(root / "out")
    assert run_participant_level(root, *OPTIONS) == 0
    assert before.items() <= read_file_stamps(root / "out").items()
    return root


@pytest.fixture(scope="module")
def space(normalized_study):
    (space_files,) = SpaceFiles.find_all(get_first_scan_files(normalized_study))
    return space_files


def compute_volume_ml(path):
    image = nb.load(path)
    return image.get_fdata().sum() * np.prod(image.header.get_zooms()) / 1000


def compute_world_points(image):
    return nb.affines.apply_affine(image.affine, np.moveaxis(np.indices(image.shape), 0, -1))


def map_points(path, points):
    """As fMRIPrep reads a transform."""
    transform = nt.manip.load(path, fmt=None)
    return transform.map(points.reshape(-1, 3)).reshape(points.shape)


def test_the_files_are_valid_and_use_the_template_grids(normalized_study, space, templateflow_home):
    names = list_files(space.scan.directory)
    assert f"sub-01_space-{NAME}_res-3_label-GM_desc-modulated_probseg.nii.gz" in names
    assert f"sub-01_space-{NAME}_res-4_dseg.nii.gz" in names
    for mm in "34":
        template = nb.load(templateflow_home / f"tpl-{NAME}/tpl-{NAME}_res-0{mm}_T1w.nii.gz")
        for path in space.scan.directory.glob(f"*_res-{mm}_*.nii.gz"):
            assert nb.load(path).shape == template.shape
            assert np.array_equal(nb.load(path).affine, template.affine)
    validation = run_program("bids-validator-deno", normalized_study / "out")
    assert validation.returncode == 0, validation.stdout
    assert len(OutputDataset(normalized_study / "out").find_completed_scans()) == 2


def test_fractions_sum_to_one_and_overlap_the_template(space):
    fractions = np.stack([load_voxels(space.get_path(name, "3")) for name in ("gm", "wm", "csf")])
    mask, labels = (
        load_voxels(space.get_path("brain", "3")),
        load_voxels(space.get_path("dseg", "3")),
    )
    np.testing.assert_allclose(fractions.sum(axis=0), mask, atol=1e-5)
    assert np.array_equal(labels, (fractions.argmax(axis=0) + 1) * mask)
    for kind, fraction in zip(("gm", "wm"), fractions, strict=False):
        assert compute_dice(fraction > 0.5, load_voxels(load_icbm_map(kind, 3)) > 0.5) > 0.8


@pytest.mark.parametrize("resolution", "34")
@pytest.mark.parametrize("tissue", ["gm", "wm"])
def test_modulated_maps_keep_the_native_volume(tissue, resolution, normalized_study, space):
    native = compute_volume_ml(get_first_scan_files(normalized_study).get_path(tissue))
    assert compute_volume_ml(space.get_path(f"modulated_{tissue}", resolution)) == pytest.approx(
        native, rel=0.02
    )
    # The test head is small, so a map that was not modulated would fail
    assert compute_volume_ml(space.get_path(tissue, resolution)) > 1.4 * native


def test_fmriprep_finds_the_transforms_and_reads_them_as_they_were_applied(normalized_study, space):
    derivatives = collect_derivatives(normalized_study / "out", "01", [NAME])
    assert derivatives["transforms"] == {
        NAME: {"forward": str(space.forward), "reverse": str(space.reverse)}
    }
    assert [Path(path).name for path in derivatives["t1w_tpms"]] == [
        f"sub-01_label-{label}_probseg.nii.gz" for label in ("GM", "WM", "CSF")
    ]
    actual, native = (
        nb.load(space.get_path("wm", "3")),
        nb.load(get_first_scan_files(normalized_study).get_path("wm")),
    )
    scan_points = map_points(space.forward, compute_world_points(actual))
    indices = nb.affines.apply_affine(np.linalg.inv(native.affine), scan_points)
    expected = ndimage.map_coordinates(load_voxels(native), np.moveaxis(indices, -1, 0), order=1)
    assert np.corrcoef(expected.ravel(), load_voxels(actual).ravel())[0, 1] > 0.98

    gradients = np.stack(np.gradient(scan_points, axis=(0, 1, 2)), axis=-1)
    assert (np.linalg.det(gradients) / np.linalg.det(actual.affine)).min() > 0
    brain = load_voxels(space.get_path("brain", "3")) > 0
    errors_mm = np.linalg.norm(
        map_points(space.reverse, scan_points[brain]) - compute_world_points(actual)[brain], axis=-1
    )
    assert errors_mm.mean() < 0.3


def test_the_report_shows_the_registration(normalized_study, space):
    page = (normalized_study / "out/sub-01.html").read_text()
    assert f"Registration to {NAME}" in page
    assert base64.b64encode(space.figure.read_bytes()).decode() in page
    assert f"were registered to {NAME}" in page
    assert "Registration to" not in (normalized_study / "out/sub-02.html").read_text()


def test_spaces_are_done_once_and_kept(normalized_study, capfd):
    before = read_file_stamps(normalized_study / "out")
    assert run_participant_level(normalized_study, *OPTIONS) == 0
    assert run_participant_level(normalized_study, *OPTIONS[:-1]) == 0
    assert run_participant_level(normalized_study, *OPTIONS[:2]) == 0
    assert capfd.readouterr().err.count("1 of 1 scans are already done") == 3
    assert read_file_stamps(normalized_study / "out") == before


def test_another_resolution_does_not_silently_replace_the_first(
    normalized_study, templateflow_home, tmp_path, capfd
):
    for path in list(templateflow_home.glob("*/*_res-04_*")):
        shutil.copy(path, str(path).replace("_res-04_", "_res-05_"))
    assert run_participant_level(normalized_study, *OPTIONS[:3], f"{NAME}:res-5") == 73
    assert f"{NAME}:res-3 {NAME}:res-4" in parse_error_lines(capfd.readouterr().err)[0]


def test_a_new_segmentation_removes_the_old_transforms(normalized_study, tmp_path):
    files = get_first_scan_files(copy_study(normalized_study, tmp_path))
    (foreign_path := files.directory / f"sub-01_space-{NAME}_desc-smooth_T1w.nii.gz").touch()
    assert run_participant_level(tmp_path, "--participant-label", "01", "--overwrite") == 0
    remaining = [name for name in list_files(files.directory) if NAME in name]
    assert remaining == [foreign_path.name]
    assert not list(tmp_path.rglob("*_overlay.jpg"))


def test_maps_and_transforms_do_not_depend_on_thread_count(study, tmp_path):
    (template,) = fetch_templates([f"{NAME}:res-4"])
    results = []
    for thread_count in (1, 3):
        with threadpool_limits(thread_count):
            result = normalization.normalize_to_template(
                get_first_scan_files(study).get_path, template, tmp_path, thread_count
            )
        arrays = {name: load_voxels(image).tobytes() for name, image in result.maps["4"].items()}
        results.append(
            (arrays, result.metadata, sitk.ReadTransform(result.forward).GetParameters())
        )
    assert results[0] == results[1]


def test_lesion_keeps_its_label_and_size(study, tmp_path):
    files = get_first_scan_files(copy_study(study, tmp_path))
    labels = nb.load(files.get_path("dseg"))
    lesion = np.zeros(labels.shape, bool)
    lesion[52:64, 45:65, 45:58] = True
    nb.save(
        make_like_image(np.where(lesion, np.uint8(LESION), load_voxels(labels)), labels),
        files.get_path("dseg"),
    )
    for name in ("gm", "wm", "csf"):
        nb.save(
            make_like_image(load_voxels(files.get_path(name)) * ~lesion, labels),
            files.get_path(name),
        )
    (template,) = fetch_templates([f"{NAME}:res-4"])
    maps = normalization.normalize_to_template(files.get_path, template, tmp_path, 1).maps["4"]
    in_lesion = load_voxels(maps["dseg"]) == LESION
    volume_ratio = np.count_nonzero(load_voxels(maps["dseg"])) / np.count_nonzero(
        load_voxels(labels)
    )
    assert in_lesion.sum() == pytest.approx(volume_ratio * lesion.sum(), rel=0.35)
    assert not load_voxels(maps["wm"])[in_lesion].any()


def test_poor_registration_fails_and_keeps_native_maps(study, tmp_path, capfd, monkeypatch):
    files = get_first_scan_files(copy_study(study, tmp_path))
    (tmp_path / f"noise/tpl-{NAME}").mkdir(parents=True)
    prefix = f"{tmp_path}/noise/tpl-{NAME}/tpl-{NAME}_res-04"
    t1w = load_icbm_map("t1", 4)
    mask = load_voxels(t1w) > 0.15
    noise = np.random.default_rng(0).random(mask.shape, np.float32)
    nb.save(make_like_image(noise, t1w), f"{prefix}_T1w.nii.gz")
    nb.save(make_like_image(np.uint8(mask), t1w), f"{prefix}_desc-brain_mask.nii.gz")
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(tmp_path / "noise"))
    native = read_image_bytes(files.directory)
    assert run_participant_level(tmp_path, *OPTIONS[:3], f"{NAME}:res-4") == 65
    assert "too poor to use" in parse_error_lines(capfd.readouterr().err)[0]
    assert read_image_bytes(files.directory) == native
    assert not list(files.directory.glob("*_xfm.*"))


@pytest.mark.parametrize(
    ("name", "exit_code", "remedy"),
    [
        (NAME, 66, "--dry-run where there is a network"),
        (f"{NAME}:res-9", 64, ":res-3"),
        (f"{NAME}:cohort-2", 64, "leave out :cohort"),
        ("fsaverage", 64, NAME),
    ],
)
def test_a_template_that_is_missing_stops_the_run_before_it_starts(
    name, exit_code, remedy, study, tmp_path, capfd
):
    copy_study(study, tmp_path, "bids")
    assert run_participant_level(tmp_path, "--output-spaces", name) == exit_code
    (line,) = capfd.readouterr().err.splitlines()
    assert remedy in line
    assert not (tmp_path / "out").exists()

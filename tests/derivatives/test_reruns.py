"""What a rerun skips, recomputes and protects."""

import hashlib
import json
import multiprocessing
import os
import shutil
import signal

import pytest

from brainseg_bids.api import Job
from brainseg_bids.cli import app, tools
from brainseg_bids.derivatives import provenance
from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.derivatives.file_sets import recover_file_set
from brainseg_bids.errors import InputError
from tests.fake_runs import install_fake_segmentation, make_scan
from tests.helpers import load_voxels, save_image, write_dataset
from tests.running import list_files, read_file_stamps, read_image_bytes, run_participant_level

RAW_PATH = "bids/sub-01/anat/sub-01_T1w.nii"


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A finished study of two participants, whose GM volumes are 1 and 2 mL."""
    install_fake_segmentation(monkeypatch)
    root = tmp_path / "study"
    write_dataset(root / "bids", {"sub-01_T1w.nii": make_scan(1), "sub-02_T1w.nii": make_scan(2)})
    assert run_participant_level(root) == 0
    return root


def get_files(root):
    return OutputDataset(root / "out").get_scan_files("sub-01")


def read_gm_volume(root):
    return get_files(root).read_sidecar()["Volumes"]["GM"]


def find_changed_input(root):
    files = get_files(root)
    return files.find_changed_input(files.read_sidecar(), {"t1w": root / RAW_PATH})


@pytest.mark.parametrize("has_same_path", [False, True])
@pytest.mark.parametrize("scan", [make_scan(9), b"unreadable"])
def test_second_dataset_does_not_replace_results(root, has_same_path, scan, capfd):
    # Containers mount different datasets at one path
    other = write_dataset(root / "other", {"sub-01_T1w.nii": scan})
    if has_same_path:
        (root / "bids").rename(root / "first")
        other = other.rename(root / "bids")
    expected = read_file_stamps(root / "out"), list_files(root / "out")
    assert app.main([str(other), str(root / "out"), "participant"]) == 73
    assert "in another dataset" in capfd.readouterr().err
    assert (read_file_stamps(root / "out"), list_files(root / "out")) == expected


def test_moved_dataset_is_done(root):
    expected = read_file_stamps(root / "out")
    moved = shutil.copytree(root / "bids", root / "moved")
    assert app.main([str(moved), str(root / "out"), "participant"]) == 0
    assert read_file_stamps(root / "out") == expected


@pytest.mark.parametrize("is_copied", [False, True])
def test_replaced_scan_is_detected_and_recomputed(root, is_copied):
    if is_copied:
        root = shutil.copytree(root, root.with_name("copy"))
    assert find_changed_input(root) is None
    status, other_stamps = (root / RAW_PATH).stat(), read_file_stamps(root / "out/sub-02")
    save_image(make_scan(7), root / RAW_PATH)
    os.utime(root / RAW_PATH, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "has been replaced" in find_changed_input(root)
    assert run_participant_level(root) == 0
    assert read_gm_volume(root) == 7
    assert read_file_stamps(root / "out/sub-02") == other_stamps


def test_unchanged_study_is_checked_without_reading_images(root, monkeypatch):
    monkeypatch.setattr(provenance, "compute_sha256", pytest.fail)
    monkeypatch.setattr("brainseg_bids.derivatives.file_sets.compute_sha256", pytest.fail)
    files = get_files(root)
    assert (files.describe_corruption(files.read_sidecar()), find_changed_input(root)) == (
        None,
        None,
    )


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
@pytest.mark.parametrize("failure", ["refused", "killed"])
def test_old_result_survives_failed_replacement(root, failure, options, monkeypatch):
    def fail(job, thread_count):
        if failure == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        raise InputError("no brain was found")

    expected = read_file_stamps(root / "out")
    save_image(make_scan(7), root / RAW_PATH)
    monkeypatch.setattr(Job, "run", fail)
    assert run_participant_level(root, *options) != 0
    assert read_file_stamps(root / "out") == expected


@pytest.mark.parametrize("operation", ["replace", "unlink"])
@pytest.mark.parametrize("call_count", [0, 1, 10, 19])
def test_killed_writer_leaves_one_undamaged_result(root, operation, call_count):
    files = get_files(root)
    expected_names = list_files(files.directory)
    path = save_image(make_scan(7), root / "new.nii")
    result = Job.from_options("fcm", None, None, None, t1w=path).run(1)

    def write_until_killed():
        function, calls = getattr(os, operation), iter(range(call_count))

        def call_or_kill_process(*paths):
            if next(calls, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            function(*paths)

        setattr(os, operation, call_or_kill_process)
        files.write(result.maps, result.facts, 1)

    def read_values():
        return {load_voxels(path).max() for path in files.directory.glob("sub-*.nii.gz")}

    writer = multiprocessing.get_context("fork").Process(target=write_until_killed)
    writer.start()
    writer.join()
    assert writer.exitcode == -signal.SIGKILL
    assert len(read_values()) <= 1
    recover_file_set(files.sidecar_path)
    assert list_files(files.directory) == expected_names
    assert files.describe_corruption(files.read_sidecar()) is None
    assert read_values() == {read_gm_volume(root)}


def drop_content(path, backend, content):
    """Do what ``datalad drop`` does to a locked file, or to an unlocked one for "pointer"."""
    algorithm = "md5" if backend == "MD5E" else "sha256"
    digest = hashlib.new(algorithm, content).hexdigest()
    key = f"{algorithm.upper()}E-s{len(content)}--{digest}.nii"
    path.unlink()
    if backend == "pointer":
        path.write_text(f"/annex/objects/{key}\n")
    else:
        path.symlink_to(f"../../.git/annex/objects/aa/bb/{key}/{key}")


@pytest.mark.parametrize("backend", ["MD5E", "SHA256E", "pointer"])
def test_dropped_input_stays_done(root, backend):
    content, expected = (root / RAW_PATH).read_bytes(), read_file_stamps(root / "out")
    drop_content(root / RAW_PATH, backend, content)
    assert run_participant_level(root) == 0
    assert not OutputDataset(root / "out").read_failures()
    assert find_changed_input(root) is None

    drop_content(root / RAW_PATH, backend, content + b"another scan")
    assert "has been replaced" in find_changed_input(root)
    assert run_participant_level(root) in (65, 66)
    assert read_file_stamps(root / "out") == expected


def test_segment_command_accepts_dropped_input(root, capfd):
    arguments = ["segment", str(root / RAW_PATH), "-o", str(root / "maps")]
    assert tools.main(arguments) == 0
    drop_content(root / RAW_PATH, "MD5E", (root / RAW_PATH).read_bytes())
    assert tools.main(arguments) == 0
    assert "already done" in capfd.readouterr().err


DAMAGES = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("ending", ["dseg.tsv", "label-GM_probseg.nii.gz", "desc-brain_mask.json"])
def test_damaged_result_is_detected_and_recomputed(root, ending, damage):
    files = get_files(root)
    path = files.directory / f"sub-01_{ending}"
    expected = path.read_bytes()
    DAMAGES[damage](path)
    assert path.name in files.describe_corruption(files.read_sidecar())
    assert run_participant_level(root) == 0
    assert path.read_bytes() == expected


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_sidecar_is_recomputed(root, damage):
    DAMAGES[damage](get_files(root).sidecar_path)
    assert run_participant_level(root) == 0
    assert read_gm_volume(root) == 1


def test_edited_map_is_kept_and_fails_only_its_scan(root, capfd):
    path = save_image(make_scan(5), get_files(root).get_path("brain"))
    write_dataset(root / "bids", {"sub-03_T1w.nii": make_scan(3)})
    assert run_participant_level(root) == 73
    assert "edited after it was written" in capfd.readouterr().err
    assert load_voxels(path).max() == 5
    assert read_image_bytes(root / "out/sub-03")


@pytest.mark.parametrize(
    ("dataset", "name", "input_name"),
    [("bids", "label-lesion_roi", "lesion_mask"), ("masks", "desc-brain_mask", "brain_mask")],
)
def test_added_or_removed_mask_recomputes_only_its_scan(root, dataset, name, input_name):
    def run_and_read_inputs():
        assert run_participant_level(root, "-d", root / "masks") == 0
        assert read_file_stamps(root / "out/sub-02") == other_stamps
        return set(get_files(root).read_sidecar()["Provenance"]["Recipe"]["Uses"])

    other_stamps = read_file_stamps(root / "out/sub-02")
    write_dataset(root / "masks", {})
    write_dataset(root / dataset, {f"sub-01_{name}.nii": make_scan(1)})
    assert run_and_read_inputs() == {"t1w", input_name}
    # Leaving out the option does not discard a result that used the mask
    assert run_participant_level(root) == (73 if dataset == "masks" else 0)
    (root / dataset / f"sub-01/anat/sub-01_{name}.nii").unlink()
    assert run_and_read_inputs() == {"t1w"}


def edit_sidecar(root, **changes):
    path = get_files(root).sidecar_path
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_package_version_does_not_decide_reruns(root):
    edit_sidecar(root, SoftwareVersion="0.2.7")
    expected = read_file_stamps(root / "out")
    assert run_participant_level(root) == 0
    assert read_file_stamps(root / "out") == expected


@pytest.mark.parametrize("level", ["participant", "group"])
def test_newer_format_is_refused(root, level, capfd):
    edit_sidecar(root, FormatVersion=99)
    expected = read_file_stamps(root / "out")
    assert app.main([str(root / "bids"), str(root / "out"), level]) == 73
    assert "in format 99, and this release reads formats 1 to" in capfd.readouterr().err
    assert read_file_stamps(root / "out") == expected


def test_a_dry_run_of_reports_only_writes_nothing(root, capfd):
    expected = list_files(root / "out")
    assert run_participant_level(root, "--reports-only", "--dry-run") == 0
    assert f"Would write: {root / 'out/sub-02.html'}" in capfd.readouterr().out
    assert list_files(root / "out") == expected

"""The BIDS-App: what it writes, what it refuses, and that it sends nothing."""

import json
import os
import subprocess
import sys

import nibabel as nb
import numpy as np
import pytest

from brainseg_bids import __version__
from brainseg_bids.api import Job
from brainseg_bids.bids.names import infer_contrast
from brainseg_bids.cli import app, tools
from brainseg_bids.derivatives.provenance import ALGORITHM_VERSION
from tests.helpers import load_voxels, run_program, write_dataset
from tests.running import (
    FIRST,
    SECOND,
    build_arguments,
    copy_study,
    get_first_scan_files,
    list_files,
    parse_error_lines,
    read_image_bytes,
    run_participant_level,
)

EXPECTED_ENDINGS = """
    desc-preproc_T1w.nii.gz desc-preproc_T1w.json desc-biasfield_T1w.nii.gz desc-biasfield_T1w.json
    desc-brain_mask.nii.gz desc-brain_mask.json desc-uncertain_mask.nii.gz desc-uncertain_mask.json
    label-GM_probseg.nii.gz label-WM_probseg.nii.gz label-CSF_probseg.nii.gz
    label-GM_probseg.json label-WM_probseg.json label-CSF_probseg.json
    dseg.nii.gz dseg.json dseg.tsv desc-regions_dseg.nii.gz desc-regions_dseg.json
    desc-regions_dseg.tsv desc-structures_dseg.nii.gz desc-structures_dseg.json
    desc-structures_dseg.tsv
"""
INHERITED_SIDECARS = """
    desc-preproc_T1w.json desc-brain_mask.json dseg.json
    label-GM_probseg.json label-WM_probseg.json label-CSF_probseg.json
"""
# Exits on any use of the network, and on any write outside the directories in its first argument
AUDIT_HOOK = """
import os, sys
allowed = tuple(sys.argv[1].split(os.pathsep))
def audit(event, values):
    path = None
    if event == "open" and values[2] & (os.O_WRONLY | os.O_RDWR) or event == "os.mkdir":
        path = None if isinstance(values[0], int) else os.path.abspath(os.fsdecode(values[0]))
    if (
        event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto")
        or path and not path.startswith(allowed) and not os.path.isdir(path)
        or event == "import" and values[0] == "onnxruntime"
        and os.environ.get("ORT_DISABLE_TELEMETRY") != "1"
    ):
        print("FORBIDDEN", event, values[:2], file=sys.stderr, flush=True)
        os._exit(99)
sys.addaudithook(audit)
"""


def run_audited(code, directory, *argv):
    """Run code with no home, and with none of this process's switches against telemetry."""
    temporary_directory = directory / "tmp"
    temporary_directory.mkdir()
    environment = {
        "HOME": os.devnull,
        "TMPDIR": str(temporary_directory),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    # Another choice of BLAS kernels would round differently
    prefixes = ("PATH", "PYTHONPATH", "OPENBLAS_")
    environment |= {key: value for key, value in os.environ.items() if key.startswith(prefixes)}
    allowed = os.pathsep.join([str(directory / "out"), str(temporary_directory), os.devnull])
    command = [sys.executable, "-c", AUDIT_HOOK + code, allowed, *argv]
    return subprocess.run(command, capture_output=True, text=True, env=environment, cwd=directory)


@pytest.mark.slow
def test_app_command_and_function_give_the_same_arrays(study, result, tmp_path):
    t1w = study / "bids/sub-01/anat/sub-01_T1w.nii.gz"
    assert tools.main(["segment", str(t1w), "-o", str(tmp_path)]) == 0
    files = get_first_scan_files(study)
    assert read_image_bytes(tmp_path) == read_image_bytes(files.directory)
    assert list_files(tmp_path) == list_files(files.directory)
    assert files.read_sidecar()["Maps"] == list(result.maps)
    for name, image in result.maps.items():
        assert np.array_equal(load_voxels(files.get_path(name)), load_voxels(image)), name
        assert np.array_equal(nb.load(files.get_path(name)).affine, nb.load(t1w).affine)
    assert files.read_sidecar()["Volumes"] == result.volumes


def test_the_expected_files_are_written_and_no_others(study):
    directories = {FIRST: "sub-01", SECOND: "sub-02/ses-a"}
    expected = {
        f"{directory}/anat/{stem}_{ending}"
        for stem, directory in directories.items()
        for ending in EXPECTED_ENDINGS.split()
    }
    expected |= {
        ".bidsignore",
        "dataset_description.json",
        "dseg.tsv",
        *INHERITED_SIDECARS.split(),
        "sub-01.html",
        "sub-02.html",
    }
    written = list_files(study / "out")
    assert {n for n in written if "figures/" not in n and not n.startswith("logs/")} == expected
    assert "logs/CITATION.md" in written


@pytest.mark.slow
def test_the_validator_accepts_the_derivatives(study):
    validation = run_program("bids-validator-deno", study / "out")
    assert validation.returncode == 0, validation.stdout


def test_sidecar_records_provenance(study):
    sidecar = get_first_scan_files(study).read_sidecar()
    assert sidecar["Sources"] == ["bids:raw:sub-01/anat/sub-01_T1w.nii.gz"]
    assert sidecar["SoftwareVersion"] == __version__
    assert sidecar["Provenance"]["Recipe"]["Algorithm"] == ALGORITHM_VERSION
    assert sidecar["Libraries"]["numpy"] == np.__version__
    description = json.loads((study / "out/dataset_description.json").read_text())
    assert description["DatasetLinks"]["raw"] == description["SourceDatasets"][0]["URL"]


@pytest.mark.slow
def test_a_run_needs_no_home_no_network_and_writes_only_where_it_should(study, tmp_path):
    copy_study(study, tmp_path, "bids")
    code = "from brainseg_bids.cli.app import main; sys.exit(main(sys.argv[2:]))"
    options = "--participant-label", "01", "--nprocs", "2"
    completed = run_audited(code, tmp_path, *build_arguments(tmp_path, *options))
    assert completed.returncode == 0, completed.stderr
    assert completed.stderr == "sub-01: running skew-normal on 2 threads\n"
    assert "GM" in completed.stdout
    assert str(tmp_path / "out/sub-01.html") in completed.stdout
    assert not list((tmp_path / "tmp").iterdir())
    # The study's two scans shared the processors, so each had fewer threads
    assert read_image_bytes(tmp_path / "out") == read_image_bytes(study / "out/sub-01")


@pytest.mark.parametrize(
    ("code", "exit_code"),
    [
        ("from brainseg_bids.workflows import init_brainseg_wf; init_brainseg_wf()", 0),
        ("from brainseg_bids.interfaces import FAST; FAST()", 0),
        # Shows that the audit hook detects a connection
        ("import nipype", 99),
    ],
)
@pytest.mark.slow
def test_the_library_sends_nothing(code, exit_code, tmp_path):
    completed = run_audited(code, tmp_path)
    assert completed.returncode == exit_code, completed.stderr


def test_scipy_is_not_imported_before_the_networks_start_loading():
    code = "import sys, brainseg_bids.api; assert 'scipy.ndimage' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_help_loads_nothing_heavy():
    code = "import sys; from brainseg_bids.cli import app, tools; app.build_parser(); "
    code += "tools.build_parser(); assert not {'numpy', 'nipype', 'bids'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("options", "exit_code", "cause"),
    [
        (["--participant-label", "99"], 18, "sub-99"),
        (["--session-label", "z"], 18, "no "),
        (["--bids-filter-file", "absent.json"], 66, "absent.json"),
        (["--use-plugin", "absent.yml"], 66, "absent.yml"),
        (["--method", "magic"], 64, "magic"),
        (["--nprocs", "0"], 64, "--nprocs"),
        (["--mem", "lots"], 64, "lots"),
        (["--set", "colour=red"], 64, "colour"),
        (["--output-spaces", "MNI152Lin:big"], 64, "MNI152Lin:big"),
        (["-w", "bids/work"], 64, "raw data"),
    ],
)
def test_bad_options_get_one_line_and_no_output(
    options, exit_code, cause, study, tmp_path, capfd, monkeypatch
):
    monkeypatch.chdir(copy_study(study, tmp_path, "bids"))
    before = list_files(tmp_path)
    assert run_participant_level(tmp_path, *options) == exit_code
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith("error:")
    assert cause in line
    assert list_files(tmp_path) == before


def test_bad_datasets_get_one_line_and_no_output(tmp_path, capfd):
    def run_refused():
        code = run_participant_level(tmp_path)
        (line,) = capfd.readouterr().err.splitlines()
        assert str(tmp_path / "bids") in line
        assert not (tmp_path / "out").exists()
        return code

    assert run_refused() == 66
    (tmp_path / "bids").mkdir()
    assert run_refused() == 16
    write_dataset(tmp_path / "bids", {"sub-01_angio.nii.gz": b""})
    assert run_refused() == 18


def test_an_unknown_level_has_its_own_exit_code(tmp_path):
    completed = run_program("brainseg-bids", tmp_path, tmp_path / "out", "everyone")
    assert (completed.returncode, len(parse_error_lines(completed.stderr))) == (17, 1)


@pytest.mark.parametrize(("size", "cause"), [(0, "not a readable"), (50_000, "truncated")])
def test_a_damaged_scan_gets_one_line_and_no_maps(size, cause, study, tmp_path, capfd):
    content = (study / "bids/sub-01/anat/sub-01_T1w.nii.gz").read_bytes()
    write_dataset(tmp_path / "bids", {"sub-01_T1w.nii.gz": content[:size]})
    t1w = tmp_path / "bids/sub-01/anat/sub-01_T1w.nii.gz"
    assert run_participant_level(tmp_path) == 65
    (line,) = parse_error_lines(capfd.readouterr().err)
    assert line.startswith(f"error: {t1w}: ")
    assert cause in line
    assert not list_files(tmp_path / "out/sub-01")

    assert tools.main(["segment", str(t1w), "-o", str(tmp_path / "maps")]) == 65
    assert capfd.readouterr().err == f"{line}\n"
    assert not (tmp_path / "maps").exists()


def test_a_dry_run_writes_nothing_but_the_graph(study, tmp_path, capfd):
    copy_study(study, tmp_path, "bids")
    assert run_participant_level(tmp_path, "--dry-run", "--notrack", "--output-spaces", "anat") == 0
    assert capfd.readouterr().out.count("would segment") == 2
    assert not (tmp_path / "out").exists()

    assert run_participant_level(tmp_path, "--dry-run", "--write-graph") == 0
    assert list_files(tmp_path / "out") == ["logs/graph.dot"]
    graph = (tmp_path / "out/logs/graph.dot").read_text()
    assert all(node in graph for node in ("conform", "fit_skew_normal", "ds_maps"))


@pytest.mark.slow
def test_boutiques_validates_the_descriptor_and_builds_a_command_from_it(study, tmp_path):
    descriptor = tmp_path / "descriptor.json"
    descriptor.write_text(run_program("brainseg-bids", "--bids-exec-spec").stdout)
    environment = os.environ | {"HOME": str(tmp_path)}
    validation = run_program("bosh", "validate", descriptor, env=environment)
    assert (validation.returncode, validation.stdout.strip()) == (0, "OK"), validation.stderr

    invocation = {
        "InputDataset": str(study / "bids"),
        "OutputLocation": str(tmp_path / "out"),
        "AnalysisLevel": "participant",
        "SubjectLabel": ["02"],
        "set": ["beta=3", "gamma=5"],
        "nprocs": 1,
        "dry_run": True,
    }
    (tmp_path / "call.json").write_text(json.dumps(invocation))
    built = run_program(
        "bosh", "exec", "simulate", descriptor, "-i", tmp_path / "call.json", env=environment
    )
    program, *words = built.stdout.strip().splitlines()[-1].split()
    assert program == "brainseg-bids"
    completed = run_program(program, *words)
    assert completed.stdout.startswith(f"{SECOND}: would segment"), completed.stderr


def test_windows_is_refused_with_a_pointer_to_wsl(tmp_path, capfd, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        assert app.main(build_arguments(tmp_path)) == 64
    assert "WSL" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("filename", "expected"),
    [
        ("sub-01_FLAIR.nii.gz", "FLAIR"),
        ("1.5T_t2w.mgz", "T2w"),
        ("PDw.nii", "PDw"),
        ("sub-FLAIR_UNIT1.nii", "T1w"),
        ("head.nii", "T1w"),
    ],
)
def test_contrast_is_inferred_from_the_suffix(filename, expected):
    assert infer_contrast(filename) == expected


@pytest.mark.parametrize(("contrast", "expected"), [(None, "FLAIR"), ("T2w", "T2w")])
def test_python_reads_the_contrast_from_the_suffix_unless_it_is_given(contrast, expected):
    job = Job.from_options("unet", None, None, None, contrast=contrast, t1w="a/sub-1_FLAIR.nii")
    assert job.settings.contrast == expected

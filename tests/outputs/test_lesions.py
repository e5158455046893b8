"""The lesion table and the lesions' change, through the commands."""

import shutil

import nibabel as nb
import numpy as np
import pandas as pd
import pytest

from brainseg_bids import segment
from brainseg_bids.cli import app, tools
from brainseg_bids.outputs.longitudinal.transforms import read_itk_affine
from tests.fake_runs import install_fake_segmentation, make_scan
from tests.helpers import (
    load_voxels,
    make_like_image,
    read_rows,
    run_program,
    save_image,
    write_dataset,
)
from tests.lesions import studies
from tests.lesions.flairs import compute_sphere_ml, make_flair_maps
from tests.longitudinal.heads import make_pose
from tests.running import copy_study, run_participant_level

pytestmark = pytest.mark.slow
COUNTS = [f"{name}_lesion_count" for name in ("new", "enlarged", "shrunk", "resolved")]


def read_group_table(root, name, *options):
    assert app.main([str(root / "bids"), str(root / "out"), "group", *map(str, options)]) == 0
    return pd.read_csv(root / "out" / f"group_{name}.tsv", sep="\t").set_index("scan")


def find_file(root, pattern):
    (path,) = (root / "out").rglob(pattern)
    return path


def read_stamps(root, pattern):
    return {path: path.stat().st_mtime_ns for path in (root / "out").rglob(pattern)}


@pytest.fixture(scope="module")
def lesion_study(tmp_path_factory):
    studies.write_lesion_study(root := tmp_path_factory.mktemp("lesions"))
    with pytest.MonkeyPatch.context() as monkeypatch:
        studies.install_analytic_segmentation(monkeypatch)
        assert run_participant_level(root, "--longitudinal", "--nprocs", 1) == 0
    return root


def test_each_lesion_has_a_row_and_a_label(lesion_study):
    table = pd.read_csv(find_file(lesion_study, "*start_desc-lesions_dseg.tsv"), sep="\t")
    assert list(table["class"]) == ["periventricular", "deep"]
    center, radius = studies.DEEP
    assert list(table.loc[1, list("xyz")]) == pytest.approx(
        nb.affines.apply_affine(make_pose(1), center), abs=0.5
    )
    assert table.volume_ml[1] == pytest.approx(compute_sphere_ml(radius), rel=0.1)
    labels = nb.load(find_file(lesion_study, "*start_desc-lesions_dseg.nii.gz"))
    for _, row in table.iterrows():
        voxel = nb.affines.apply_affine(np.linalg.inv(labels.affine), [row.x, row.y, row.z])
        assert load_voxels(labels)[*np.rint(voxel).astype(int)] == row["index"]


def test_the_classes_and_the_zones_each_sum_to_the_lesion_volume(lesion_study):
    table = read_group_table(lesion_study, "lesions")
    counts = table[["lesion_count", "periventricular_lesion_count", "deep_lesion_count"]]
    assert counts.to_numpy().tolist() == [[2, 1, 1]] * 3
    for pattern in "_lesion_ml$|^unclassified", "_zone_wmh_ml$":
        total = table.filter(regex=pattern).sum(axis=1)
        assert list(total) == pytest.approx(list(table.wmh_ml), abs=0.003)
    citation = (lesion_study / "out/logs/CITATION.md").read_text()
    assert all(text in citation for text in ("Wiltgen et al., 2024", "resolved lesions were"))


def test_the_validator_accepts_the_files(lesion_study):
    root = find_file(lesion_study, "*start_desc-lesions_dseg.tsv").parents[3]
    process = run_program("bids-validator-deno", root)
    assert process.returncode == 0, process.stdout


def test_the_change_table_and_the_map_have_the_new_and_the_resolved_lesion(lesion_study):
    table = read_group_table(lesion_study, "change")
    assert list(table.loc["sub-1_ses-rescan", COUNTS]) == [0, 0, 0, 0]
    row = table.loc["sub-1_ses-end"]
    assert list(row[COUNTS]) == [1, 0, 0, 1]
    assert row.wmh_change_ml == pytest.approx(compute_sphere_ml(5) - compute_sphere_ml(4), abs=0.1)
    labels = nb.load(find_file(lesion_study, "*end_space-individual_desc-lesionchange*.gz"))
    to_scanner = read_itk_affine(find_file(lesion_study, "*end_*_xfm.txt"))
    to_voxels = np.linalg.solve(to_scanner @ labels.affine, make_pose(3))
    for (center, _), expected in (studies.LATER, 1), (studies.DEEP, 4):
        voxel = np.rint(nb.affines.apply_affine(to_voxels, center)).astype(int)
        assert load_voxels(labels)[*voxel] == expected
    page = (lesion_study / "out/sub-1.html").read_text()
    assert f"{row.wmh_change_ml:+.2f} mL from sub-1_ses-start" in page
    assert 'alt="The changed lesions of sub-1_ses-end"' in page


def test_another_baseline_withholds_the_change_until_it_is_compared(lesion_study, tmp_path):
    root = copy_study(lesion_study, tmp_path)
    stamps = read_stamps(root, "*.nii.gz")
    assert run_participant_level(root, "--longitudinal") == 0
    assert read_stamps(root, "*.nii.gz") == stamps
    sessions = root / "bids/sub-1/sub-1_sessions.tsv"
    sessions.write_text(sessions.read_text().replace("2022", "2019"))
    table = read_group_table(root, "change")
    assert set(table.baseline) == {"sub-1_ses-end"}
    assert table.new_lesion_count.isna().all()
    assert "not compared with this baseline" in table.lesion_change_note["sub-1_ses-start"]
    page = (root / "out/sub-1.html").read_text()
    assert "compared with another baseline" in page
    assert "mL from sub-1_ses-start" not in page

    aligned = read_stamps(root, "*desc-aligned*")
    assert run_participant_level(root, "--longitudinal") == 0
    assert read_stamps(root, "*desc-aligned*") == aligned
    assert list(read_group_table(root, "change").new_lesion_count) == [1, 1]
    assert not read_stamps(root, "*end_space-individual_desc-lesionchange*")


def test_an_erased_lesion_is_not_new(lesion_study, tmp_path, monkeypatch):
    studies.install_analytic_segmentation(monkeypatch)
    root = copy_study(lesion_study, tmp_path)
    wmh = make_flair_maps(3, [studies.PERIVENTRICULAR], spacing_mm=studies.SPACING_MM)["wmh"]
    mask = make_like_image(np.uint8(load_voxels(wmh) >= 0.5), wmh)
    write_dataset(root / "edits", {"sub-1_ses-end_label-WMH_mask.nii": mask})
    assert run_participant_level(root, "--longitudinal", "-d", root / "edits") == 0
    row = read_group_table(root, "change").loc["sub-1_ses-end"]
    assert list(row[COUNTS]) == [0, 0, 0, 1]
    assert row.wmh_change_ml == pytest.approx(-compute_sphere_ml(4), abs=0.1)


def test_a_further_flair_is_compared_beside_the_t1w(lesion_study, tmp_path, monkeypatch):
    studies.install_analytic_segmentation(monkeypatch)
    root = copy_study(lesion_study, tmp_path, "bids")
    for path in list(root.glob("bids/sub-1/*/anat/*")):
        shutil.copy(path, path.with_name(path.name.replace("FLAIR", "T1w")))
    options = "--contrasts", "T1w", "FLAIR", "--session-label", "start", "end", "--longitudinal"
    assert run_participant_level(root, *options) == 0
    assert list(read_group_table(root, "change").loc["sub-1_ses-end", COUNTS]) == [1, 0, 0, 1]


def test_the_comparison_gets_the_processors_that_the_scans_shared(tmp_path, monkeypatch, capfd):
    studies.install_analytic_segmentation(monkeypatch)
    studies.write_lesion_study(tmp_path)
    options = "--session-label", "start", "end", "--nprocs", 2, "--mem", 8000
    assert run_participant_level(tmp_path, "--longitudinal", *options) == 0
    lines = [line for line in capfd.readouterr().err.splitlines() if ": running " in line]
    assert [line.rpartition(" on ")[2] for line in lines] == ["1 thread", "1 thread", "2 threads"]


def test_segment_writes_the_table_of_a_flair(tmp_path, monkeypatch, capsys):
    studies.install_analytic_segmentation(monkeypatch)
    path = save_image(make_scan(1), tmp_path / "head_FLAIR.nii.gz")
    assert tools.main(["segment", str(path), "-o", str(tmp_path / "out")]) == 0
    assert len(read_rows(find_file(tmp_path, "*desc-lesions_dseg.tsv"))) == 2
    assert "1 periventricular, 0 infratentorial, 0 juxtacortical, 1 deep" in capsys.readouterr().out


def test_save_writes_the_table_too(tmp_path, monkeypatch):
    studies.install_analytic_segmentation(monkeypatch)
    segment(save_image(make_scan(1), tmp_path / "head_FLAIR.nii.gz")).save(tmp_path / "out")
    rows = read_rows(find_file(tmp_path, "*desc-lesions_dseg.tsv"))
    assert [row["class"] for row in rows] == ["periventricular", "deep"]


def test_a_t1w_alone_has_no_lesion_step(tmp_path, monkeypatch, capfd):
    install_fake_segmentation(monkeypatch)
    write_dataset(
        tmp_path / "bids", {"sub-1_T1w.nii": make_scan(1), "sub-2_FLAIR.nii": make_scan(1)}
    )
    assert run_participant_level(tmp_path, "--dry-run") == 0
    lines = capfd.readouterr().out.splitlines()
    assert [line.endswith("classify the lesions") for line in lines] == [False, True]

"""``--atlas``, with atlases whose labels are the left and right halves of the template."""

import shutil
from pathlib import Path

import nibabel as nb
import numpy as np
import pandas as pd
import pytest
from bids import BIDSLayout

from brainseg_bids.cli import app
from brainseg_bids.errors import InputError
from brainseg_bids.files import read_json
from brainseg_bids.outputs.atlas.files import AtlasFiles
from brainseg_bids.outputs.atlas.inputs import resolve_atlases
from brainseg_bids.registration.templates import fetch_templates
from tests.helpers import load_voxels, make_like_image, run_program
from tests.outputs.test_spaces import NAME, templateflow_home  # noqa: F401
from tests.running import copy_study, get_first_scan_files, read_file_stamps, run_participant_level

pytestmark = pytest.mark.slow
SPACE = f"{NAME}:res-4"
TABLE = "index\tname\n0\tbackground\n1\tleft\n300\t=right\n"


def write_atlas(path, table=TABLE, shift_mm=0, scale=1):
    mask = nb.load(fetch_templates([SPACE])[0].mask)
    x = nb.affines.apply_affine(mask.affine, np.indices(mask.shape).T).T[0]
    image = make_like_image(np.where(x < 0, 1, 300) * np.float32(scale) * load_voxels(mask), mask)
    affine = nb.affines.from_matvec(np.eye(3), [shift_mm, 0, 0]) @ image.affine
    nb.save(nb.Nifti1Image(load_voxels(image), affine), path)
    if table:
        path.with_name(path.name.replace(".nii.gz", ".tsv")).write_text(table)
    return path


def test_an_atlas_is_added_to_a_finished_study(study, result, tmp_path):
    root = copy_study(study, tmp_path)
    path = write_atlas(tmp_path / "halves.nii.gz")
    options = (
        "--participant-label",
        "01",
        "--output-spaces",
        SPACE,
        "--atlas",
        f"{path}:space-{NAME}",
    )
    before = read_file_stamps(root / "out")
    assert run_participant_level(root, *options) == 0
    assert before.items() < (after := read_file_stamps(root / "out")).items()
    files = AtlasFiles(get_first_scan_files(root), "halves")
    labels = load_voxels(files.get_path())
    structures = load_voxels(result.structures)
    assert np.mean(labels[structures == 2] == 1) > 0.95
    assert np.mean(labels[structures == 41] == 300) > 0.95
    table = pd.read_csv(files.get_path(".tsv"), sep="\t")
    assert table.name.tolist() == ["left", "'=right"]
    assert table.wm_ml.sum() == pytest.approx(result.volumes["WM"], rel=0.03)
    assert run_participant_level(root, *options) == 0
    assert read_file_stamps(root / "out") == after
    assert run_program("bids-validator-deno", root / "out").returncode == 0

    layout = BIDSLayout(root / "out", validate=False, is_derivative=True)
    for image in layout.get(subject="01", extension=".nii.gz"):
        expected = read_json(Path(image.path.replace(".nii.gz", ".json")))
        actual = image.get_metadata()
        assert {key: actual.get(key) for key in expected} == expected, image.filename

    write_atlas(path, TABLE.replace("left", "renamed"))
    assert run_participant_level(root, *options) == 0
    assert "renamed" in files.get_path(".tsv").read_text()
    assert app.main([str(root / "bids"), str(root / "out"), "group"]) == 0
    group = pd.read_csv(root / "out" / "group_atlases.tsv", sep="\t")
    assert group.halves_300_wm_ml[0] == pytest.approx(table.wm_ml[1], abs=0.001)
    assert np.isnan(group.halves_300_wm_ml[1])

    write_atlas(path)
    assert run_participant_level(root, options[0], "02", *options[2:]) == 0
    assert app.main([str(root / "bids"), str(root / "out"), "group"]) == 0
    group = pd.read_csv(root / "out" / "group_atlases.tsv", sep="\t").filter(like="_300_wm_ml")
    assert sorted(group.notna().to_numpy().tolist()) == [[False, True], [True, False]]


@pytest.mark.parametrize(
    ("options", "modifier", "message"),
    [
        ({}, "", "template is unknown"),
        ({"table": ""}, f":space-{NAME}", "needs this table"),
        ({"table": "index\tname\n1\tleft\n"}, f":space-{NAME}", "the first being 300"),
        ({"table": TABLE + "1\tagain\n"}, f":space-{NAME}", "unique integer"),
        *(
            ({"table": f"index\tname\n1\t{a}\n300\t{b}\n"}, f":space-{NAME}", "are exchanged")
            for a, b in [("RightHalf", "other"), ("7Networks_RH_1", "x"), ("Half_R", "Half_L")]
        ),
        ({"shift_mm": 90}, f":space-{NAME}", "check that it is in that space"),
        ({"scale": 0.5}, f":space-{NAME}", "not a label image"),
    ],
)
def test_an_invalid_atlas_is_refused(options, modifier, message, tmp_path):
    path = write_atlas(tmp_path / "halves.nii.gz", **options)
    with pytest.raises(InputError, match=message):
        resolve_atlases([f"{path}{modifier}"], fetch_templates([SPACE]))


@pytest.mark.parametrize("names", [("Left-A", "Right-A"), ("bright", "cleft"), ("A_L", "B_l")])
def test_a_table_is_read_as_a_spreadsheet_saves_it(names, tmp_path):
    table = "Index\tName\r\n1.0\t{}\r\n300.0\t{}\r\n".format(*names)
    path = write_atlas(tmp_path / "halves.nii.gz", table)
    (atlas,) = resolve_atlases([f"{path}:space-{NAME}"], fetch_templates([SPACE]))
    assert atlas.names == {1: names[0], 300: names[1]}


@pytest.mark.parametrize("entities", ["desc-100Parcels7Networks", "seg-7n_scale-100"])
def test_both_spellings_of_schaefer_work_with_either_cache(entities, tmp_path, monkeypatch):
    source = fetch_templates([SPACE])[0].mask.parent
    directory = shutil.copytree(source, tmp_path / source.name)
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(tmp_path))
    for text in entities, entities.replace("100", "200"):
        write_atlas(directory / f"tpl-{NAME}_res-04_atlas-Schaefer2018_{text}_dseg.nii.gz", "")
    (directory / f"tpl-{NAME}_atlas-Schaefer2018_{entities}_dseg.tsv").write_text(TABLE)
    for modifiers in "desc-100Parcels7Networks", "seg-7n:scale-100":
        (atlas,) = resolve_atlases([f"Schaefer2018:{modifiers}"], fetch_templates([SPACE]))
        assert (atlas.label, atlas.names[1]) == ("Schaefer2018100Parcels7Networks", "left")


def test_a_templateflow_atlas_is_found_by_name(request):
    directory = request.getfixturevalue("templateflow_home") / f"tpl-{NAME}"
    for variant in "a", "b":
        write_atlas(directory / f"tpl-{NAME}_res-04_atlas-Halves_desc-{variant}_dseg.nii.gz", "")
    (directory / f"tpl-{NAME}_atlas-Halves_desc-b_dseg.tsv").write_text(TABLE)
    templates = fetch_templates([SPACE])
    first, second = resolve_atlases(["Halves:desc-a", "Halves:desc-b"], templates)
    assert (first.label, first.names) == ("Halvesa", {1: "label-1", 300: "label-300"})
    assert second.names == {1: "left", 300: "=right"}
    with pytest.raises(InputError, match="one of: Halves:desc-a, Halves:desc-b"):
        resolve_atlases(["Halves"], templates)
    with pytest.raises(InputError, match="there are: Halves"):
        resolve_atlases(["Other"], templates)

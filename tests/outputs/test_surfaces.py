"""``--surfaces`` and fsaverage's atlases, through each entry point."""

import json
from dataclasses import replace

import nibabel as nb
import numpy as np
import pandas as pd
import pytest
from nilearn import datasets, surface
from scipy import ndimage

from brainseg_bids import InputError, interfaces
from brainseg_bids.api import Job
from brainseg_bids.cli import app, tools
from brainseg_bids.derivatives.status import ScanStatus
from brainseg_bids.image.writing import write_image
from brainseg_bids.limits import check_limits
from brainseg_bids.morphometry.cortex import INPUT_MAPS
from brainseg_bids.outputs.atlas.annotations import read_surface_atlas
from brainseg_bids.outputs.atlas.files import AtlasFiles
from brainseg_bids.outputs.atlas.surface_step import SurfaceAtlasStep
from brainseg_bids.outputs.cortex.columns import read_parcel_measurements
from brainseg_bids.outputs.cortex.files import MorphometryFiles
from brainseg_bids.outputs.surfaces.files import SurfaceFiles
from brainseg_bids.outputs.surfaces.gifti import encode_labels
from brainseg_bids.structures import PARCEL_NAMES, SIDES
from brainseg_bids.surfaces.template import load_template
from brainseg_bids.workflows import init_brainseg_wf
from tests.fmriprep import collect_derivatives
from tests.helpers import load_voxels
from tests.running import copy_study, get_first_scan_files, run_participant_level

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def measured(demo_result):
    return demo_result.add_surfaces(1)


@pytest.fixture(scope="module")
def files(measured, tmp_path_factory):
    return replace(measured, stem="sub-03").save(tmp_path_factory.mktemp("out") / "sub-03/anat")


def write_annotations(directory, transform=lambda keys: keys):
    """Write the priors' own parcels as an atlas, and return its value of ``--atlas``."""
    names = [PARCEL_NAMES.get(key, "unknown") for key in range(36)]
    colors = np.column_stack([np.arange(1, 37), np.zeros((36, 3), int)])
    for side in SIDES:
        keys = transform(load_template(side).priors.argmax(axis=1))
        nb.freesurfer.write_annot(directory / f"{side[0]}h.dk.annot", keys, colors, names)
    return f"{directory}/rh.dk.annot:space-fsaverage"


@pytest.mark.parametrize("side", SIDES)
def test_the_meshes_are_sound_and_overlay_the_scan(measured, files, side):
    paths = {name: SurfaceFiles(files).get_path(side, name) for name in ("white", "pial", "sphere")}
    white, pial, sphere = (surface.load_surf_mesh(path) for path in paths.values())
    labels = surface.load_surf_data(SurfaceFiles(files).get_path(side, "parcels"))
    assert len(white.coordinates) - len(white.faces) / 2 == 2
    assert np.linalg.det(sphere.coordinates[sphere.faces].astype(float)).min() > 0
    assert 0.02 < np.mean(labels == 0) < 0.12
    np.testing.assert_array_equal(pial.coordinates[labels == 0], white.coordinates[labels == 0])
    wm = measured.probseg["WM"]
    voxels = nb.affines.apply_affine(np.linalg.inv(wm.affine), white.coordinates[labels > 0])
    assert 0.25 < np.median(ndimage.map_coordinates(load_voxels(wm), voxels.T, order=1)) < 0.55
    assert (white.coordinates[:, 0].mean() < 0) == (side == "left")
    assert nb.load(paths["pial"]).darrays[0].meta == {
        "AnatomicalStructurePrimary": f"Cortex{side.title()}",
        "AnatomicalStructureSecondary": "Pial",
        "GeometricType": "Anatomical",
    }


@pytest.mark.parametrize("side", SIDES)
def test_the_thickness_on_fsaverage_has_its_pattern(files, side):
    actual = surface.load_surf_data(SurfaceFiles(files).get_path(side, "fsaverage_thickness"))
    expected = surface.load_surf_data(datasets.fetch_surf_fsaverage()[f"thick_{side}"])
    is_cortex = (actual > 0) & (expected > 1)
    assert np.corrcoef(actual[is_cortex], expected[is_cortex])[0, 1] > 0.4


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("name", ["entorhinal", "parahippocampal", "insula", "precentral"])
def test_the_priors_lie_where_fsaverage_has_their_anatomy(side, name):
    path = datasets.fetch_surf_fsaverage()[f"white_{side}"]
    (key,) = (key for key, value in PARCEL_NAMES.items() if value == name)
    is_member = load_template(side).priors.argmax(axis=1) == key
    actual = surface.load_surf_mesh(path).coordinates[is_member].mean(axis=0)
    # Approximate stereotaxic coordinates on the right side, in mm
    x, y, z = {
        "entorhinal": (24, -7, -32),
        "parahippocampal": (26, -32, -17),
        "insula": (35, -2, -2),
        "precentral": (38, -9, 43),
    }[name]
    assert np.linalg.norm(actual - [x if side == "right" else -x, y, z]) < 8


def test_the_tables_have_plausible_values_from_the_surfaces(measured, files):
    assert measured.surfaces.metadata["SurfaceWarnings"] == []
    table = measured.to_table().query("level == 'cortex'").set_index("name")
    # FreeSurfer gives this head 2.6 mm, 3.4 mm in the entorhinal cortex and 3.1 mm in the insula
    for name, expected_mm in {"cortex": 2.6, "left_entorhinal": 3.4, "left_insula": 3.1}.items():
        assert table.thickness_mm[name] == pytest.approx(expected_mm, rel=0.22)
    ribbon_ml = np.count_nonzero(load_voxels(measured.parcels)) / 1000
    assert table.volume_ml["cortex"] == pytest.approx(ribbon_ml, rel=0.03)
    stored = pd.read_csv(MorphometryFiles(files).get_path("parcels", ".tsv"), sep="\t")
    assert stored.area_mm2.sum() == pytest.approx(table.area_mm2["cortex"])
    assert 1.7e5 < table.area_mm2["cortex"] < 3.3e5


def test_smriprep_collects_every_surface_that_it_needs(files):
    root = files.directory.parents[1]
    description = {"Name": "out", "BIDSVersion": "1.10.0", "DatasetType": "derivative"}
    (root / "dataset_description.json").write_text(json.dumps(description))
    collected = collect_derivatives(root, "03", [])
    for name in "white", "pial", "midthickness", "thickness", "sulc", "sphere", "sphere_reg":
        assert len(collected[name]) == 2


def test_the_command_keeps_a_saved_result(measured, tmp_path, monkeypatch):
    saved = measured.save(tmp_path)
    parcels = MorphometryFiles(saved)
    expected = parcels.get_path("parcels", ".tsv").read_bytes()
    parcels.file_set.remove()
    monkeypatch.delattr(Job, "run")
    monkeypatch.delattr("brainseg_bids.morphometry.surfaces.reconstruct_hemisphere")
    for options in ["--surfaces", "--report"], ["--morphometry"]:
        assert not tools.main(["segment", measured.input_paths[0], "-o", str(tmp_path), *options])
        assert parcels.get_path("parcels", ".tsv").read_bytes() == expected
    page = next(tmp_path.glob("*.html")).read_text()
    assert all(text in page for text in ("Pial surface", "Topological defects", "L, mm²"))


def test_the_interface_does_not_depend_on_threads_or_storage_order(measured, tmp_path):
    inputs = {name: tmp_path / f"{name}.nii.gz" for name in INPUT_MAPS}
    for name, path in inputs.items():
        write_image(path, measured.maps[name].as_reoriented([[2, -1], [0, 1], [1, -1]]))
    interface = interfaces.ReconstructSurfaces(**inputs, facts=measured.facts, num_threads=2)
    outputs = interface.run(cwd=str(tmp_path)).outputs
    (path,) = (path for path in outputs.surfaces if path.endswith("hemi-R_pial.surf.gii"))
    expected = measured.surfaces.hemispheres["right"].pial
    np.testing.assert_array_equal(nb.load(path).agg_data("pointset"), expected)
    assert outputs.facts["ParcelArea"] == measured.morphometry.metadata["ParcelArea"]
    assert "reconstruct_surfaces" in init_brainseg_wf(surfaces=True).list_node_names()


def test_an_atlas_of_the_same_parcels_gives_their_values(measured, files, tmp_path):
    SurfaceAtlasStep(read_surface_atlas(write_annotations(tmp_path))).write(files, tmp_path, 1)
    atlas = AtlasFiles(files, "dk")
    actual, expected = (
        pd.read_csv(path, sep="\t", index_col="index")
        for path in (atlas.get_path(".tsv"), MorphometryFiles(files).get_path("parcels", ".tsv"))
    )
    assert actual.name[2024] == "rh.precentral"
    assert (actual.area_mm2 / expected.area_mm2 - 1).abs().median() < 0.12
    assert (actual.thickness_mm - expected.thickness_mm).abs().median() < 0.05
    labels, parcels = load_voxels(atlas.get_path()), load_voxels(measured.parcels)
    assert np.mean((labels == parcels)[parcels > 0]) > 0.8


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (np.random.default_rng(0).permutation, "another mesh"),
        (lambda keys: keys[:5000], "expected fsaverage's"),
        (np.zeros_like, "no vertex has a label"),
    ],
)
def test_an_invalid_atlas_is_refused(transform, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_surface_atlas(write_annotations(tmp_path, transform))


def test_a_gifti_atlas_needs_both_sides_with_their_own_metadata(tmp_path):
    left, right = (tmp_path / f"hemi-{letter}_atlas-Halves_dseg.label.gii" for letter in "LR")
    keys = np.resize(1 + (load_template("left").sphere[:, 1] > 0), 40962)
    table, specification = {1: ("back", "red"), 2: ("front", "blue")}, f"{left}:space-fsaverage"
    left.write_bytes(encode_labels("left", "halves", keys, table))
    with pytest.raises(InputError, match=r"hemi-R.*no such file"):
        read_surface_atlas(specification)
    left.copy(right)
    with pytest.raises(InputError, match="the metadata says CortexLeft"):
        read_surface_atlas(specification)
    right.write_bytes(encode_labels("right", "halves", keys, table))
    atlas = read_surface_atlas(specification)
    assert (atlas.label, atlas.table[2002]) == ("Halves", ("rh.front", "#0000ff"))


def test_a_coarse_scan_gets_the_reason_and_is_not_pooled(study, files, tmp_path):
    root = copy_study(study, tmp_path)
    options = "--participant-label", "01", "--surfaces", "--atlas", write_annotations(tmp_path)
    assert run_participant_level(root, *options) == 0
    assert app.main([str(root / "bids"), str(root / "out"), "group"]) == 0
    for name, column in ("surfaces", "surfaces_note"), ("atlases", "dk_note"):
        assert "at most 1.5 mm" in pd.read_csv(root / f"out/group_{name}.tsv", sep="\t")[column][0]

    coarse = get_first_scan_files(root)
    warnings = check_limits({"defect_count": 5000})
    coarse.set_output_warnings("surfaces", warnings)
    atlas = AtlasFiles(coarse, "dk")
    assert warnings[0] in atlas.file_set.read_sidecar()["Warnings"]
    table = pd.read_csv(atlas.get_path(".tsv"), sep="\t")
    assert set(table.verdict) == {"check"}
    assert warnings[0] in table.warnings[0]

    alone = ScanStatus.from_files(coarse)
    assert read_parcel_measurements([alone])["sub-01"].get_value("cortex_ml") > 0
    rows = read_parcel_measurements([alone, ScanStatus.from_files(files)])
    assert rows["sub-01"].get_value("cortex_ml") is None
    assert "not comparable" in rows["sub-01"].reason
    assert rows["sub-03"].get_value("cortex_area_mm2") > 0

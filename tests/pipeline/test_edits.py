"""Edits change the result in the edited voxels, and nowhere else."""

import nibabel as nb
import numpy as np
import pytest
import SimpleITK
from scipy import ndimage

from brainseg_bids import InputError, segment
from brainseg_bids.methods import resolve_settings, stage_names
from brainseg_bids.pipeline import run_stages
from tests.helpers import load_voxels, make_like_image, save_image

pytestmark = pytest.mark.slow
VOXEL_ML = 1.625**3 / 1000
# Volumes are rounded to 0.001 mL, before and after
ROUNDING_ML = 0.0011
STAGES = stage_names(supplied=["edited_structures"])
FIRST_EDIT_STAGE = STAGES.index("apply_edits")


@pytest.fixture(scope="module")
def automatic(head):
    """The values of the pipeline before ``apply_edits``."""
    values = {"t1w": head, "settings": resolve_settings(), "threads": 1}
    return run_stages(STAGES[:FIRST_EDIT_STAGE], values)


def apply_edits(automatic, stages=("apply_edits", "measure_volumes"), **edits):
    inputs = {
        name: make_like_image(edit, automatic["dseg"]) if isinstance(edit, np.ndarray) else edit
        for name, edit in edits.items()
    }
    metadata = automatic["facts"] | {"MaskIsEdit": "brain_mask" in edits}
    values = automatic | inputs | {"facts": metadata}
    return run_stages(stages, values)


def compute_changes(actual, result, key):
    """The volumes under ``key`` that differ from those of ``result``, as differences in mL."""
    expected = result.facts[key]
    changes = {name: (ml or 0) - (expected[name] or 0) for name, ml in actual["facts"][key].items()}
    return {name: ml for name, ml in changes.items() if abs(ml) > ROUNDING_ML}


def select_voxels(mask, count):
    """The first ``count`` voxels of ``mask``."""
    selection = mask & (np.cumsum(mask).reshape(mask.shape) <= count)
    assert selection.sum() == count
    return selection


def select_pure_voxels(result, label, tissue, count):
    is_pure = load_voxels(result.probseg[tissue]) == 1
    return select_voxels(is_pure & (load_voxels(result.structures) == label), count)


def relabel_voxels(result, selection, label):
    return np.where(selection, np.uint8(label), load_voxels(result.structures))


def assert_consistent(values):
    gm, wm, csf, brain, dseg = (
        load_voxels(values[name]) for name in ("gm", "wm", "csf", "brain", "dseg")
    )
    np.testing.assert_array_equal(gm + wm + csf, brain)
    np.testing.assert_array_equal((np.argmax([gm, wm, csf], axis=0) + 1) * brain, dseg)
    np.testing.assert_array_equal(load_voxels(values["regions"]) > 0, brain)
    metadata = values["facts"]
    for key in "StructureVolumes", "RegionVolumes":
        assert sum(metadata[key].values()) == pytest.approx(brain.sum() * VOXEL_ML, abs=0.02)


def save_with_itk(image, directory):
    """ITK-SNAP's writer, with its 16-bit labels."""
    source = SimpleITK.ReadImage(save_image(image, directory / "source.nii"))
    SimpleITK.WriteImage(SimpleITK.Cast(source, SimpleITK.sitkUInt16), directory / "itk.nii.gz")
    return directory / "itk.nii.gz"


def save_as_mgz(image, directory):
    """As freeview: floats, in another axis order."""
    image = image.as_reoriented([[0, -1], [2, 1], [1, -1]])
    return save_image(nb.MGHImage(np.float32(image.dataobj), image.affine), directory / "a.mgz")


def save_with_rounded_header(image, directory):
    affine = image.affine + np.pad([[2e-5, 0, 0, 4e-3]] * 3, ((0, 1), (0, 0)))
    return save_image(nb.Nifti2Image(np.float64(image.dataobj), affine), directory / "a.nii")


@pytest.mark.parametrize("save", [save_with_itk, save_as_mgz, save_with_rounded_header])
def test_a_copy_saved_by_an_editor_changes_nothing(automatic, result, save, tmp_path):
    (tmp_path / "mask").mkdir()
    structures, mask = save(result.structures, tmp_path), save(result.mask, tmp_path / "mask")
    actual = apply_edits(automatic, edited_structures=structures, brain_mask=mask)
    assert actual["facts"]["Edits"] == {"brain_mask": 0, "edited_structures": 0}
    for name, image in result.maps.items():
        assert actual[name].to_bytes() == image.to_bytes(), name
    for key in "Volumes", "RegionVolumes", "StructureVolumes", "Notes":
        assert actual["facts"][key] == result.facts[key]


def test_relabeling_within_a_tissue_moves_volume_between_the_two_structures(automatic, result):
    selection = select_voxels(load_voxels(result.structures) == 17, 100)
    selection &= load_voxels(result.dseg) == 1
    actual = apply_edits(automatic, edited_structures=relabel_voxels(result, selection, 18))
    ml = load_voxels(result.probseg["GM"])[selection].sum() * VOXEL_ML
    expected = {"left_hippocampus": -ml, "left_amygdala": ml}
    assert compute_changes(actual, result, "StructureVolumes") == pytest.approx(expected, rel=0.02)
    assert actual["facts"]["Volumes"] == result.volumes
    assert "Left-Hippocampus, Left-Amygdala" in actual["facts"]["Notes"][-1]


def test_relabeling_across_tissues_changes_the_fractions(automatic, result):
    selection, ml = select_pure_voxels(result, 2, "WM", 50), 50 * VOXEL_ML
    actual = apply_edits(automatic, edited_structures=relabel_voxels(result, selection, 12))
    for key, expected in {
        "Volumes": {"WM": -ml, "GM": ml},
        "RegionVolumes": {"cerebral_wm": -ml, "deep_grey": ml},
        "StructureVolumes": {"left_cerebral_wm": -ml, "left_putamen": ml},
    }.items():
        assert compute_changes(actual, result, key) == pytest.approx(expected, abs=ROUNDING_ML)
    np.testing.assert_array_equal(
        load_voxels(actual["gm"]) != load_voxels(automatic["gm"]), selection
    )
    assert_consistent(actual)


def test_a_cleared_structure_has_no_volume_and_the_tissues_keep_theirs(automatic, result):
    labels = relabel_voxels(result, load_voxels(result.structures) == 53, 0)
    actual = apply_edits(automatic, edited_structures=labels)
    assert list(compute_changes(actual, result, "StructureVolumes")) == ["right_hippocampus"]
    assert actual["facts"]["StructureVolumes"]["right_hippocampus"] == 0
    assert actual["facts"]["Volumes"] == result.volumes


def test_voxels_removed_from_the_mask_leave_every_volume(automatic, result):
    selection, ml = select_pure_voxels(result, 41, "WM", 20), -20 * VOXEL_ML
    # An unchanged copy of the structures must not put them back
    mask, labels = load_voxels(result.mask) * ~selection, load_voxels(result.structures)
    actual = apply_edits(automatic, brain_mask=mask, edited_structures=labels)
    for key, names in {
        "Volumes": ["WM", "Brain", "Intracranial"],
        "StructureVolumes": ["right_cerebral_wm"],
    }.items():
        expected = pytest.approx(dict.fromkeys(names, ml), abs=ROUNDING_ML)
        assert compute_changes(actual, result, key) == expected
    assert_consistent(actual)
    conflicting = relabel_voxels(result, selection, 17)
    actual = apply_edits(automatic, brain_mask=mask, edited_structures=conflicting)
    assert "20 edited voxels were not used" in actual["facts"]["Warnings"][-1]
    np.testing.assert_array_equal(load_voxels(actual["brain"]), mask)


def test_voxels_added_to_the_mask_are_classified(automatic, result):
    """A block of the brain that the mask missed gets back its tissues and its side."""
    block = np.zeros(result.dseg.shape, bool)
    block[24:30, 50:60, 55:65] = True
    names = "dseg", "gm", "wm", "csf", "structures", "regions"
    cut = {
        name: make_like_image(load_voxels(automatic[name]) * ~block, result.dseg) for name in names
    }
    mask = load_voxels(result.mask)
    actual = apply_edits(automatic | cut, brain_mask=mask)
    for name in "dseg", "structures":
        is_equal = load_voxels(actual[name]) == load_voxels(result.maps[name])
        assert is_equal[block].mean() > 0.75
    assert_consistent(actual)
    # The labels that the mask gave are no edit, when they are copied for a second round
    again = apply_edits(automatic | cut, brain_mask=mask, edited_structures=actual["structures"])
    assert again["facts"]["Edits"] == {"brain_mask": block.sum(), "edited_structures": 0}


def test_lesions_are_added_and_removed(automatic, result):
    kept, erased = (select_pure_voxels(result, label, "WM", 30) for label in (2, 41))
    wmh = np.float32(0.75 * kept + 0.625 * erased)
    drawn = select_voxels(load_voxels(result.structures) == 3, 10)
    values = automatic | {"wmh": make_like_image(wmh, result.dseg)}
    actual = apply_edits(values, edited_wmh=np.uint8(kept | drawn))
    np.testing.assert_array_equal(load_voxels(actual["wmh"]), 0.75 * kept + drawn)
    np.testing.assert_array_equal(load_voxels(actual["wmh_mask"]), kept | drawn)
    volumes = actual["facts"]["Volumes"]
    assert volumes["WMH"] == pytest.approx(32.5 * VOXEL_ML, abs=ROUNDING_ML)
    for tissue, image in result.probseg.items():
        change_ml = (10 * (tissue == "WM") - load_voxels(image)[drawn].sum()) * VOXEL_ML
        assert volumes[tissue] - result.volumes[tissue] == pytest.approx(change_ml, abs=ROUNDING_ML)
    assert actual["facts"]["Edits"] == {"edited_wmh": 40}
    assert_consistent(actual)


def test_an_erased_lesion_takes_its_faint_rim_with_it(automatic, result):
    kept, erased = np.zeros((2, *result.dseg.shape), np.float32)
    kept[28:31, 50:53, 58:61] = erased[58:61, 50:53, 58:61] = 1
    kept, erased = (ndimage.gaussian_filter(lesion, 0.6) for lesion in (kept, erased))
    assert erased[erased < 0.5].sum() > 0.2 * erased.sum()
    values = automatic | {"wmh": make_like_image(kept + erased, result.dseg)}
    actual = apply_edits(values, edited_wmh=np.uint8(kept >= 0.5))
    np.testing.assert_allclose(load_voxels(actual["wmh"]), kept, atol=1e-6)
    expected = nb.affines.apply_affine(result.dseg.affine, [[59, 51, 59]])
    np.testing.assert_allclose(actual["facts"]["ErasedLesions"], expected, atol=0.06)


def test_plausibility_describes_the_edited_result(automatic, result):
    def list_warnings(values, labels):
        actual = apply_edits(values, STAGES[FIRST_EDIT_STAGE:-1], edited_structures=labels)
        return " ".join(actual["facts"]["Warnings"])

    assert list_warnings(automatic, result.structures) == ""
    cavity = np.square(np.indices(result.dseg.shape).T - [62, 58, 52]).sum(axis=-1).T < 11**2
    cavity &= load_voxels(result.dseg) > 0
    labels = relabel_voxels(result, cavity, 24)
    assert "fluid outside the ventricles" in list_warnings(automatic, labels)
    # An automatic result with that cavity, which the user names a ventricle
    with_cavity = apply_edits(automatic, ["apply_edits"], edited_structures=labels)
    assert "fluid outside" not in list_warnings(with_cavity, relabel_voxels(result, cavity, 43))


def test_a_mask_like_another_programs_is_close_or_gets_a_warning(automatic, result):
    mask = load_voxels(result.mask) > 0
    smoothed = ndimage.gaussian_filter(np.float32(mask), 0.6) > 0.5
    actual = apply_edits(automatic, brain_mask=np.uint8(smoothed))["facts"]
    assert actual["Warnings"] == []
    for name in "GM", "WM", "Intracranial":
        assert actual["Volumes"][name] == pytest.approx(result.volumes[name], rel=0.002)
    with_skull = mask | ndimage.binary_dilation(mask, iterations=4) & (np.arange(90) > 70)
    actual = apply_edits(automatic, brain_mask=np.uint8(with_skull))["facts"]
    assert "may come from another program" in actual["Warnings"][-1]


def test_labels_of_another_result_get_a_warning(automatic, result):
    labels = ndimage.shift(load_voxels(result.structures), (3, 0, 0), order=0)
    actual = apply_edits(automatic, edited_structures=labels)
    assert "may belong to another result" in actual["facts"]["Warnings"][-1]


def test_unusable_edits_are_refused(automatic, result, head):
    labels = np.int16(load_voxels(result.structures))
    labels[40, 50, 40:42] = 77, 273
    for edit, message in [
        (labels, "unknown labels 77, 273"),
        (labels / np.float32(2), "must be whole numbers"),
        (result.structures.slicer[1:], "is not the scan's"),
    ]:
        with pytest.raises(InputError, match=message):
            apply_edits(automatic, edited_structures=edit)
    with pytest.raises(InputError, match="fcm gives no structures"):
        segment(head, "fcm", edited_structures=result.structures)

"""The drop-in for FAST, compared with Nipype's own interface."""

from pathlib import Path

import nibabel as nb
import numpy as np
import pytest
from nipype.interfaces import fsl

from brainseg_bids import InputError
from brainseg_bids.interfaces import FAST
from brainseg_bids.labels import Tissue
from brainseg_bids.pipeline import Stage
from tests.helpers import compute_agreement, load_voxels, make_like_image, save_image

ALL_OUTPUTS = dict.fromkeys(
    ["segments", "probability_maps", "output_biasfield", "output_biascorrected"], True
)
UNUSED_SETTINGS = {"hyper": 0.2, "bias_lowpass": 30, "mixel_smooth": 0.1, "segment_iters": 10}


@pytest.fixture
def brain(head, result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nb.save(
        make_like_image(load_voxels(head) * load_voxels(result.mask), head),
        tmp_path / "brain.nii.gz",
    )
    return str(tmp_path / "brain.nii.gz")


def test_traits_are_the_documented_ones():
    page = (Path(__file__).parents[2] / "docs/fast.md").read_text().partition("## Settings")[2]
    assert [name for name, _ in FAST.input_spec().items() if f"`{name}" not in page] == []
    # sMRIPrep sets a value that Nipype's own interface rejects
    assert FAST(bias_iters=0).inputs.bias_iters == 0


@pytest.mark.slow
def test_files_have_fsl_names_and_order(brain, head, result, tmp_path, monkeypatch):
    stage_log, run_stage = [], Stage.run

    def run_and_log(stage, values):
        stage_log.append(stage.name)
        return run_stage(stage, values)

    monkeypatch.setattr(Stage, "run", run_and_log)
    settings = {"in_files": brain, "out_basename": "own", "output_type": "NIFTI_GZ"} | ALL_OUTPUTS
    outputs = FAST(**settings, **UNUSED_SETTINGS).run().outputs
    assert stage_log.count("conform") == stage_log.count("locate") == 1
    expected = np.hstack(list(fsl.FAST(**settings)._list_outputs().values()))
    assert {str(path) for path in tmp_path.glob("own_*")} == set(expected)
    assert [Path(path).name for path in outputs.partial_volume_files] == [
        f"own_pve_{index}.nii.gz" for index in range(3)
    ]

    def load_stack(paths):
        return np.stack([load_voxels(Path(path)) for path in np.ravel(paths)])

    (scan,), (labels,), (mixel,) = map(
        load_stack, (brain, outputs.tissue_class_map, outputs.mixeltype)
    )
    fractions = load_stack(outputs.partial_volume_files)
    assert np.array_equal(fractions.sum(axis=0), scan > 0)
    csf, gm, wm = (scan[labels == label].mean() for label in (1, 2, 3))
    assert csf < gm < wm
    assert compute_agreement(np.array([0, 3, 1, 2])[labels], load_voxels(result.dseg)) > 0.9
    assert np.array_equal(load_stack(outputs.tissue_class_files), [labels == k for k in (1, 2, 3)])
    assert np.array_equal(np.choose(labels.clip(1) - 1, fractions), fractions.max(axis=0))
    assert fractions[2][mixel == 2].min() > 0.98
    assert fractions[1:, mixel == 5].sum(axis=0).mean() > 0.95
    product = load_stack(outputs.restored_image) * load_stack(outputs.bias_field)
    np.testing.assert_allclose(product[0], scan, rtol=1e-5)
    assert (load_stack(outputs.bias_field)[0][scan == 0] == 1).all()
    assert np.array_equal(nb.load(outputs.mixeltype).affine, head.affine)


@pytest.mark.slow
def test_a_whole_head_is_masked_and_no_bias_is_obeyed(head, result, tmp_path):
    nb.save(head, tmp_path / "head.nii")
    settings = {"no_bias": True, "no_pve": True, "output_biasfield": True}
    settings["out_basename"] = tmp_path / "results/scan"
    outputs = FAST(in_files=tmp_path / "head.nii", **settings).run(cwd=tmp_path).outputs
    assert np.array_equal(load_voxels(Path(outputs.tissue_class_map)) > 0, load_voxels(result.mask))
    assert np.ptp(load_voxels(Path(outputs.bias_field))) < 1e-4
    assert Path(outputs.tissue_class_map).parent == tmp_path / "results"
    assert not list(tmp_path.rglob("*pve*"))


@pytest.mark.parametrize(
    ("name", "value"),
    [("number_classes", 4), ("args", "--Hyper=1"), ("output_type", "GIFTI")],
)
def test_an_unsupported_setting_is_refused_by_name(name, value, brain, tmp_path):
    with pytest.raises(InputError, match=name):
        FAST(in_files=brain, **{name: value}).run()
    assert not list(tmp_path.glob("brain_*"))


def test_cached_fsl_results_are_not_reused(brain):
    own_hash, fsl_hash = (
        interface(in_files=brain).inputs.get_hashval()[1] for interface in (FAST, fsl.FAST)
    )
    assert own_hash != fsl_hash


@pytest.mark.slow
@pytest.mark.parametrize(
    ("contrasts", "img_type", "expected_order"),
    [
        (("T2w", "T1w"), 1, ("CSF", "GM", "WM")),
        (("T1w", "T2w"), 1, ("WM", "GM", "CSF")),
        (("T1w", "T2w"), 2, ("CSF", "GM", "WM")),
        (("T2w",), 2, ("CSF", "GM", "WM")),
    ],
)
def test_class_order_follows_the_last_file(contrasts, img_type, expected_order, anatomy, tmp_path):
    phantom = anatomy.simulate_scan(noise=3, stripped=True)
    paths = [
        save_image(phantom.scans[name], tmp_path / f"{index}.nii")
        for index, name in enumerate(contrasts)
    ]
    outputs = FAST(in_files=paths, img_type=img_type).run(cwd=tmp_path).outputs
    labels = load_voxels(Path(outputs.tissue_class_map))
    for index, name in enumerate(expected_order):
        is_pure = load_voxels(phantom.fractions)[..., Tissue[name] - 1] > 0.99
        assert np.median(load_voxels(Path(outputs.partial_volume_files[index]))[is_pure]) > 0.8
        assert np.median(labels[is_pure]) == index + 1


@pytest.mark.slow
def test_a_single_pdw_has_ascending_classes(anatomy, tmp_path):
    phantom = anatomy.simulate_scan(noise=3, stripped=True)
    # The root lowers a T2w's contrast to that of a PDw, with CSF still the brightest
    voxels = np.sqrt(load_voxels(phantom.scans["T2w"]))
    pdw = make_like_image(voxels, phantom.mask)
    interface = FAST(in_files=save_image(pdw, tmp_path / "scan.nii"), img_type=3)
    labels = load_voxels(Path(interface.run(cwd=tmp_path).outputs.tissue_class_map))
    truth = load_voxels(phantom.dseg)
    actual = [np.median(labels[truth == tissue]) for tissue in (Tissue.WM, Tissue.GM, Tissue.CSF)]
    assert actual == [1, 2, 3]

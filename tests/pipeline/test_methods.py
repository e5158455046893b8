"""The contract that every method keeps, and the ways in which stages combine."""

import copy
import functools
import json

import nibabel as nb
import numpy as np
import pytest

from brainseg_bids import InputError, segment
from brainseg_bids.algorithms import stripping
from brainseg_bids.cli import app, tools
from brainseg_bids.errors import UsageError
from brainseg_bids.methods import METHODS, resolve_settings
from brainseg_bids.pipeline.stages import predict_prior
from tests.helpers import (
    compute_agreement,
    compute_dice,
    load_voxels,
    make_like_image,
    write_dataset,
)


@pytest.fixture(scope="module")
def rough_fuzzy_result(head):
    return segment(head, "rough-fuzzy")


@pytest.fixture(scope="module")
def cached_prior():
    """Run the tissue network once for each input and thread count, because methods share it."""
    function, cache = predict_prior.predict_prior, {}

    @functools.wraps(function)
    def predict_cached(**arguments):
        key = hash(load_voxels(arguments["levelled"]).tobytes()), arguments["threads"]
        if key not in cache:
            cache[key] = function(**arguments)
        return copy.deepcopy(cache[key])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(predict_prior, "predict_prior", predict_cached)
        yield


@pytest.mark.slow
@pytest.mark.usefixtures("cached_prior")
@pytest.mark.parametrize("method", METHODS)
def test_contract(method, head, result):
    actual = segment(head, method, threads=1)
    for image in actual.maps.values():
        assert image.shape == head.shape
        assert np.array_equal(image.affine, head.affine)
        assert np.isfinite(load_voxels(image)).all()
    json.dumps(actual.facts, allow_nan=False)

    labels, mask = load_voxels(actual.dseg), load_voxels(actual.mask)
    fractions = np.stack([load_voxels(actual.probseg[name]) for name in ("GM", "WM", "CSF")])
    assert fractions.min() >= 0
    assert np.array_equal(fractions.sum(axis=0), mask)
    assert np.array_equal(labels, (fractions.argmax(axis=0) + 1) * mask)
    gm, wm, csf = (load_voxels(head)[labels == label].mean() for label in (1, 2, 3))
    assert csf < gm < wm
    assert compute_agreement(labels, load_voxels(result.dseg)) > 0.7

    threaded = segment(head, method, threads=2)
    for name, image in actual.maps.items():
        assert np.array_equal(load_voxels(threaded.maps[name]), load_voxels(image)), name
    brighter = segment(
        make_like_image(load_voxels(head) * np.float32(1000), head), method, threads=1
    )
    # Rounding may change the label of a voxel with two equal fractions
    assert compute_agreement(load_voxels(brighter.dseg), labels) > 0.9995


@pytest.mark.slow
def test_rough_fuzzy_needs_no_network_and_records_its_bands(rough_fuzzy_result, result):
    assert rough_fuzzy_result.facts["Provenance"]["Recipe"]["Models"] == {}
    assert len(rough_fuzzy_result.facts["SelectedBands"]) == 3
    assert (
        compute_dice(load_voxels(rough_fuzzy_result.mask) > 0, load_voxels(result.mask) > 0) > 0.92
    )


@pytest.mark.slow
def test_the_rough_boundary_lies_where_tissues_mix(rough_fuzzy_result):
    largest = np.max([load_voxels(image) for image in rough_fuzzy_result.probseg.values()], axis=0)
    is_uncertain, inside = (
        load_voxels(rough_fuzzy_result.maps["uncertain"]) > 0,
        load_voxels(rough_fuzzy_result.mask) > 0,
    )
    assert not is_uncertain[~inside].any()
    assert largest[is_uncertain].mean() < largest[inside & ~is_uncertain].mean() - 0.1


@pytest.mark.slow
def test_the_bids_app_gives_what_python_gives(head, rough_fuzzy_result, tmp_path):
    bids = write_dataset(tmp_path / "bids", {"sub-01_T1w.nii.gz": head})
    assert app.main([str(bids), str(tmp_path / "out"), "participant", "--method=rough-fuzzy"]) == 0
    dseg = tmp_path / "out/sub-01/anat/sub-01_dseg.nii.gz"
    assert np.array_equal(load_voxels(dseg), load_voxels(rough_fuzzy_result.dseg))
    sidecar = json.loads(dseg.with_name("sub-01_dseg.json").read_text())
    assert sidecar["SelectedBands"] == rough_fuzzy_result.facts["SelectedBands"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "bands"),
    [
        ({"features": "grey"}, 0),
        ({"selection": "none", "levels": 1, "wavelet": "haar"}, 9),
        ({"selection": "mutual-information", "clustering": "fcm", "levels": 2}, 5),
        ({"wavelet_form": "slices", "bands": "last", "clustering": "rfcm"}, 2),
    ],
)
def test_stages_combine(head, rough_fuzzy_result, changes, bands):
    actual = segment(head, "rough-fuzzy", mask=rough_fuzzy_result.mask, settings=changes)
    assert len(actual.facts.get("SelectedBands", [])) == bands
    assert (
        0.7 < compute_agreement(load_voxels(actual.dseg), load_voxels(rough_fuzzy_result.dseg)) < 1
    )


@pytest.mark.slow
def test_a_stripped_brain_keeps_its_own_edge(head, result):
    inside = load_voxels(result.mask) > 0
    actual = segment(make_like_image(load_voxels(head) * inside, head), "rough-fuzzy")
    assert actual.facts["Stripped"]
    assert compute_dice(load_voxels(actual.mask) > 0, inside) > 0.99


@pytest.mark.slow
def test_a_whole_head_without_a_mask_needs_a_fourth_cluster(head):
    with pytest.raises(InputError, match="too much for a brain"):
        segment(make_like_image(load_voxels(head) + 1, head), "hcm", mask="none")
    actual = segment(
        make_like_image(load_voxels(head) + 1, head), "hcm", mask="none", settings={"clusters": 4}
    )
    assert not load_voxels(actual.dseg)[load_voxels(head) == 0].any()
    assert "not brain volumes" in actual.facts["Notes"][0]


@pytest.mark.slow
def test_a_mask_that_takes_in_the_scalp_is_refused(head, monkeypatch):
    monkeypatch.setattr(
        stripping, "run_watershed", lambda head_estimate, mm: head_estimate.depth > 0
    )
    with pytest.raises(InputError, match="no plausible brain mask"):
        segment(head, "rough-fuzzy")


@pytest.mark.slow
def test_noise_is_refused(head):
    noise = np.random.default_rng(0).random(head.shape, np.float32)
    with pytest.raises(InputError, match="no plausible brain mask"):
        segment(make_like_image(noise, head), "rough-fuzzy")


@pytest.mark.slow
def test_another_contrast_is_refused(head, result):
    t2w = sum(
        level * load_voxels(result.probseg[n])
        for n, level in {"WM": 1, "GM": 1.5, "CSF": 3}.items()
    )
    with pytest.raises(InputError, match="another contrast"):
        segment(make_like_image(t2w, head), "fcm", mask=result.mask)


@pytest.mark.slow
def test_a_lesion_is_excluded_from_the_fit(head, rough_fuzzy_result):
    lesion = np.zeros(head.shape, np.uint8)
    lesion[25:45, 35:70, 40:60] = 1
    bright = make_like_image(
        np.where(lesion, 1.5 * load_voxels(head).max(), load_voxels(head)).astype(np.float32), head
    )
    actual = segment(
        bright, "hcm", mask=rough_fuzzy_result.mask, lesion_mask=make_like_image(lesion, head)
    )
    expected = segment(head, "hcm", mask=rough_fuzzy_result.mask)
    healthy = lesion == 0
    assert (
        compute_agreement(load_voxels(actual.dseg)[healthy], load_voxels(expected.dseg)[healthy])
        > 0.97
    )


@pytest.mark.parametrize(
    ("method", "changes", "message"),
    [
        ("rough-fuzzy", {"wavelet": "morl"}, "discrete wavelet"),
        ("rough-fuzzy", {"levels": 5}, "from 1 to 4"),
        ("rough-fuzzy", {"omega": "nan"}, "from 0 to 1"),
        ("rough-fuzzy", {"clusters": 4}, "needs mask=none"),
        ("rough-fuzzy", {"mask": "network", "opening_mm": 9}, "no setting 'opening_mm'"),
        ("fcm", {"bias_degree": 3}, "no setting 'bias_degree'"),
    ],
)
def test_bad_settings_are_refused(method, changes, message):
    with pytest.raises(UsageError, match=message):
        resolve_settings(method, changes)


@pytest.mark.slow
def test_set_reaches_the_sidecar_and_help_lists_it(head, tmp_path, capsys):
    nb.save(head, tmp_path / "a_T1w.nii")
    arguments = [
        "segment",
        str(tmp_path / "a_T1w.nii"),
        "-o",
        str(tmp_path),
        "--method",
        "rough-fuzzy",
    ]
    assert tools.main([*arguments, "--set", "levels=2", "--set", "wavelet=sym4"]) == 0
    stored_settings = json.loads((tmp_path / "a_dseg.json").read_text())["Provenance"]["Recipe"][
        "Settings"
    ]
    assert (stored_settings["levels"], stored_settings["wavelet"]) == (2, "sym4")
    with pytest.raises(SystemExit):
        tools.main(["segment", "--help"])
    text = capsys.readouterr().out
    assert all(f"\n  {name} " in text for name in stored_settings)

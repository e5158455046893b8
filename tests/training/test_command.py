"""Tiny seeded runs. PyTorch is imported within the tests, as it belongs to an extra."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from brainseg_bids import segment
from brainseg_bids.cli import tools
from brainseg_bids.files import compute_sha256
from brainseg_bids.networks.contract import ModelConstants
from brainseg_bids.networks.inference import Network
from brainseg_bids.settings import Settings
from tests.helpers import compute_agreement, load_voxels, make_like_image, write_dataset

pytestmark = pytest.mark.training
FORMAT_1_MODEL = Path(__file__).parents[1] / "data" / "tissue_format1.onnx"
FORMAT_2_MODEL = FORMAT_1_MODEL.with_name("tissue_format2.onnx")


@pytest.fixture(autouse=True)
def shorten_intervals(monkeypatch):
    from brainseg_bids.training import batches, loop

    monkeypatch.setattr(batches, "_STEPS_BETWEEN_REPEATS", 1)
    monkeypatch.setattr(loop, "_STEPS_PER_CHECKPOINT", 2)
    monkeypatch.setattr(loop, "_VALIDATION_BATCH_COUNT", 1)


@pytest.fixture(scope="module")
def labeled_root(head, result, tmp_path_factory):
    """Two scans in bids/, and in labels/ their tissues in FAST's order."""
    root = tmp_path_factory.mktemp("labeled")
    labels = make_like_image(np.uint8([0, 2, 3, 1])[load_voxels(result.dseg)], head)
    write_dataset(root / "bids", {f"sub-{label}_T1w.nii": head for label in "ab"})
    write_dataset(root / "labels", {f"sub-{label}_dseg.nii": labels for label in "ab"})
    return root


def run_training(directory, output_directory, *options):
    arguments = ["train", directory, "-o", output_directory, "--steps", 4, "--patch", 16]
    return tools.main(list(map(str, [*arguments, "--batch", 2, "--omp-nthreads", 1, *options])))


@pytest.mark.parametrize(("network", "repeat_count"), [("tissue", 2), ("mask", 1)])
def test_an_interrupted_run_ends_with_the_same_weights(
    map_directory, tmp_path, monkeypatch, network, repeat_count
):
    from brainseg_bids.training.batches import PatchDataset

    options = "--network", network, "--repeats", repeat_count
    assert run_training(map_directory, tmp_path / "whole", *options) == 0
    get_item = PatchDataset.__getitem__

    def interrupt_fourth_step(self, index):
        if index == 3:
            raise KeyboardInterrupt
        return get_item(self, index)

    with monkeypatch.context() as patch:
        patch.setattr(PatchDataset, "__getitem__", interrupt_fourth_step)
        assert run_training(map_directory, tmp_path / "parts", *options) == 130
    assert [path.name for path in tmp_path.glob("parts/*.[po]*")] == [f"{network}.pt"]
    assert run_training(map_directory, tmp_path / "parts", *options) == 0
    actual, expected = (tmp_path / name / f"{network}.onnx" for name in ("parts", "whole"))
    assert compute_sha256(actual) == compute_sha256(expected)


def test_another_seed_gives_another_model_and_replaces_none(map_directory, tmp_path, capsys):
    options = "--network", "parcels"
    assert run_training(map_directory, tmp_path / "a", *options) == 0
    assert run_training(map_directory, tmp_path / "b", *options, "--seed", 1) == 0
    expected = compute_sha256(tmp_path / "a/parcels.onnx")
    assert compute_sha256(tmp_path / "b/parcels.onnx") != expected
    assert run_training(map_directory, tmp_path / "a", *options, "--seed", 1) == 73
    assert "Seed was 0 and is now 1" in capsys.readouterr().err
    assert compute_sha256(tmp_path / "a/parcels.onnx") == expected


def test_a_model_states_its_contrasts_and_is_mirror_equivariant(map_directory, tmp_path):
    assert run_training(map_directory, tmp_path, "--contrasts", "FLAIR", "T2w") == 0
    network = Network(tmp_path / "tissue.onnx", "tissue", 1)
    assert network.spec.contrasts == ("T2w", "FLAIR")
    image = np.random.default_rng(0).random((24, 16, 8), "f4")
    expected = network.predict_probabilities(image, np.array([5.0, 8, 4]))
    actual = network.predict_probabilities(image[::-1], np.array([18.0, 8, 4]))
    np.testing.assert_allclose(actual.classes[:, ::-1], expected.classes.astype(int), atol=1)
    swapped = actual.structures[[*range(12), 13, 12], ::-1]
    np.testing.assert_allclose(swapped, expected.structures.astype(int), atol=1)


def test_a_starting_model_becomes_equivariant_and_stores_its_constants(map_directory, tmp_path):
    import torch

    from brainseg_bids.training.export import export_network, load_network
    from brainseg_bids.training.symmetry import MirrorConstraint

    network = load_network(FORMAT_2_MODEL)
    network.spec = replace(network.spec, is_mirror_equivariant=False)
    with torch.no_grad():
        network.stem.weight[:, :, 0] += 0.5
    export_network(network, tmp_path / "start.onnx")
    options = "--start", tmp_path / "start.onnx", "--constants", "prior_exponent=1.5"
    assert run_training(map_directory, tmp_path / "plain", *options) == 0
    assert not load_network(tmp_path / "plain/tissue.onnx").spec.is_mirror_equivariant
    assert run_training(map_directory, tmp_path, *options, "--make-equivariant") == 0
    trained = load_network(tmp_path / "tissue.onnx")
    assert trained.spec.is_mirror_equivariant
    assert trained.spec.constants == ModelConstants(prior_exponent=1.5)
    assert max(part.abs().max() for _, part in MirrorConstraint(trained).remove_asymmetry()) < 1e-6


def test_onnx_runtime_computes_what_pytorch_does(tmp_path):
    import torch

    from brainseg_bids.training.export import export_network, load_network

    network = load_network(Settings().get_network_path("tissue"))
    export_network(network, tmp_path / "model.onnx")
    image, center = np.random.default_rng(0).random((24, 32, 8), "f4"), np.array([5.0, 8, 4])
    position = torch.tensor(network.spec.compute_position(image.shape, center))
    with torch.no_grad():
        logits, structure_logits = network(torch.tensor(image)[None, None], position[None])
    groups = structure_logits[0].split(network.spec.group_sizes)
    actual = Network(tmp_path / "model.onnx", "tissue", 1).predict_probabilities(image, center)
    assert np.abs(actual.classes - 255 * logits[0].softmax(0).numpy()).max() < 0.52
    expected = 255 * torch.cat([group.softmax(0) for group in groups]).numpy()
    assert np.abs(actual.structures - expected).max() < 0.52


def test_own_labels_move_the_shipped_model_and_segment_uses_it(
    labeled_root, head, result, tmp_path, monkeypatch
):
    from brainseg_bids.training import loop

    monkeypatch.setattr(loop, "_STEPS_PER_CHECKPOINT", 100)
    # A protocol that draws less white matter
    labels = load_voxels(result.dseg).copy()
    labels[(labels == 2) & (load_voxels(result.probseg["WM"]) < 0.9)] = 1
    images = {f"sub-{label}_dseg.nii": make_like_image(labels, head) for label in "ab"}
    write_dataset(tmp_path / "thin", images)
    options = ["--scans", labeled_root / "bids", "--start", "shipped", "--steps", 40]
    assert run_training(tmp_path / "thin", tmp_path, *options) == 0

    model, scan = tmp_path / "tissue.onnx", labeled_root / "bids/sub-a/anat/sub-a_T1w.nii"
    arguments = ["segment", scan, "-o", tmp_path / "out", "--method", "unet", "--model", model]
    assert tools.main(list(map(str, arguments))) == 0
    assert compute_sha256(model) in (tmp_path / "out/sub-a_dseg.json").read_text()
    tuned = load_voxels(tmp_path / "out/sub-a_dseg.nii.gz")
    shipped = load_voxels(segment(head, "unet").dseg)
    assert compute_agreement(tuned, labels) > compute_agreement(shipped, labels) + 0.01


def test_scans_train_from_scratch_only_in_the_right_scheme(labeled_root, tmp_path, capsys):
    arguments = [labeled_root / "labels", tmp_path, "--scans", labeled_root / "bids"]
    assert run_training(*arguments) == 65
    assert "check --labels" in capsys.readouterr().err
    assert run_training(*arguments, "--labels", "fast") == 0
    assert (tmp_path / "tissue.onnx").exists()


def test_bad_input_gets_one_line(map_directory, labeled_root, tmp_path, capsys):
    shutil.copytree(labeled_root / "bids/sub-a", tmp_path / "one")
    labels, scans = labeled_root / "labels", labeled_root / "bids"
    for directory, options, message in [
        (tmp_path, [], "two or more"),
        (map_directory, ["--start", map_directory / "0.nii"], "not a model from"),
        (map_directory, ["--start", Settings().get_network_path("mask")], "a mask network"),
        (map_directory, ["--start", "shiped"], "no such file"),
        (map_directory, ["--device", "cuda:99"], "no device"),
        (map_directory, ["--start", FORMAT_1_MODEL], "cannot be trained"),
        (map_directory, ["--maps", map_directory], "need --scans"),
        (map_directory, ["--hold-back", "2"], "no input's name starts"),
        (map_directory, ["--hold-back", "0", "1"], "no input to train on"),
        (labels, ["--scans", scans, "--contrasts", "FLAIR"], "0 FLAIR scans"),
        (labels, ["--scans", tmp_path / "one"], "no sub-b_T1w"),
        (labels, ["--scans", scans, "--network", "mask"], "only the tissue"),
    ]:
        assert run_training(directory, tmp_path / "out", *options) != 0
        stderr = capsys.readouterr().err
        assert message in stderr
        assert stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()

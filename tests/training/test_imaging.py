"""PyTorch is imported within the tests, as it belongs to an extra."""

from dataclasses import replace

import numpy as np
import pytest

from brainseg_bids.labels import Region
from brainseg_bids.synthesis.head import load_head

pytestmark = pytest.mark.training


@pytest.fixture(scope="module")
def ball_head(map_directory):
    return load_head(map_directory / "0.nii")


def create_dataset(subjects, spec_changes=None, **changes):
    from brainseg_bids.training.batches import PatchDataset
    from brainseg_bids.training.config import CONFIGS

    config = replace(CONFIGS["tissue"], **changes)
    config = replace(config, spec=replace(config.spec, **spec_changes or {}))
    return PatchDataset(config, subjects, seed=0)


def synthesize_batch(head, contrast):
    import torch

    from brainseg_bids.training.imaging import Imager

    dataset = create_dataset([head], {"contrasts": (contrast,)}, patch_size=48, batch_size=8)
    patches, protocols = dataset[0]
    torch.manual_seed(0)
    batch = Imager(dataset.config.spec, 48, "cpu").synthesize_batch(patches | protocols)
    return {name: values.numpy() for name, values in batch.items()}


@pytest.mark.parametrize(
    ("contrast", "expected"),
    [("T1w", ["CSF", "GM", "WM"]), ("T2w", ["WM", "GM", "CSF"]), ("FLAIR", ["CSF", "WM", "GM"])],
)
def test_tissues_are_ordered_as_in_a_scanner(ball_head, contrast, expected):
    batch = synthesize_batch(ball_head, contrast)
    regions = {"GM": Region.CEREBRAL_CORTEX, "WM": Region.CEREBRAL_WM, "CSF": Region.OUTER_CSF}
    medians = {
        name: np.median(batch["image"][:, 0][batch["fractions"][:, region] == 1])
        for name, region in regions.items()
    }
    assert sorted(medians, key=medians.get) == expected
    # Gain and bias have standard deviations of up to 0.06 and 0.08
    assert medians["WM"] == pytest.approx(1, abs=0.15)


def test_targets_are_fractions_and_sides_follow_the_position(ball_head):
    batch = synthesize_batch(ball_head, "T1w")
    assert batch["fractions"].min() >= 0
    np.testing.assert_allclose(batch["fractions"].sum(axis=1), 1, atol=1e-5)
    thalamus = batch["structures"][:, 3].sum(axis=(1, 2, 3))
    np.testing.assert_allclose(8 * thalamus, batch["fractions"][:, 2].sum(axis=(1, 2, 3)), 1e-4)
    # Half of the poses are mirrored, and the left side is at low x in each
    for left, right in batch["structures"][:, -2:].sum(axis=(3, 4)):
        assert np.average(range(24), weights=left) < np.average(range(24), weights=right)


def test_a_patch_returns_in_later_steps_under_new_protocols(ball_head, monkeypatch):
    from brainseg_bids.training import batches

    monkeypatch.setattr(batches, "_STEPS_BETWEEN_REPEATS", 1)
    dataset = create_dataset([ball_head], patch_size=16, batch_size=1, repeat_count=2)
    first, second = dataset.iterate_batches(range(2), "cpu", 0)
    assert np.array_equal(first["materials"][0], second["materials"][1])
    assert not np.array_equal(first["materials"][0], second["materials"][0])
    assert not np.array_equal(first["signal"][0], second["signal"][1])


def test_workers_render_the_same_patches_without_a_copy_of_the_heads(ball_head):
    class UnpicklableList(list):
        pass

    dataset = create_dataset(UnpicklableList([ball_head]), patch_size=16, batch_size=1)
    expected, actual = (
        [batch["materials"].numpy() for batch in dataset.iterate_batches(range(3), "cpu", count)]
        for count in (0, 2)
    )
    assert len(expected) == 3
    assert np.array_equal(actual, expected)

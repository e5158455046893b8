"""PyTorch is imported within the tests, as it belongs to an extra."""

from dataclasses import replace

import pytest

from brainseg_bids.synthesis.head import load_head

pytestmark = pytest.mark.training
SIZE = 32


@pytest.fixture(scope="module")
def batches(map_directory):
    from brainseg_bids.training.batches import iterate_steps
    from brainseg_bids.training.config import CONFIGS

    config = replace(CONFIGS["tissue"], patch_size=SIZE, batch_size=4)
    steps = iterate_steps(config, [load_head(map_directory / "0.nii")], 0, range(5), "cpu", 0)
    return [batch for (batch,) in steps]


@pytest.fixture(scope="module")
def pairs(batches):
    from brainseg_bids.networks.contract import SPECS
    from brainseg_bids.training.pairs import PairImager

    return PairImager(SPECS["tissue"], SIZE, "cpu").synthesize_batch(batches[2])


def test_two_steps_in_five_are_pairs_with_as_many_images(batches, pairs):
    assert ["shift" in batch for batch in batches] == [False, False, True, False, True]
    assert pairs["image"].shape == (4, 1, *[SIZE - 8] * 3)


def test_the_position_moves_with_the_image(pairs):
    first, second = pairs["position"].chunk(2)
    assert pairs["shift"].any()
    assert (50 * (second - first) - pairs["shift"][..., None, None, None]).abs().max() < 1e-4


def test_the_truth_agrees_within_a_pair_only_at_its_own_shift(pairs):
    from brainseg_bids.training.pairs import compute_class_divergence, compute_group_divergence

    nuclei = pairs["structures"][:, 3:8]
    class_logits, group_logits = ((values + 1e-6).log() for values in (pairs["fractions"], nuclei))
    wrong = pairs | {"shift": -pairs["shift"]}
    assert compute_class_divergence(class_logits, pairs) < 1e-5
    assert compute_group_divergence(group_logits, nuclei, pairs) < 1e-5
    assert compute_class_divergence(class_logits, wrong) > 0.1
    assert compute_group_divergence(group_logits, nuclei, wrong) > 0.01

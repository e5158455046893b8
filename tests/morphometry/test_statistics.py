"""Per-label statistics on blocks whose volumes and areas are known."""

import nibabel as nb
import numpy as np
import pytest

from brainseg_bids.morphometry.regions import LOBES, PARCELS
from brainseg_bids.morphometry.statistics import summarize_labels

LARGE_LABEL = 600_000_000


def make_image(profile, dtype=np.float32):
    """Repeat a profile along x over 10 x 10 voxels of 0.5 x 1 x 2 mm."""
    voxels = np.tile(np.array(profile, dtype)[:, None, None], (10, 10))
    return nb.Nifti1Image(voxels, np.diag([0.5, 1, 2, 1]))


# Two slabs of equal area, 1 and 2 mm thick, then a slab without cortex and the background
LABELS = make_image([1, 1, 2, 2, 2, 2, LARGE_LABEL, 0], np.int32)
THICKNESS = make_image([1, 1, 2, 2, 2, 2, 0, 0])
FRACTIONS = [make_image(p) for p in ([1] * 6 + [0.25, 1], [0] * 6 + [0.5, 0], [0] * 6 + [0.25, 0])]


def test_mean_thickness_is_weighted_by_area():
    actual = summarize_labels(LABELS, {1: [1], 2: [2], "both": [1, 2]}, *FRACTIONS, THICKNESS)
    assert [row.thickness_mm for row in actual.values()] == pytest.approx([1, 2, 1.5])
    assert actual["both"].gm_ml == pytest.approx(0.6)


def test_volumes_are_sums_of_fractions():
    actual = summarize_labels(LABELS, {"wm": [LARGE_LABEL], "absent": [7]}, *FRACTIONS, THICKNESS)
    assert actual["wm"] == pytest.approx((0.1, 0.025, 0.05, 0.025, None))
    assert actual["absent"] == (0, 0, 0, 0, None)


def test_volumes_need_no_thickness_image():
    actual = summarize_labels(LABELS, {1: [1]}, *FRACTIONS)
    assert actual[1] == pytest.approx((0.2, 0.2, 0, 0, None))


def test_empty_label_image_gives_zero_volumes():
    actual = summarize_labels(make_image([0] * 8), {1: [1]}, *FRACTIONS, THICKNESS)
    assert actual[1] == (0, 0, 0, 0, None)


def test_every_parcel_is_in_exactly_one_lobe():
    members = [label for lobe in LOBES for label in lobe.labels]
    assert sorted(members) == [parcel.labels[0] for parcel in PARCELS]
    assert len(members) == 68
    labels = {lobe.key: lobe.labels for lobe in LOBES}
    assert labels["right_occipital_lobe"] == (
        2005,
        2011,
        2013,
        2021,
    )

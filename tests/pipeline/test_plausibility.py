"""A result that is not a whole, normally formed brain gets a warning with its cause."""

import numpy as np
import pytest

from brainseg_bids import segment
from brainseg_bids.algorithms.flat_surface import measure_flat_area
from brainseg_bids.labels import Tissue
from brainseg_bids.limits import check_limits
from brainseg_bids.pipeline import plausibility
from brainseg_bids.pipeline.stages.check_plausibility import MAX_FLAT_AREA_MM2
from brainseg_bids.structures import STRUCTURES
from tests.helpers import load_voxels, make_like_image


@pytest.fixture(scope="module")
def sphere(head):
    return np.square(np.indices(head.shape).T - [62, 58, 52]).sum(axis=-1).T < 14**2


@pytest.fixture(scope="module")
def mass(head, result, sphere):
    voxels = load_voxels(head)
    gm = np.median(voxels[load_voxels(result.dseg) == Tissue.GM])
    texture = np.random.default_rng(0).normal(0.95 * gm, 0.03 * gm, voxels.shape)
    return make_like_image(np.where(sphere, texture, voxels), head)


@pytest.mark.slow
def test_mass_is_reported_unless_a_lesion_mask_covers_it(mass, sphere):
    assert any("resembles GM fills" in warning for warning in segment(mass).warnings)
    assert segment(mass, lesion_mask=make_like_image(np.uint8(sphere), mass)).warnings == []


@pytest.mark.slow
def test_cut_through_the_cerebellum_is_incomplete_without_a_network(head, result):
    voxels = load_voxels(head) * (np.arange(head.shape[2]) > 16)
    actual = segment(make_like_image(voxels, head), "mico", mask=result.mask)
    assert actual.incomplete
    assert "The brain is incomplete" in actual.warnings[-1]


@pytest.mark.parametrize("normal", [(0, 0, 1), (-1, 0, 0), (0.48, 0.6, -0.64)])
def test_flat_area_of_a_cut_sphere(normal):
    offsets = np.indices((130,) * 3).T - 64.5
    ball = np.linalg.norm(offsets, axis=-1) < 60
    cut = ball & (offsets @ normal < 45)
    assert measure_flat_area(ball, ball, np.ones(3)) < MAX_FLAT_AREA_MM2
    expected = np.pi * (60**2 - 44**2)
    assert measure_flat_area(cut, cut, np.ones(3)) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("spacing", "causes"),
    [((1.625,) * 3, []), ((2.5,) * 3, ["size"]), ((1.625, 2.4, 1.625), ["shape"])],
)
def test_size_and_shape(spacing, causes, result):
    tissue = np.isin(load_voxels(result.dseg), (Tissue.GM, Tissue.WM))
    warnings = check_limits(plausibility.measure_shape(tissue, np.array(spacing)))
    assert [warning.split()[2] for warning in warnings] == causes


@pytest.mark.parametrize(
    ("head_radius", "cavity_radius", "is_flagged"),
    [(35, 9, True), (35, 7.5, False), (42, 9, False)],
)
def test_a_cavity_is_judged_relative_to_the_head(head_radius, cavity_radius, is_flagged):
    """The radii are in samples of 2 mm, so the heads hold 1,440 and 2,480 mL."""
    radius = np.linalg.norm(np.indices((91,) * 3) - 45, axis=0)
    csf = radius < cavity_radius
    fractions = np.float32([0 * csf, (radius < head_radius) & ~csf, csf])
    statistics = plausibility.measure_densities(fractions, np.zeros((9, *csf.shape)))
    assert ["outside the ventricles" in text for text in check_limits(statistics)] == [
        True
    ] * is_flagged


def test_asymmetry_and_missing_cerebellum():
    volumes = {structure.key: 10.0 for structure in STRUCTURES} | {"left_cerebral_wm": 6.0}
    missing, asymmetric = check_limits(plausibility.measure_proportions(volumes, 1000))
    assert missing.endswith("the cerebellum holds 4.0% (minimum 7.0%).")
    assert asymmetric.endswith("left and right cerebral WM differ by 50% (limit 15%).")


def test_residuals_show_dim_slices_and_a_bright_mass(result, sphere):
    labels, image = load_voxels(result.dseg), load_voxels(result.preproc)
    fractions = np.float32([labels == tissue for tissue in Tissue])

    def list_warnings(voxels):
        statistics = plausibility.measure_residuals(voxels, fractions, None, "T1w")
        return " ".join(check_limits(statistics))

    assert not list_warnings(image)
    assert "Some slices" in list_warnings(image * np.where(np.arange(90) // 5 == 10, 0.75, 1))
    bright = 1.4 * np.median(image[labels == Tissue.WM])
    statistics = plausibility.measure_residuals(
        np.where(sphere, bright, image), fractions, None, "T1w"
    )
    assert statistics["excess_intensity"] == pytest.approx(0.4, abs=0.02)


def test_a_mask_that_follows_the_sulci_is_no_cut():
    offsets = np.indices((150,) * 3, np.float32).T - 74.5
    radii = np.linalg.norm(offsets, axis=-1)
    ball = radii < 70
    # Zeros within the ball multiply its rim, and leave its outer surface as it is
    hollow = ball & ((radii > 66) | (offsets[..., 0] % 6 > 1))
    areas = [measure_flat_area(mask, mask, np.ones(3)) for mask in (hollow, ball)]
    assert areas[0] <= areas[1] < MAX_FLAT_AREA_MM2

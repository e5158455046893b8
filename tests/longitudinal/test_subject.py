"""Longitudinal change, against analytic heads."""

import tracemalloc
from dataclasses import replace

import nibabel as nb
import numpy as np
import pytest
from scipy import ndimage

from brainseg_bids.image.grids import Grid
from brainseg_bids.longitudinal import measure_visits
from brainseg_bids.registration.groupwise import transform_volume
from brainseg_bids.registration.volumes import Volume
from tests.longitudinal.heads import AFFINE, POINTS, make_pose, make_visit


def compute_change(first, second, name="Brain"):
    before, after = ({**v.volumes, **v.structure_volumes}[name] for v in (first, second))
    return 100 * (after / before - 1)


@pytest.fixture(scope="module")
def visits():
    return {"a": make_visit(1), "b": make_visit(2, thinning_mm=0.15, ventricle_mm=8.3)}


@pytest.fixture(scope="module")
def subject(visits):
    return measure_visits(visits)


@pytest.mark.parametrize("name", ["Brain", "GM", "left_lateral_ventricle"])
def test_known_change_is_recovered(name, visits, subject):
    expected = compute_change(*visits.values(), name)
    assert abs(expected) > 1
    assert compute_change(*subject.visits.values(), name) == pytest.approx(expected, rel=0.15)


def test_a_ventricle_that_more_than_doubles_is_measured(visits):
    pair = {"a": visits["a"], "b": make_visit(2, ventricle_mm=11)}
    name = "left_lateral_ventricle"
    actual = compute_change(*measure_visits(pair).visits.values(), name)
    assert actual == pytest.approx(compute_change(*pair.values(), name), rel=0.15)


@pytest.mark.parametrize(
    "transform",
    [
        lambda image: np.interp(image, [0, 0.3, 0.7, 1.05, 2], [0, 0.25, 0.65, 1.05, 2]),
        lambda image: ndimage.gaussian_filter(image, 0.45),
    ],
    ids=["contrast", "blur"],
)
def test_a_change_of_protocol_is_not_a_change_of_volume(transform, visits):
    subject = measure_visits({"a": visits["a"], "b": make_visit(2, transform=transform)})
    assert compute_change(*subject.visits.values()) == pytest.approx(0, abs=0.5)


def test_reversed_order_gives_the_same_volumes(visits, subject):
    reversed_subject = measure_visits(dict(reversed(visits.items())))
    for name, visit in subject.visits.items():
        assert reversed_subject.visits[name].volumes == pytest.approx(visit.volumes, rel=5e-5)


def test_the_thread_count_does_not_affect_the_result(visits, subject):
    threaded = measure_visits(visits, threads=3)
    assert threaded.template.to_bytes() == subject.template.to_bytes()
    for name, visit in subject.visits.items():
        assert threaded.visits[name].volumes == visit.volumes
        assert threaded.visits[name].aligned.to_bytes() == visit.aligned.to_bytes()


def test_transforms_recover_the_poses_and_meet_halfway(visits):
    # The test skull is nearly a sphere, which does not determine a shear.
    subject = measure_visits({"a": visits["a"], "b": make_visit(2)}, correct_scale=False)
    first, second = (visit.transform for visit in subject.visits.values())
    expected = make_pose(2) @ np.linalg.inv(make_pose(1))
    np.testing.assert_allclose((second @ np.linalg.inv(first))[:3, :3], expected[:3, :3], atol=5e-3)
    np.testing.assert_allclose(first @ second, np.eye(4), atol=1e-6)


def test_aligned_images_match_in_intensity(visits, subject):
    first, second = subject.visits.values()
    wm = Volume.from_image(visits["a"].maps["wm"])
    in_wm = transform_volume(wm, first.transform, Grid.from_image(first.aligned)) > 0.95
    ratios = first.aligned.get_fdata()[in_wm] / second.aligned.get_fdata()[in_wm]
    assert np.median(ratios) == pytest.approx(1, abs=0.005)
    assert not subject.warnings


@pytest.mark.parametrize("has_intracranial_volume", [True, False])
def test_scanner_scale_is_removed_and_reported(has_intracranial_volume):
    visits = {"a": make_visit(1), "b": make_visit(3, scale=1.01)}
    if not has_intracranial_volume:
        # As with a supplied mask
        visits = {
            n: replace(v, volumes=v.volumes | {"Intracranial": None}) for n, v in visits.items()
        }
    subject = measure_visits(visits)
    assert subject.scale_reference == "skull"
    assert compute_change(*subject.visits.values()) == pytest.approx(0, abs=0.3)
    assert "overall volume of b exceeds that of a" in subject.warnings[0]


def test_no_scale_is_removed_without_a_skull():
    subject = measure_visits(
        {"a": make_visit(1, stripped=True), "b": make_visit(3, scale=0.995, stripped=True)}
    )
    assert (subject.scale_reference, subject.warnings) == ("none", [])
    assert compute_change(*subject.visits.values()) == pytest.approx(-1.49, abs=0.3)


@pytest.mark.parametrize("padding", [0, 16])
@pytest.mark.parametrize("cut_names", ["b", "ab"])
def test_the_part_that_all_visits_show_is_measured(cut_names, padding, visits):
    def cut_visit(visit):
        maps = {
            name: nb.Nifti1Image(
                np.pad(image.dataobj[..., :36], [(0, 0), (0, 0), (0, padding)]), AFFINE
            )
            for name, image in visit.maps.items()
        }
        return replace(visit, maps=maps)

    pair = {
        name: replace(
            visit, structure_volumes={**visit.structure_volumes, "left_cerebral_cortex": 50}
        )
        for name, visit in visits.items()
    }
    subject = measure_visits(pair | {name: cut_visit(pair[name]) for name in cut_names})
    first, second = subject.visits.values()
    # The true change below the cut, in one pose
    before, after = (
        sum(visit.maps[name].dataobj[..., :35].sum() for name in ("gm", "wm"))
        for visit in (visits["a"], make_visit(1, thinning_mm=0.15, ventricle_mm=8.3))
    )
    assert compute_change(first, second) == pytest.approx(100 * (after / before - 1), rel=0.2)
    name = "left_lateral_ventricle"
    expected = compute_change(*visits.values(), name)
    assert compute_change(first, second, name) == pytest.approx(expected, rel=0.15)
    assert first.volumes["Brain"] < 0.95 * visits["a"].volumes["Brain"]
    assert first.volumes["CSF"] is first.structure_volumes["left_cerebral_cortex"] is None
    assert ["cuts the brain" in warning for warning in subject.warnings] == [True]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"distortion": 6e-4}, "gradient field"),
        ({"transform": lambda image: image + 0.05 * np.sin(POINTS[..., 1] / 3)}, "ripple"),
        (
            {"transform": lambda image: ndimage.gaussian_filter(image, (0, 1.2, 0))},
            "sharpness of a",
        ),
    ],
    ids=["distortion", "motion", "blur"],
)
def test_an_artifact_of_one_visit_gives_a_warning(changes, cause, visits):
    subject = measure_visits({"a": visits["a"], "b": make_visit(2, **changes)})
    assert cause in " ".join(subject.warnings)


@pytest.mark.slow
def test_a_further_visit_adds_few_volumes_to_the_peak_memory(visits):
    peaks = []
    for count in 3, 7:
        tracemalloc.start()
        subject = measure_visits({str(index): visits["ab"[index % 2]] for index in range(count)})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / 4 < 9 * subject.template.dataobj.nbytes


def test_growth_is_kept_without_scale_correction(visits):
    subject = measure_visits(
        {"a": visits["a"], "b": make_visit(3, scale=1.01)}, correct_scale=False
    )
    assert compute_change(*subject.visits.values()) == pytest.approx(3.03, abs=0.3)


def test_another_person_is_excluded_and_the_rest_are_measured(visits):
    other_person = make_visit(4, person=1)
    subject = measure_visits({"x": other_person, **visits, "c": make_visit(5)})
    assert list(subject.excluded) == ["x"]
    assert "another person" in subject.excluded["x"]
    first, second, third = subject.visits.values()
    assert compute_change(first, second) == pytest.approx(
        compute_change(*visits.values()), rel=0.15
    )
    assert compute_change(first, third) == pytest.approx(0, abs=0.2)

    subject = measure_visits({"x": other_person, "a": visits["a"]})
    assert (subject.template, subject.visits, list(subject.excluded)) == (None, {}, ["x", "a"])

"""Named structures, white matter lesions, and other contrasts alone."""

from pathlib import Path

import nibabel as nb
import numpy as np
import pytest
from scipy import ndimage

from brainseg_bids import InputError, segment
from brainseg_bids.image.slice_checks import check_slices
from brainseg_bids.labels import Region, Tissue
from brainseg_bids.networks.contract import LESION_INDEX
from brainseg_bids.pipeline.prior import Subclass, build_prior
from brainseg_bids.structures import STRUCTURES
from tests.helpers import compute_agreement, compute_dice, load_voxels, make_like_image

FORMAT_1_MODEL = Path(__file__).parents[1] / "data" / "tissue_format1.onnx"
LABELS = {structure.key: structure.label for structure in STRUCTURES}


def get_label_at(image, coordinates):
    voxel = np.linalg.solve(image.affine, [*coordinates, 1])[:3].round().astype(int)
    return np.bincount(load_voxels(image)[*(slice(n - 1, n + 2) for n in voxel)].ravel()).argmax()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("coordinates", "expected"),
    [
        ((-27, -20, -15), 17), ((28, -20, -15), 53), ((-23, -3, -19), 18), ((24, -1, -19), 54),
        ((-12, -18, 8), 10), ((12, -18, 8), 49), ((-13, 14, 9), 11), ((14, 14, 9), 50),
        ((-25, 4, 0), 12), ((27, 4, 0), 51), ((-19, -2, -1), 13), ((20, -2, -1), 52),
        ((-28, -10, 30), 2), ((28, -10, 30), 41), ((-38, -66, -30), 8), ((20, -46, -35), 46),
        ((-4, 10, 12), 4), ((0, -26, -32), 16), ((-12, -16, -9), 28), ((0, -47, -31), 15),
    ],
)  # fmt: skip
def test_mni_landmarks_have_freesurfer_labels(coordinates, expected, demo_result):
    assert get_label_at(demo_result.structures, coordinates) == expected


@pytest.mark.slow
def test_cerebral_peduncles_are_white_and_the_hypothalamus_gray(demo_result):
    for x in -1, 1:
        assert get_label_at(demo_result.dseg, (17 * x, -16, -10)) == Tissue.WM
    assert get_label_at(demo_result.dseg, (5, -3, -12)) == Tissue.GM


def test_structures_fill_the_mask_and_sum_to_the_tissues(result):
    labels = load_voxels(result.structures)
    assert np.array_equal(labels > 0, load_voxels(result.mask) > 0)
    assert set(np.unique(labels)) <= {0, *LABELS.values()}
    total_ml = sum(result.volumes[tissue.name] for tissue in Tissue)
    assert sum(result.structure_volumes.values()) == pytest.approx(total_ml, abs=0.02)
    voxel_ml = np.prod(result.structures.header.get_zooms()) / 1000
    for key in "left_thalamus", "right_putamen", "left_hippocampus", "brain_stem":
        expected = np.count_nonzero(labels == LABELS[key]) * voxel_ml
        assert result.structure_volumes[key] == pytest.approx(expected, rel=0.12), key


def test_the_pallidum_has_freesurfers_two_colors():
    colors = [structure.color for structure in STRUCTURES if structure.category == "pallidum"]
    assert colors == [f"#{red:02x}{48:02x}{255:02x}" for red in (12, 13)]


def test_no_island_has_the_wrong_side(result):
    labels = load_voxels(result.structures)
    midline = np.argwhere(labels == LABELS["third_ventricle"])[:, 0].mean()
    for side, sign in ("left", -1), ("right", 1):
        members = [structure.label for structure in STRUCTURES if structure.side == side]
        assert (sign * (np.argwhere(np.isin(labels, members))[:, 0] - midline)).min() > -6


@pytest.mark.slow
def test_a_mirrored_scan_gives_mirrored_labels(head, result):
    mirrored = segment(make_like_image(load_voxels(head)[::-1], head))
    opposite = np.arange(256)
    for structure in STRUCTURES:
        if structure.side == "left":
            other = LABELS[f"right_{structure.category}"]
            opposite[[structure.label, other]] = other, structure.label
            expected = result.structure_volumes[structure.key]
            actual = mirrored.structure_volumes[f"right_{structure.category}"]
            assert actual == pytest.approx(expected, rel=0.01, abs=0.005)
    actual = opposite[load_voxels(mirrored.structures)[::-1]]
    assert compute_agreement(actual, load_voxels(result.structures)) > 0.995


@pytest.mark.slow
def test_sided_volumes_are_withheld_if_the_header_contradicts_itself(head):
    image = nb.Nifti1Image(load_voxels(head), head.affine)
    image.set_qform(head.affine @ np.diag([-1, 1, 1, 1]), 1)
    volumes = segment(image, "unet").structure_volumes
    assert {key for key, ml in volumes.items() if ml is not None} == {
        "third_ventricle", "fourth_ventricle", "brain_stem", "extraventricular_csf"
    }  # fmt: skip


@pytest.fixture(scope="module")
def lesioned(anatomy, result):
    """A T1w and a FLAIR with two ball-shaped lesions deep in white matter, and their mask."""
    gm, wm, csf = anatomy.fractions
    depth = ndimage.distance_transform_edt(wm == 1)
    depth[..., : np.argwhere(wm > 0.5)[:, 2].mean().astype(int) + 10] = 0
    lesions = np.zeros(wm.shape, bool)
    for half in np.s_[: len(wm) // 2], np.s_[len(wm) // 2 :]:
        center = np.unravel_index(depth[half].argmax(), depth[half].shape)
        offsets = np.moveaxis(np.indices(depth[half].shape), 0, -1) - center
        lesions[half] = (np.linalg.norm(offsets, axis=-1) < 5) & (depth[half] > 1)
    weight = ndimage.gaussian_filter(np.float32(lesions), 0.6)
    rng = np.random.default_rng(0)

    def simulate(ideal):
        noisy = np.abs(ideal + rng.normal(0, 0.03, ideal.shape)) * (gm + wm + csf > 0.5)
        return anatomy.grid.make_image(np.float32(noisy))

    t1w = simulate(anatomy.ideal["T1w"] - 0.4 * weight)
    return t1w, simulate(1.25 * gm + wm + 0.2 * csf + 0.7 * weight), lesions


@pytest.mark.slow
@pytest.mark.parametrize("images", ["FLAIR", "T1w and FLAIR"])
def test_lesions_are_found_and_count_as_white_matter(lesioned, images):
    t1w, flair, lesions = lesioned
    actual = segment(flair, contrast="FLAIR") if images == "FLAIR" else segment(t1w, flair=flair)
    assert actual.facts["LesionContrast"] == "FLAIR"
    assert compute_dice(load_voxels(actual.wmh) > 0.5, lesions) > 0.7
    assert actual.volumes["WMH"] == pytest.approx(lesions.sum() / 1000, rel=0.35)
    assert np.mean(load_voxels(actual.dseg)[lesions] == Tissue.WM) > 0.9
    assert (load_voxels(actual.wmh) <= load_voxels(actual.probseg["WM"])).all()
    if images == "T1w and FLAIR":
        aligned = load_voxels(actual.maps["aligned_flair"])
        assert np.corrcoef(aligned.ravel(), load_voxels(flair).ravel())[0, 1] > 0.99


@pytest.mark.slow
def test_the_fissure_between_the_hemispheres_is_no_corrupt_slice(lesioned):
    flair = load_voxels(lesioned[1]).copy()
    assert check_slices(flair, np.ones(3)) == []
    flair[40] = flair[60]
    assert "along axis 0" in check_slices(flair, np.ones(3))[0]


@pytest.mark.slow
def test_a_t1w_alone_counts_lesions_as_white_matter_and_gives_no_volume(lesioned):
    t1w, _, lesions = lesioned
    actual = segment(t1w)
    assert np.mean(load_voxels(actual.dseg)[lesions] == Tissue.WM) > 0.9
    assert actual.wmh is None
    assert actual.volumes["WMH"] is None
    assert "needs a FLAIR" in actual.to_table().set_index("name").note["wmh"]


@pytest.mark.slow
def test_a_healthy_flair_has_hardly_any_lesion(anatomy):
    gm, wm, csf = anatomy.fractions
    flair = (1.25 * gm + wm + 0.2 * csf) * np.random.default_rng(0).normal(1, 0.03, gm.shape)
    actual = segment(anatomy.grid.make_image(np.float32(flair)), contrast="FLAIR")
    assert actual.volumes["WMH"] < 0.3


@pytest.mark.slow
def test_a_t2w_alone_gives_the_tissues_of_the_snapshot_phantom(anatomy):
    phantom = anatomy.simulate_scan()
    actual = segment(phantom.scans["T2w"], contrast="T2w")
    assert actual.facts["Contrast"] == "T2w"
    assert compute_agreement(load_voxels(actual.dseg), load_voxels(phantom.dseg)) > 0.88


@pytest.mark.slow
def test_a_supplied_mask_beyond_the_networks_box_gives_the_same_structures(head, result):
    mask = np.uint8(ndimage.binary_dilation(load_voxels(result.mask), iterations=8))
    actual = segment(head, mask=make_like_image(mask, head)).structure_volumes
    for key in "left_hippocampus", "right_thalamus", "left_ventral_diencephalon":
        assert actual[key] == pytest.approx(result.structure_volumes[key], rel=0.05)


@pytest.mark.slow
def test_a_supplied_lesion_belongs_to_no_structure(head, result):
    is_lesion = load_voxels(result.structures) == LABELS["left_putamen"]
    actual = segment(head, lesion_mask=make_like_image(np.uint8(is_lesion), head))
    assert not load_voxels(actual.structures)[is_lesion].any()
    assert actual.structure_volumes["left_putamen"] < 0.2 * result.structure_volumes["left_putamen"]
    lost_ml = (
        result.facts["RegionVolumes"]["deep_grey"] - actual.facts["RegionVolumes"]["deep_grey"]
    )
    # The mask's rim of partly covered voxels is excluded too
    assert 1 <= lost_ml / result.structure_volumes["left_putamen"] < 1.5
    expected = result.structure_volumes["right_putamen"]
    assert actual.structure_volumes["right_putamen"] == pytest.approx(expected, rel=0.05)


def test_a_lesion_joins_the_region_around_it_unless_it_is_a_cavity():
    classes, image = np.zeros((11, 96, 16, 16), np.uint8), np.ones((96, 16, 16), np.float32)
    regions = Region.CEREBRAL_WM, Region.BRAINSTEM, Region.CEREBRAL_CORTEX, Region.VENTRICLES
    for index, (region, intensity) in enumerate(zip(regions, (1, 1, 0.7, 0.2), strict=True)):
        slab = slice(24 * index, 24 * index + 24)
        classes[region, slab], image[slab] = 255, intensity
    lesions = [5, 15, 37], 7, 7
    classes[:, *lesions], classes[LESION_INDEX, *lesions], image[lesions] = 0, 255, (0.7, 0.2, 0.7)
    prior = build_prior(classes, image)[:, *lesions]
    expected = [Region.CEREBRAL_WM, Region.OUTER_CSF, Region.BRAINSTEM]
    assert prior[: Subclass.LESION].argmax(axis=0).tolist() == expected
    assert prior[Subclass.LESION].tolist() == [255, 0, 255]


def test_a_format_1_model_gives_a_prior_of_regions_alone(head):
    from brainseg_bids.methods import resolve_settings
    from brainseg_bids.pipeline import run_stages

    settings = resolve_settings("unet", model=FORMAT_1_MODEL)
    names = ["conform", "locate", "predict_prior"]
    values = run_stages(names, {"t1w": head, "settings": settings, "threads": 1})
    assert values["prior"].shape[3] == len(Region) + 1
    assert values["structure_prior"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "fcm"}, "fcm needs a T1w"),
        ({"mask": "morphology"}, "mask=morphology needs a T1w"),
        ({"settings": {"prior": "flat"}}, "prior=flat needs a T1w"),
        ({"t2w": "t2w.nii"}, "t2w needs a T1w"),
    ],
)
def test_options_that_assume_a_t1w_are_refused(head, options, message):
    with pytest.raises(InputError, match=message):
        segment(head, contrast="FLAIR", **options)

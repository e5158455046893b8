"""Targets and patches of real scans. PyTorch is imported within the tests."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from brainseg_bids.bids.labelled import find_training_files
from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid
from brainseg_bids.labels import Region
from brainseg_bids.networks.contract import LESION_INDEX, SPECS
from brainseg_bids.synthesis.head import load_head
from tests.helpers import load_voxels, make_like_image, write_dataset

pytestmark = pytest.mark.training
SPEC = SPECS["tissue"]


@pytest.fixture(scope="module")
def slab_scan():
    """Bright WM at low x, which is the left side, cortex at high x, and a lesion at high z.

    The targets lie on a grid that is shifted by 8 voxels.
    """
    from brainseg_bids.training.scans import LabeledScan

    x, _, z = np.indices((64,) * 3)
    classes = np.zeros((72, 64, 64, len(SPEC.classes)), np.uint8)
    classes[:40, ..., Region.CEREBRAL_WM] = classes[40:, ..., Region.CEREBRAL_CORTEX] = 255
    structures = np.zeros((36, 32, 32, 14), np.uint8)
    structures[..., 0] = structures[:20, ..., 12] = structures[20:, ..., 13] = 255
    to_targets = np.eye(4)
    to_targets[0, 3] = 8
    return LabeledScan(
        contrast="T1w",
        image=np.where(z >= 36, 0.25, np.where(x < 32, 1, 0.5)).astype(np.float32)[..., None],
        lesions=np.uint8(255 * (z >= 36))[..., None],
        classes=classes,
        structures=structures,
        to_targets=to_targets,
        weight=1,
        frequency=1,
        center=np.full(3, 31.5),
        patch_centers=(np.full((1, 3), 32),) * 3,
        lesion_centers=np.zeros((0, 3)),
        lesion_probability=0,
    )


@pytest.mark.parametrize("seed", range(8))
def test_a_patch_keeps_its_targets_in_any_pose(slab_scan, seed):
    from brainseg_bids.training.scans import sample_scan_patch

    patch = sample_scan_patch(np.random.default_rng(seed), slab_scan, SPEC, 24, (1, 0, 0))
    fractions = patch["fractions"]
    expected = fractions[4] + 0.5 * fractions[1] + 0.25 * fractions[LESION_INDEX]
    np.testing.assert_allclose(patch["image"], expected, atol=1e-3)
    left, right = patch["structures"][-2:].sum(axis=(2, 3))
    assert np.average(range(12), weights=left) < np.average(range(12), weights=right)


def test_every_step_has_synthetic_and_real_patches(slab_scan, map_directory):
    from brainseg_bids.training.batches import iterate_steps
    from brainseg_bids.training.config import CONFIGS

    config = replace(CONFIGS["tissue"], patch_size=16, batch_size=1, scan_batch_size=2)
    subjects = [slab_scan, load_head(map_directory / "0.nii")]
    steps = list(iterate_steps(config, subjects, 0, range(3), "cpu", 0))
    assert [(len(a["materials"]), len(b["image"])) for a, b in steps] == [(1, 2), (1, 2), (1, 1)]
    assert all("pair_matrix" in batch for batch in steps[2])


def test_alignment_recovers_a_known_affine():
    from brainseg_bids.training.alignment import align_tissues

    rng, shape = np.random.default_rng(0), (56, 56, 56)
    is_brain = np.linalg.norm(np.indices(shape) - 27.5, axis=0) < 20
    pattern = ndimage.gaussian_filter(rng.normal(size=shape), 2.5) > 0
    moving = np.float32([pattern, ~pattern]) * is_brain
    expected = np.array([[1.05, 0.06, 0, -2], [-0.06, 1, 0, 3], [0, 0, 0.95, 1], [0, 0, 0, 1]])
    fixed = np.array([ndimage.affine_transform(m, expected, order=1) for m in moving])
    grid = Grid(shape, np.eye(4))
    actual, correlation = align_tissues(fixed, grid, moving, grid)
    assert np.abs((actual - expected) @ [[15, 40], [40, 15], [20, 30], [1, 1]]).max() < 0.3
    assert correlation > 0.99


def load_scans(directory, contrast):
    from brainseg_bids.training.command import TrainingData
    from brainseg_bids.training.targets import load_labeled_scans

    (files,) = find_training_files(directory, directory, "bids", (contrast,))
    return load_labeled_scans(files, (contrast,), TrainingData().select_teachers(), "bids", 1)


def test_structures_without_sides_replace_the_teachers(head, result, tmp_path):
    labels = load_voxels(result.structures).copy()
    for left, right in (10, 49), (11, 50), (12, 51), (13, 52), (17, 53), (18, 54), (26, 58):
        labels[labels == right] = left
    # A protocol with a smaller thalamus
    is_thalamus = labels == 10
    labels[is_thalamus & ~ndimage.binary_erosion(is_thalamus)] = 2
    images = {"sub-a_T1w.nii": head, "sub-a_structures.nii": make_like_image(labels, head)}
    write_dataset(tmp_path, images)
    (scan,) = load_scans(tmp_path, "T1w")
    thalamus = np.kron(scan.structures[..., 3] / 255, np.ones((2, 2, 2))) * scan.classes[..., 2]
    expected_mm3 = np.sum(labels == 10) * 1000 * Grid.from_image(head).voxel_ml
    assert thalamus.sum() / 255 == pytest.approx(expected_mm3, rel=0.04)
    assert expected_mm3 < 0.85 * is_thalamus.sum() * 1000 * Grid.from_image(head).voxel_ml
    assert np.abs(scan.classes.sum(axis=3, dtype=int) - 255).max() < 6


def test_a_t2w_learns_from_its_t1w_and_its_lesion_mask(anatomy, tmp_path):
    from brainseg_bids.training.scans import sample_scan_patch

    phantom = anatomy.simulate_scan(stripped=True)
    t2w = phantom.scans["T2w"]
    lesions = np.uint8(ndimage.binary_erosion(load_voxels(phantom.dseg) == 2, iterations=6))
    images = {
        "sub-a_T1w.nii": phantom.scans["T1w"],
        "sub-a_T2w.nii": make_like_image(np.roll(load_voxels(t2w), 5, 1), t2w),
        "sub-a_lesions.nii": make_like_image(np.roll(lesions, 5, 1), t2w),
    }
    write_dataset(tmp_path, images)
    (scan,) = load_scans(tmp_path, "T2w")
    assert scan.weight == 1
    assert scan.lesions.sum() / 255 == pytest.approx(lesions.sum(), rel=0.01)
    for seed in range(3):
        patch = sample_scan_patch(np.random.default_rng(seed), scan, SPEC, 48, (1, 0, 0))
        white = patch["fractions"][[Region.CEREBRAL_WM, LESION_INDEX]].sum(axis=0) > 0.9
        # The phantom's T2w has GM at over 1.2 times WM
        assert np.mean(patch["image"][white] < 1.15) > 0.9


def test_a_lesion_mask_on_another_grid_is_refused(head, tmp_path):
    mask = Grid((8, 8, 8), np.eye(4)).make_image(np.eye(8, dtype=np.uint8)[None].repeat(8, 0))
    write_dataset(tmp_path, {"sub-a_FLAIR.nii": head, "sub-a_lesions.nii": mask})
    with pytest.raises(InputError, match="not that of any of its scans"):
        load_scans(tmp_path, "FLAIR")


def test_a_false_lesion_becomes_the_teachers_next_class():
    from brainseg_bids.training.scans import replace_lesions

    fractions = np.zeros((len(SPEC.classes), 4))
    # A false lesion in the vermis, a certain false one, a missed one, and an ignored voxel
    fractions[LESION_INDEX] = 0.6, 1, 0, 0
    fractions[Region.CEREBELLAR_GM, 0], fractions[Region.CEREBRAL_CORTEX, 2] = 0.4, 1
    replace_lesions(fractions, np.array([0, 0, 0.75, 0]))
    assert fractions[Region.CEREBELLAR_GM, 0] > 0.98
    assert fractions[Region.CEREBRAL_WM, 1] == pytest.approx(1)
    assert fractions[[Region.CEREBRAL_CORTEX, LESION_INDEX], 2] == pytest.approx([0.25, 0.75])
    assert fractions.sum(axis=0) == pytest.approx([1, 1, 1, 0])

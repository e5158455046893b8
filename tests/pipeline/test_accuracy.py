"""Accuracy on seeded phantoms.

The ``phantom`` fixture is drawn from a snapshot of the default method's output, so it tests
recovery from noise and bias only. The last test has an independent truth.
"""

import nibabel as nb
import numpy as np
import pytest
from nibabel.processing import resample_from_to
from scipy import ndimage
from skimage.filters import threshold_multiotsu

from brainseg_bids import segment
from brainseg_bids.bids.demo import DEMO_HEAD
from brainseg_bids.labels import Region, Tissue
from brainseg_bids.pipeline import run_stages
from brainseg_bids.settings import Settings
from tests.helpers import compute_dice, load_voxels


@pytest.fixture(scope="module")
def phantom(anatomy):
    return anatomy.simulate_scan(noise=3, bias=40, seed=1)


@pytest.fixture(scope="module")
def phantom_result(phantom):
    return segment(phantom.scans["T1w"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tissue", "min_dice"), [(Tissue.GM, 0.97), (Tissue.WM, 0.97), (Tissue.CSF, 0.9)]
)
def test_labels_of_the_snapshot_phantom(tissue, min_dice, phantom_result, phantom):
    ranked = np.sort(load_voxels(phantom.fractions), axis=-1)
    is_unambiguous = (ranked[..., 2] > ranked[..., 1]) | (ranked[..., 2] == 0)
    labels, expected = (
        load_voxels(phantom_result.dseg)[is_unambiguous],
        load_voxels(phantom.dseg)[is_unambiguous],
    )
    assert compute_dice(labels == tissue, expected == tissue) > min_dice


@pytest.mark.slow
@pytest.mark.parametrize("tissue", [Tissue.GM, Tissue.WM])
def test_fractions_and_volumes_of_the_snapshot_phantom(tissue, phantom_result, phantom):
    expected = load_voxels(phantom.fractions)[..., tissue - 1]
    errors = (load_voxels(phantom_result.probseg[tissue.name]) - expected)[
        load_voxels(phantom.mask) > 0
    ]
    assert np.sqrt(np.mean(errors**2)) < 0.09
    assert phantom_result.volumes[tissue.name] == pytest.approx(expected.sum() / 1000, rel=0.015)


@pytest.mark.slow
def test_mask_and_bias_field_of_the_snapshot_phantom(phantom_result, phantom):
    assert compute_dice(load_voxels(phantom_result.mask) > 0, load_voxels(phantom.mask) > 0) > 0.98
    brain = np.isin(load_voxels(phantom.dseg), (Tissue.GM, Tissue.WM))
    ratio = load_voxels(phantom_result.biasfield)[brain] / load_voxels(phantom.fields["T1w"])[brain]
    assert ratio.std() / ratio.mean() < 0.01
    product = load_voxels(phantom_result.preproc) * load_voxels(phantom_result.biasfield)
    np.testing.assert_allclose(product, load_voxels(phantom.scans["T1w"]), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("coordinates", "region"),
    [
        ((25, 6, 0), Region.DEEP_GREY),
        ((-12, -18, 8), Region.DEEP_GREY),
        ((-28, -10, 30), Region.CEREBRAL_WM),
        ((0, -26, -32), Region.BRAINSTEM),
        ((20, -46, -35), Region.CEREBELLAR_WM),
        ((-38, -66, -30), Region.CEREBELLAR_GM),
        ((-4, 10, 12), Region.VENTRICLES),
        ((-38, 8, -2), Region.CEREBRAL_CORTEX),
        ((32, 56, -36), 0),
        ((0, -60, -70), 0),
    ],
)
def test_landmarks_of_the_real_demo_head(coordinates, region, demo_result):
    """The coordinates are in MNI space, to which the demo head is aligned."""
    voxel = np.linalg.solve(demo_result.regions.affine, [*coordinates, 1])[:3].round().astype(int)
    neighborhood = load_voxels(demo_result.regions)[
        tuple(slice(max(n - 1, 0), n + 2) for n in voxel)
    ]
    assert np.bincount(neighborhood.ravel()).argmax() == region


@pytest.mark.slow
def test_region_volumes_match_the_region_map(demo_result):
    """Each voxel's fraction of a tissue is counted toward the nearest region of that tissue."""
    regions = load_voxels(demo_result.regions)[::2, ::2, ::2]
    for tissue in Tissue:
        members = [region for region in Region if region.tissue is tissue]
        _, nearest = ndimage.distance_transform_edt(~np.isin(regions, members), return_indices=True)
        fractions = load_voxels(demo_result.probseg[tissue.name])[::2, ::2, ::2]
        expected_ml = np.bincount(regions[tuple(nearest)].ravel(), fractions.ravel()) * 8 / 1000
        for region in members:
            actual_ml = demo_result.facts["RegionVolumes"][region.label]
            assert actual_ml == pytest.approx(expected_ml[region], rel=0.1), region


@pytest.mark.slow
def test_accuracy_against_an_independent_truth():
    """The truth is scikit-image's multi-Otsu labeling of the demo head, inside a mask from
    morphology. No network and no code of the default method contributes to it.
    """
    image = nb.load(DEMO_HEAD)
    voxels = image.get_fdata(dtype=np.float32)
    values = run_stages(["conform", "morphology_mask"], {"t1w": image, "settings": Settings()})
    mask = resample_from_to(values["mask"], image, order=0).get_fdata() > 0
    ranks = np.digitize(voxels, threshold_multiotsu(voxels[mask]))
    expected = np.array([Tissue.CSF, Tissue.GM, Tissue.WM])[ranks] * mask

    signals = np.array([0.3, 0.68, 1], np.float32) * np.median(voxels[expected == Tissue.WM])
    ideal = ndimage.gaussian_filter(np.where(mask, signals[ranks], voxels), 0.5)
    bias_field = np.linspace(0.85, 1.15, voxels.shape[1], dtype=np.float32)[:, None]
    noise = np.random.default_rng(0).normal(0, 0.03 * signals[-1], (2, *voxels.shape))
    scan = np.hypot(ideal * bias_field + noise[0], noise[1]).astype(np.float32)

    actual = load_voxels(segment(nb.Nifti1Image(scan, image.affine)).dseg)
    for tissue, min_dice in (Tissue.GM, 0.945), (Tissue.WM, 0.96):
        assert compute_dice(actual == tissue, expected == tissue) > min_dice

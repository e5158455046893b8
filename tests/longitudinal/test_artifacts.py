"""Slight motion is told from noise and lesions, in a real head."""

import nibabel as nb
import numpy as np
import pytest
from scipy import fft

from brainseg_bids.bids.demo import DEMO_HEAD
from brainseg_bids.image.grids import Grid, resample_volume
from brainseg_bids.image.morphology import make_slices
from brainseg_bids.longitudinal.artifacts import find_motion_and_blur
from brainseg_bids.synthesis.phantom import DEMO_ANATOMY
from tests.helpers import load_voxels

SLAB = np.s_[:180, :216, 92:124]


def simulate_motion(voxels, shift_mm, rng):
    """Shift the head within its slices, anew for every three phase-encoding steps along y."""
    x_shifts, y_shifts = np.repeat(rng.normal(0, shift_mm, (2, voxels.shape[1] // 3)), 3, axis=1)
    x_frequencies, y_frequencies = map(fft.fftfreq, voxels.shape[:2])
    cycles = np.outer(x_frequencies, x_shifts) + y_frequencies * y_shifts
    spectrum = fft.fft2(voxels, axes=(0, 1)) * np.exp(2j * np.pi * cycles)[..., None]
    return np.abs(fft.ifft2(spectrum, axes=(0, 1)))


@pytest.mark.parametrize(
    ("shift_mm", "noise", "lesion_count", "expected"),
    [(0.3, 0.02, 0, True), (0, 0.05, 0, False), (0, 0.02, 30, False)],
    ids=["motion", "noise", "new lesions"],
)
def test_only_motion_gives_a_warning(shift_mm, noise, lesion_count, expected):
    grids = (Grid.from_image(nb.load(path)) for path in (DEMO_ANATOMY, DEMO_HEAD))
    labels = resample_volume(load_voxels(DEMO_ANATOMY), *grids, order=0)[SLAB]
    head = np.float32(load_voxels(DEMO_HEAD)[SLAB])
    fractions = np.float32([np.isin(labels, tissue) for tissue in ((3, 42), (2, 41), (24,))])
    # A border voxel holds both tissues
    fractions = (fractions + np.roll(fractions, 1, axis=1)) / 2
    rng, sigma = np.random.default_rng(0), noise * np.median(head[labels == 2])
    visits = {"a": head, "b": simulate_motion(head, shift_mm, rng)}
    for corner in rng.choice(np.argwhere(fractions[1] == 1), lesion_count):
        visits["b"][make_slices(corner, corner + 6)] *= 0.7
    noisy = {name: np.float32(rng.normal(voxels, sigma)) for name, voxels in visits.items()}
    warnings = find_motion_and_blur(noisy, fractions)
    assert ["as from motion" in warning for warning in warnings] == [True] * expected

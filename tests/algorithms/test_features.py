"""Wavelet bands, and the choice among them."""

import numpy as np
import pytest
import pywt
from scipy import ndimage

from brainseg_bids.algorithms import selection
from brainseg_bids.algorithms.wavelets import Band, list_bands


@pytest.mark.parametrize("wavelet", ["haar", "db3", "sym4", "bior2.2"])
def test_every_band_of_an_impulse_is_centered_on_it(wavelet):
    impulse = np.zeros((72, 72, 72), np.float32)
    impulse[35, 36, 37] = 1
    for band in list_bands(3, 3, every_approximation=True):
        center = ndimage.center_of_mass(band.filter_volume(impulse, wavelet) ** 2)
        assert center == pytest.approx((35, 36, 37), abs=0.51), band.name


@pytest.mark.parametrize("axes", [2, 3])
def test_bands_are_pywavelets_own_but_for_shift_and_scale(axes):
    volume = np.zeros((48, 48, 48), np.float32)
    volume[20:28, 20:28, 20:28] = np.random.default_rng(0).random((8, 8, 8))
    levels = pywt.swtn(volume, "db3", 2, axes=range(axes))[::-1]
    for band in list_bands(2, axes, every_approximation=False):
        key = band.passes.replace("L", "a").replace("H", "d")
        expected = levels[band.level - 1][key] / 2 ** (axes * band.level / 2)
        actual = band.filter_volume(volume, "db3")
        shift = np.subtract(*(np.unravel_index(v.argmax(), v.shape) for v in (actual, expected)))
        assert np.allclose(actual, np.roll(expected, shift, (0, 1, 2)), atol=1e-5), band.name


def test_a_stride_samples_the_same_band():
    volume = np.random.default_rng(0).random((20, 21, 22), np.float32)
    for band in (Band("LHL", 2), Band("HL", 1), Band("LLL", 0)):
        assert np.allclose(
            band.filter_volume(volume, "db3", 3),
            band.filter_volume(volume, "db3")[::3, ::3, ::3],
            atol=1e-6,
        )


def test_the_paper_has_seven_bands():
    names = {band.name for band in list_bands(2, 2, every_approximation=False)}
    assert names == {"LL2", "LH1", "HL1", "HH1", "LH2", "HL2", "HH2"}


@pytest.mark.parametrize("seed", range(5))
def test_mrms_follows_maji_and_roy(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(rng.normal(size=(15, 1)), rng.uniform(0.2, 2, (15, 1)), (15, 200))

    def compute_energy(*members):
        return features[list(members)].var()

    expected = [max(range(15), key=compute_energy)]
    while len(expected) < 4:
        merits = {
            j: compute_energy(j)
            + np.mean([compute_energy(i, j) - compute_energy(i) for i in expected])
            for j in range(15)
            if j not in expected
        }
        expected.append(max(merits, key=merits.get))
    assert selection.select_by_mrms(features) == expected


def test_mutual_information_keeps_the_strongest_of_each_cluster():
    a, b, c = np.random.default_rng(0).normal(size=(3, 4000))
    # A square depends on its root, though they are uncorrelated
    features = np.stack([a, 3 * a, -a, 5 * b**2, b, c, 2 * c])
    assert sorted(selection.select_by_mutual_information(features)) == [1, 3, 6]

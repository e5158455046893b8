"""Outlier detection on simulated values with known outliers."""

import numpy as np
import pytest

from brainseg_bids.group.outliers import OUTLIER_RULES, encode_levels, encode_numbers, find_outliers


def simulate_study(scan_count, seed=0):
    """Return GM volumes that depend on every covariate, with 2% noise, and the covariates."""
    random = np.random.default_rng(seed)
    age, head = random.uniform(20, 85, scan_count), random.normal(0, 0.1, scan_count)
    site, sex = random.integers(3, size=scan_count), random.integers(2, size=scan_count)
    effects = head - 0.004 * (age - 50) + 0.08 * (site == 2) + 0.03 * sex
    covariates = {
        "head size": encode_numbers(head),
        "age": encode_numbers(age, quadratic=True),
        "site": encode_levels(site.astype(str)),
        "sex": encode_levels(sex.astype(str)),
    }
    return 650 * np.exp(effects + random.normal(0, 0.02, scan_count)), covariates


def test_covariates_reveal_an_outlier_within_the_population_range():
    values, covariates = simulate_study(200)
    index = int(np.argsort(values)[150])
    expected = values[index]
    values[index] *= 0.82
    assert find_outliers(values, {}, OUTLIER_RULES["gm_ml"]) == {}
    actual = find_outliers(values, covariates, OUTLIER_RULES["gm_ml"])
    assert list(actual) == [index]
    assert actual[index].expected == pytest.approx(expected, rel=0.05)
    assert actual[index].covariates == tuple(covariates)


def test_a_small_site_with_an_offset_is_not_flagged():
    values = 650 * np.random.default_rng(0).lognormal(0, 0.02, 60)
    values[:8] *= 1.25
    sites = {"site": encode_levels(["b"] * 8 + ["a"] * 52)}
    assert len(find_outliers(values, {}, OUTLIER_RULES["gm_ml"])) == 8
    assert find_outliers(values, sites, OUTLIER_RULES["gm_ml"]) == {}


def test_a_scan_without_a_covariate_is_judged_without_it():
    values, covariates = simulate_study(200)
    extremes = np.argsort(covariates["head size"][:, 0])[[10, -10]]
    covariates["head size"][extremes] = np.nan
    assert find_outliers(values, covariates, OUTLIER_RULES["gm_ml"]) == {}
    values[extremes[0]] /= 2
    (outlier,) = find_outliers(values, covariates, OUTLIER_RULES["gm_ml"]).values()
    assert outlier.covariates == ("age", "site", "sex")


@pytest.mark.parametrize("spread", [0, 0.0001])
@pytest.mark.parametrize(("value", "expected"), [(0.043, []), (0.1, [10])])
def test_a_negligible_difference_is_not_an_outlier(spread, value, expected):
    values = np.append(0.04 + spread * np.arange(10), value)
    assert list(find_outliers(values, {}, OUTLIER_RULES["prior_disagreement"])) == expected


@pytest.mark.parametrize("scan_count", [8, 11, 30, 60, 300])
def test_few_clean_scans_are_flagged(scan_count):
    studies = [simulate_study(scan_count, seed) for seed in range(3000 // scan_count)]
    count = sum(len(find_outliers(*study, OUTLIER_RULES["gm_ml"])) for study in studies)
    assert count / 3000 < 0.005


def test_too_few_scans_have_no_outliers():
    assert find_outliers(np.array([600.0] * 6 + [60, np.nan]), {}, OUTLIER_RULES["gm_ml"]) == {}

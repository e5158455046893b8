"""Find values that lie far from what a robust regression on covariates predicts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from brainseg_bids.qc.definitions import MAD_TO_SD, STRUCTURE_VOLUMES

OUTLIER_SDS = 3.5
# The MAD of fewer values is too imprecise
MIN_OUTLIER_SCAN_COUNT = 8
# Covariates are used, and the structures screened, from this many scans
MIN_ADJUSTED_SCAN_COUNT = 30
MIN_SCANS_PER_PARAMETER = 8
# A sex or site with fewer scans gets no parameter, which would absorb its scans' deviations
MIN_LEVEL_SCAN_COUNT = 5
_MIN_QUADRATIC_SCAN_COUNT = 100
# The limit is OUTLIER_SDS * (1 + this / degrees of freedom), for the scale's sampling error
_SMALL_SAMPLE_CORRECTION = 6
# Huber's constant for 95% efficiency on normal data, in standard deviations
_HUBER_THRESHOLD = 1.345
_ITERATION_COUNT = 8
_TRIM_SDS = 5


class OutlierRule(NamedTuple):
    """The smallest difference from the expected value that matters. Both limits must be exceeded.

    Attributes
    ----------
    min_ratio
        As a fraction of the expected value.
    min_difference
        In the value's units.
    scales_with_head
        Whether head size is a covariate.
    """

    min_ratio: float = 0
    min_difference: float = 0
    scales_with_head: bool = False


OUTLIER_RULES = {
    "gm_ml": OutlierRule(0.1, scales_with_head=True),
    "wm_ml": OutlierRule(0.1, scales_with_head=True),
    "csf_ml": OutlierRule(0.2, scales_with_head=True),
    "brain_ml": OutlierRule(0.1, scales_with_head=True),
    "intracranial_ml": OutlierRule(0.15),
    "gm_of_brain": OutlierRule(min_difference=0.04),
    "cjv": OutlierRule(0.25),
    "cnr": OutlierRule(0.3),
    "snr_wm": OutlierRule(0.3),
    "noise": OutlierRule(min_difference=0.06),
    "inu_range": OutlierRule(min_difference=0.2),
    "prior_disagreement": OutlierRule(min_difference=0.03),
}
STRUCTURE_OUTLIER_RULES = dict.fromkeys(STRUCTURE_VOLUMES, OutlierRule(0.25, 0.3, True))


class Outlier(NamedTuple):
    """A ``value``, the ``expected`` one, and the names of the ``covariates`` that predict it."""

    value: float
    expected: float
    covariates: tuple[str, ...]


def encode_numbers(values: Sequence[float | None], *, quadratic: bool = False) -> np.ndarray:
    """Encode a numeric covariate as standardized regressors.

    Returns
    -------
    ndarray, shape (scan_count, regressor_count)
        NaN where a value is None. There is a squared term if ``quadratic`` and the study is large
        enough, and there is no regressor if the values do not vary.
    """
    column = np.array(values, float)
    known = column[np.isfinite(column)]
    if len(np.unique(known)) < 2:
        return np.empty((len(column), 0))
    column = (column - known.mean()) / known.std()
    if quadratic and len(known) >= _MIN_QUADRATIC_SCAN_COUNT:
        return np.column_stack([column, column**2])
    return column[:, None]


def encode_levels(values: Sequence[str | None]) -> np.ndarray:
    """Encode a categorical covariate as indicators of every level but the first.

    Returns
    -------
    ndarray, shape (scan_count, regressor_count)
        NaN where a value is None, or its level has fewer than ``MIN_LEVEL_SCAN_COUNT`` scans.
    """
    names = np.array([value or "" for value in values])
    levels, codes, counts = np.unique(names, return_inverse=True, return_counts=True)
    is_common = (counts >= MIN_LEVEL_SCAN_COUNT) & (levels != "")
    indicators = (codes[:, None] == np.flatnonzero(is_common)[1:]).astype(float)
    indicators[~is_common[codes]] = np.nan
    return indicators


def find_outliers(
    values: np.ndarray, covariates: Mapping[str, np.ndarray], rule: OutlierRule
) -> dict[int, Outlier]:
    """Find the scans whose value is far from the one that their covariates predict.

    A scan that lacks a covariate is tested against a model without that covariate.

    Parameters
    ----------
    values : ndarray, shape (scan_count,)
        NaN where unknown.
    covariates : dict of ndarrays, shape (scan_count, regressor_count)
        By name, the most important first. NaN where unknown.
    rule
        The smallest difference that counts.

    Returns
    -------
    dict
        The outliers, by index into ``values``.
    """
    is_known = np.isfinite(values)
    if is_known.sum() < MIN_OUTLIER_SCAN_COUNT:
        return {}
    # Volumes and ratios vary in proportion to their size, so they are fitted as logarithms
    offset = max(rule.min_difference, 1e-3)
    response = np.log(values.clip(0) + offset) if rule.min_ratio else values
    available = {
        name: np.isfinite(regressors).all(axis=1)
        for name, regressors in covariates.items()
        if regressors.shape[1]
    }
    patterns = sum((has << bit for bit, has in enumerate(available.values())), 0 * is_known)
    outliers = {}
    for pattern in np.unique(patterns[is_known]):
        is_tested = is_known & (patterns == pattern)
        names, is_fitted, design = [], is_known, np.ones((len(values), 1))
        for name, has_covariate in available.items():
            parameter_count = design.shape[1] + covariates[name].shape[1]
            required_count = max(MIN_ADJUSTED_SCAN_COUNT, MIN_SCANS_PER_PARAMETER * parameter_count)
            is_usable = is_fitted & has_covariate
            if has_covariate[is_tested].all() and is_usable.sum() >= required_count:
                names.append(name)
                is_fitted, design = is_usable, np.hstack([design, covariates[name]])
        coefficients, limit = _fit_robust_regression(design[is_fitted], response[is_fitted])
        predicted = design @ coefficients
        for index in np.flatnonzero(is_tested & (abs(response - predicted) > limit)):
            expected = np.exp(predicted[index]) - offset if rule.min_ratio else predicted[index]
            if abs(values[index] - expected) > max(rule.min_difference, rule.min_ratio * expected):
                outliers[int(index)] = Outlier(float(values[index]), float(expected), tuple(names))
    return outliers


def _fit_robust_regression(design: np.ndarray, response: np.ndarray) -> tuple[np.ndarray, float]:
    """Return Huber's regression coefficients, and the absolute residual of an outlier."""
    scan_count, parameter_count = design.shape
    coefficients = np.zeros(parameter_count)
    coefficients[0] = np.median(response)
    residuals = abs(response - coefficients[0])
    for _ in range(_ITERATION_COUNT if parameter_count > 1 else 0):
        threshold = max(_HUBER_THRESHOLD * MAD_TO_SD * np.median(residuals), 1e-9)
        weighted = design.T * (threshold / np.maximum(residuals, threshold))
        # lstsq accepts collinear covariates, such as a site with one sex only
        coefficients = np.linalg.lstsq(weighted @ design, weighted @ response)[0]
        residuals = abs(response - design @ coefficients)
    # The RMS without gross deviations is as robust as the MAD, and more precise
    inliers = residuals[residuals <= _TRIM_SDS * MAD_TO_SD * np.median(residuals)]
    correction = 1 + _SMALL_SAMPLE_CORRECTION / (scan_count - parameter_count)
    return coefficients, OUTLIER_SDS * correction * float(np.sqrt(np.mean(inliers**2)))

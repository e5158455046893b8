"""The sentences of exceeded limits."""

import pytest

from brainseg_bids.limits import check_limits, format_exceeding


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("cortex_asymmetry", 0.1234, "differ by 12.3% (limit 12%)."),
        ("cortex_asymmetry", 0.12004, "differ by 12.004% (limit 12%)."),
        ("cortex_asymmetry", 0.2, "differ by 20% (limit 12%)."),
        ("brain_ml", 599.8, "hold 599.8 mL (minimum 600 mL)."),
        ("cjv", 0.90004, "is 0.90004 (limit 0.9)."),
    ],
)
def test_a_value_has_the_digits_that_tell_it_from_its_limit(name, value, expected):
    (warning,) = check_limits({name: value})
    assert warning.endswith(expected)


@pytest.mark.parametrize(
    ("value", "bound", "spec", "expected"),
    [
        (1.62, 1.6, ".1f", "1.62"),
        (0.4996, 0.5, ".0%", "49.96%"),
        (8.501, 8.5, ".3g", "8.501"),
        (0.5, 0.5, ".2f", "0.50"),
        (float("nan"), 0.6, ".2f", "nan"),
    ],
)
def test_any_message_can_tell_a_value_from_its_bound(value, bound, spec, expected):
    assert format_exceeding(value, bound, spec) == expected

"""The filter file, compared with pybids."""

import pytest
from bids import BIDSLayout
from bids.layout import Query as PybidsQuery

from brainseg_bids.errors import UsageError
from tests.bids.discovery import find_inputs


@pytest.mark.parametrize(
    "conditions",
    [
        {"reconstruction": "*"},
        {"reconstruction": None},
        {"reconstruction": ["norm", None], "session": "b"},
        {"run": 2},
        {"run": "2", "extension": "nii.gz"},
        {"reconstruction": "^NO", "regex_search": True},
        {"MagneticFieldStrength": 3},
        {"MagneticFieldStrength": [1.5], "Manufacturer": "GE"},
    ],
)
def test_filters_select_what_pybids_selects(conditions, make_dataset):
    root = make_dataset(
        "sub-1_ses-a_T1w", "sub-1_ses-b_T1w", "sub-1_ses-b_rec-norm_T1w", "sub-2_run-02_T1w"
    )
    (root / "T1w.json").write_text('{"MagneticFieldStrength": 1.5, "Manufacturer": "GE"}')
    (root / "sub-2/anat/sub-2_run-02_T1w.json").write_text('{"MagneticFieldStrength": 3}')
    pybids_conditions = {"extension": ".nii.gz"} | {
        name: PybidsQuery.ANY if value == "*" else value for name, value in conditions.items()
    }
    expected = {
        file.filename.partition("_T1w")[0] for file in BIDSLayout(root).get(**pybids_conditions)
    }
    assert 0 < len(expected) < 4
    assert set(find_inputs(root, filters={"t1w": conditions})) == expected


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"t1": {"session": "a"}}, "unknown key 't1'"),
        ({"session": "a"}, "unknown key 'session'"),
        ({"t1w": {"acq": "x"}}, "'acq' is neither"),
        ({"flair": {"color": "red"}}, "'color' is neither"),
        ({"t1w": ["a"]}, "expected an object"),
        ({"t1w": {"session": "(", "regex_search": True}}, "session is"),
    ],
)
def test_invalid_filters_are_refused(filters, message, make_dataset):
    with pytest.raises(UsageError, match=message):
        find_inputs(make_dataset("sub-1_T1w"), filters=filters)


def test_filters_for_other_apps_are_accepted(make_dataset):
    assert find_inputs(make_dataset("sub-1_T1w"), filters={"bold": {"task": "rest"}, "fmap": {}})

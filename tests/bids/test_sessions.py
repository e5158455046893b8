import pytest

from brainseg_bids.bids.ages import Age
from brainseg_bids.bids.sessions import (
    Session,
    compute_interval_years,
    read_scan_times,
    sort_sessions,
)


def make_session(time=None, age=None):
    return Session(time, None if age is None else Age(str(age)))


@pytest.mark.parametrize(
    "sessions",
    [
        {"b": ("2020-03-01 23:00:00",), "a": ("2020-03-01T23:30:00",)},
        {"d0129": (), "d1234": (), "d2001": (), "d10400": ()},
        {"b": ("1925-01-01T15:10:00", 54), "a": ("1925-01-01T09:30:00", 63)},
        {"b": ("1911-08-03", 54), "a": ("1904-02-17", 63)},
        {"1": ("2000-01-01T15:10:00",), "2": ("2000-01-01T09:30:00",)},
        {"b": (None, 88), "a": (None, 89)},
        {"b": ("2020-01-02T01:00:00+09:00",), "a": ("2020-01-01T20:00:00Z",)},
        {"b": ("20191231",), "a": ("2020-01-05T10:00:00.5Z",)},
        {"pre": (None, 9.5), "post": (None, 10)},
        {"pre": ("02/01/2020", 9), "post": ("01/02/2021", 10)},
        {"1": (None, 30), "2": (None, 30), "10": (None, 31)},
        {"V2": (), "v10": ()},
        {"6mo": (), "12mo": ()},
        {"20191231": (), "20200101": ()},
        {"2019": (), "2021": ()},
    ],
)
def test_sessions_are_sorted_chronologically(sessions):
    shuffled = {label: make_session(*sessions[label]) for label in reversed(sessions)}
    assert sort_sessions(shuffled) == (list(sessions), "")


@pytest.mark.parametrize(
    "sessions",
    [
        {"pre": (), "post": ()},
        {"baseline": (), "1": ()},
        {"3T": (), "7T": ()},
        {"site1": (), "site2": ()},
        {"1": (), "01": ()},
        {"6mo": (), "1yr": ()},
        {"31122019": (), "01012020": ()},
        {"191231": (), "200101": ()},
        {"a": ("02/01/2020",), "b": ("01/02/2020",)},
        {"a": ("2020-01-01",), "b": ("2020-01-01T10:00:00",)},
        {"a": ("2020-01-01T09:00:00",), "b": ("2020-01-01T10:00:00Z",)},
        {"a": ("2020-01-01", 30), "b": (None, 30)},
        {"a": ("2020-03-01", 40), "b": ("2021-03-01", 39)},
        {"a": ("1925-01-01T15:10:00",), "b": ("1925-01-01T09:30:00",)},
        {"a": (None, 89), "b": (None, 91)},
        {"1": ("2021-01-01",), "2": (), "3": ("2020-01-01",)},
    ],
)
def test_an_ambiguous_order_is_unknown(sessions):
    labels, warning = sort_sessions({label: make_session(*row) for label, row in sessions.items()})
    assert labels == []
    assert warning


def test_an_unreadable_scans_table_gives_a_warning_and_no_time(tmp_path, caplog):
    (tmp_path / "sub-1_scans.tsv").write_text("filename,acq_time\nanat/sub-1_T1w.nii,2020-01-01\n")
    assert read_scan_times(tmp_path) == {}
    assert "sub-1_scans.tsv" in caplog.text


@pytest.mark.parametrize(("ages", "expected"), [((None, None), "21"), ((40, 39), "12")])
def test_an_order_that_one_source_contradicts_has_a_warning(ages, expected):
    sessions = {"2": make_session("2020-03-01", ages[0]), "1": make_session("2021-03-01", ages[1])}
    labels, warning = sort_sessions(sessions)
    assert labels == list(expected)
    assert "ses-1 by acq_time" in warning
    assert "ses-2 by label" in warning


def test_values_that_cannot_be_read_are_named():
    warning = sort_sessions(
        {"a": make_session("31/03/2021"), "b": make_session(age="12,5")}
    ).warning
    assert "ses-a, 31/03/2021," in warning
    assert "ses-b, 12,5," in warning


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (("2020-03-01", 30), ("2022-03-01", 31), 730 / 365.25),
        (("1920-03-01",), ("1922-03-01",), 730 / 365.25),
        (("1925-01-01T15:10:00", 54), ("1925-01-01T09:30:00", 63), 9),
        (("1904-03-01", 54), ("1921-03-01", 56), 2),
        (("1925-01-01T09:30:00",), ("1925-01-01T15:10:00",), None),
        (("2020-03-01", 30), ("2021-03-01", 39), None),
        ((None, 85), (None, 89), None),
        ((None, 30), ("2020-03-01",), None),
    ],
)
def test_an_interval_comes_from_the_values_that_can_be_trusted(first, second, expected):
    actual = compute_interval_years(make_session(*first), make_session(*second))
    assert actual == pytest.approx(expected, abs=1e-4)

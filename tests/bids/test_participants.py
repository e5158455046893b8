"""Parsing of participants.tsv."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from brainseg_bids.bids.participants import Participants
from brainseg_bids.errors import InputError


def read_notes(directory, text):
    (directory / "participants.tsv").write_text(text, "utf-8")
    return [row.get("note", "") for row in Participants.read(directory).rows.values()]


def test_quotes_inside_a_cell_are_text(tmp_path):
    text = 'participant_id\tnote\nsub-1\tsaid "no"\nsub-2\t6\'1"\n'
    assert read_notes(tmp_path, text) == ['said "no"', "6'1\""]


@pytest.mark.parametrize(
    "notes", [['"mild" tremor'], ['"tall', "none", "6'1\""], ['"', '"'], ['"open', "none"]]
)
def test_a_stray_opening_quote_is_refused_and_merges_no_rows(notes, tmp_path):
    rows = "".join(f"sub-{index}\t{note}\n" for index, note in enumerate(notes))
    with pytest.raises(InputError, match="line 2 has a stray quote"):
        read_notes(tmp_path, f"participant_id\tnote\n{rows}")


@given(
    st.lists(st.text('a"\t', max_size=6) | st.text('a"\n', max_size=6), min_size=1, max_size=4),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_cells_that_a_spreadsheet_quotes_are_restored(tmp_path_factory, notes, quoting):
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n", quoting=quoting)
    writer.writerow(["participant_id", "note", "age"])
    writer.writerows([f"sub-{index}", note, "30"] for index, note in enumerate(notes))
    actual = read_notes(tmp_path_factory.mktemp("table"), text.getvalue())
    assert actual == [note.strip() for note in notes]


@pytest.mark.parametrize("content", [b"", b'{"age": {"Description": "\xe2ge"}}', b"{,}"])
def test_a_faulty_data_dictionary_does_not_hide_the_table(content, tmp_path):
    (tmp_path / "participants.json").write_bytes(content)
    assert read_notes(tmp_path, "participant_id\tnote\nsub-1\tx\n") == ["x"]


def read_tables(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    return Participants.read(root)


def test_each_table_has_the_units_that_it_inherits(tmp_path):
    sessions = {f"sub-{n}/sub-{n}_sessions.tsv": "session_id\tage\nses-a\t24\n" for n in "12"}
    participants = read_tables(
        tmp_path,
        {
            "participants.tsv": "participant_id\tage\nsub-3\t24\n",
            "sessions.json": '{"age": {"Units": "week"}}',
            "sub-1/sub-1_sessions.json": '{"age": {"Units": "months"}}',
            **sessions,
        },
    )
    scans, expected = [{"sub": label, "ses": "a"} for label in "123"], [2, 24 * 7 / 365.25, 24]
    assert [participants.get_age(scan).years for scan in scans] == pytest.approx(expected)
    cells = [float(participants.get_row(scan)["age"]) for scan in scans]
    assert cells == pytest.approx(expected, rel=1e-3)
    assert participants.columns["age"]["Units"] == "year"


@pytest.mark.parametrize(
    ("own_age", "session_ages", "expected"),
    [
        ("34", ("n/a", "n/a"), True),
        ("89+", ("n/a", "n/a"), True),
        ("n/a", ("20", "21"), True),
        ("21", ("19", "21"), False),
        ("0", ("n/a", "n/a"), False),
        ("n/a", ("n/a", "21"), None),
        ("34", ("12,5", "34"), None),
        *((text, ("n/a", "n/a"), None) for text in ("n/a", "12,5", "012Y", "999", "-1")),
    ],
)
def test_nobody_is_assumed_to_be_an_adult(own_age, session_ages, expected, tmp_path):
    tables = {
        "participants.tsv": f"participant_id\tAge\nsub-1\t{own_age}\n",
        "sub-1/sub-1_sessions.tsv": "session_id\tage\na\t{}\nb\t{}\n".format(*session_ages),
    }
    assert read_tables(tmp_path, tables).is_adult("1", "ab") is expected

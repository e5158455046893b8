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


@pytest.mark.parametrize("template", ["sub-{}\t{}\t30\n", "sub-{}\t{}\n"])
@pytest.mark.parametrize(
    "notes",
    [
        ['"mild" tremor', "none"],
        ['"tall', "none", "6'1\""],
        ['"', '"', "none"],
        ['"open', "none"],
        ['said "no"', '"a" and "b"'],
    ],
)
def test_stray_quotes_are_text(notes, template, tmp_path):
    header = "participant_id\tnote\tage\n" if "30" in template else "participant_id\tnote\n"
    rows = "".join(template.format(index, note) for index, note in enumerate(notes))
    assert read_notes(tmp_path, header + rows) == notes


def test_stray_quotes_do_not_merge_cells_or_hide_a_short_row(tmp_path):
    assert read_notes(tmp_path, 'participant_id\tnote\theight\nsub-1\t"tall\t73"\n') == ['"tall']
    with pytest.raises(InputError, match="line 3 does not have one cell"):
        read_notes(tmp_path, 'participant_id\tnote\nsub-1\t"a\nsub-2\nsub-3\tb"\n')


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

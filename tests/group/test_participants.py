"""How the group level reads participants.tsv."""

import pytest

from brainseg_bids.cli import app
from brainseg_bids.files import read_json


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfparticipant_id\tage\r\nsub-01\t34\r\n",
        b'\n"participant_id"\t"age"\t\n\t\t\n"sub-01"\t 34 \t',
        b"age\tParticipant_ID\n34\t01\n34\t01\n",
        b"participant_id\tsession_id\tage\nsub-01\tses-a\t34\nsub-01\tses-b\t35\n",
    ],
)
def test_participants_are_read_as_people_save_them(synthetic, content):
    synthetic.add_result("sub-01_ses-a")
    (synthetic.bids / "participants.tsv").write_bytes(content)
    (synthetic.bids / "participants.json").write_text('{"age": {"Units": "months", "Max": NaN}}')
    assert list(synthetic.run_group_level().age) == ["34"]
    assert read_json(synthetic.out / "group_volumes.json")["age"]["Units"] == "months"
    assert '"age":2.83' in synthetic.read_page()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"participant_id,age\nsub-01,34\n", "between tabs"),
        (b"", "between tabs"),
        (b"participant_id\tage\n\tyears\nsub-01\t34\n", "line 2 has no participant_id"),
        (b"participant_id\tsex\tage\nsub-01\t34\n", "line 2 does not have one cell"),
        (b"participant_id\tage\nsub-01\tF\t34\n", "line 2 does not have one cell"),
        (b"participant_id\tage\nsub-01\t34\nsub-01\t43\n", "line 3 repeats"),
        (b"participant_id\tage\tage\nsub-01\t34\t43\n", "same name"),
        (b"participant_id\tsite\nsub-01\tZ\xfcrich\n", "UTF-8"),
    ],
)
def test_ambiguous_participants_are_refused(synthetic, capsys, content, cause):
    synthetic.add_result("sub-01")
    (synthetic.bids / "participants.tsv").write_bytes(content)
    assert app.main(synthetic.group_command) == 65
    (line,) = capsys.readouterr().err.splitlines()
    assert "participants.tsv" in line
    assert cause in line
    assert not list(synthetic.out.glob("group*"))


def test_ages_and_participants_that_cannot_be_used_are_named(synthetic, capsys):
    synthetic.add_result("sub-01")
    synthetic.add_result("sub-02")
    (synthetic.bids / "participants.tsv").write_text("participant_id\tage\nsub-01\t89+\n2\t30\n")
    assert list(synthetic.run_group_level().age) == ["89+", "n/a", "30"]
    warnings = capsys.readouterr().err
    assert "participants.tsv: sub-02." in warnings
    assert "not drawn: 89+." in warnings

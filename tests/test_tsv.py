import csv
import io

from brainseg_bids.tsv import format_tsv


def test_cells_stay_single_lines_of_text():
    row = ["=1+1", " @SUM(A1)", "-2+3", "-1.5e3", -2.0, 'a\t"b"\nc', None, float("nan"), True, 7]
    (actual,) = csv.reader(io.StringIO(format_tsv([row], ".1f")), delimiter="\t")
    expected = [
        "'=1+1",
        "'@SUM(A1)",
        "'-2+3",
        "-1.5e3",
        "-2.0",
        'a "b" c',
        "n/a",
        "n/a",
        "true",
        "7",
    ]
    assert actual == expected

"""Read the ratings that the reports export."""

from collections.abc import Iterable
from pathlib import Path

from brainseg_bids.errors import InputError
from brainseg_bids.tsv import read_tsv

RATINGS = {"accept": "The result was accepted.", "reject": "The result was rejected."}
_COLUMNS = ("scan", "rating", "result")

# By a scan's stem and its result hash
Ratings = dict[tuple[str, str], str]


def read_ratings(paths: Iterable[Path]) -> Ratings:
    """Merge the exported TSV files at ``paths``. Rows without a rating are ignored.

    Raises
    ------
    InputError
        If a column is absent, a rating is unknown, or two ratings of one result differ.
    """
    ratings: Ratings = {}
    for path in paths:
        header, rows = read_tsv(path, "scan", _COLUMNS)
        if missing := [name for name in _COLUMNS if name not in header]:
            raise InputError(f"no column {missing[0]}; expected a file from Export ratings", path)
        for line_number, row in rows.items():
            if (rating := row["rating"].lower()) in ("", "n/a"):
                continue
            if rating not in RATINGS:
                raise InputError(
                    f"line {line_number} has the rating {row['rating']!r}; "
                    "expected accept, reject or n/a",
                    path,
                )
            if (earlier := ratings.setdefault((row["scan"], row["result"]), rating)) != rating:
                raise InputError(
                    f"line {line_number} rates {row['scan']} {rating}, but an earlier line or "
                    f"file rates it {earlier}; remove one of the two",
                    path,
                )
    return ratings

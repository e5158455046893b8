"""Reading of ``participants.tsv`` and the ``sessions.tsv`` files of a raw dataset."""

import csv
import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from brainseg_bids.bids.layout import read_optional_json
from brainseg_bids.errors import InputError, MissingInputError

_ID_PREFIXES = {"participant_id": "sub-", "session_id": "ses-"}
_MISSING_VALUES = ("", "n/a")
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')
# Negative numbers are common codes for an unknown age
_AGE = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
DAYS_PER_YEAR = 365.25
_YEARS_PER_UNIT = {
    **dict.fromkeys(("year", "yr", "y", "a"), 1.0),
    "month": 1 / 12,
    "week": 7 / DAYS_PER_YEAR,
    "day": 1 / DAYS_PER_YEAR,
}
# A participant's label, and a session's label or ""
RowKey = tuple[str, str]


def parse_age(text: str) -> float | None:
    """Return the finite, non-negative decimal number that ``text`` spells, or None."""
    return float(text) if _AGE.fullmatch(text) else None


@dataclass(frozen=True)
class Participants:
    """The merged participant and session tables.

    Attributes
    ----------
    columns : dict
        Each column's entry in the data dictionary.
    rows : dict
        The non-empty cells as text, by (participant label, session label or "") and column.
    """

    columns: dict[str, dict[str, Any]]
    rows: dict[RowKey, dict[str, str]]

    @classmethod
    def read(cls, root: Path) -> Participants:
        """Read the tables of the dataset at ``root``; raise ``InputError`` if one is ambiguous."""
        participants = cls({}, {})
        # A dangling link is an error, not an absent file
        if os.path.lexists(path := root / "participants.tsv"):
            participants._add_table(path, "participant_id", {})
        for path in sorted(root.glob("sub-*/sub-*_sessions.tsv")):
            participants._add_table(path, "session_id", {"participant_id": path.parent.name})
        for path in (root / "participants.json", root / "sessions.json"):
            if os.path.lexists(path):
                for name, entry in read_optional_json(path).items():
                    if name in participants.columns and isinstance(entry, dict):
                        participants.columns[name] = entry
        return participants

    def get_row(self, entities: dict[str, str]) -> dict[str, str]:
        """Return a scan's non-empty cells. A session's cells override its participant's."""
        subject, session = entities["sub"], entities.get("ses", "")
        return self.rows.get((subject, ""), {}) | self.rows.get((subject, session), {})

    @property
    def age_column(self) -> str:
        """The name of the column "age", in whatever letter case it has."""
        return max((name for name in self.columns if name.lower() == "age"), default="age")

    @property
    def years_per_age_unit(self) -> float | None:
        """The length of the ages' ``Units``, which are years by default; None if unrecognized."""
        units = str(self.columns.get(self.age_column, {}).get("Units", "year"))
        return _YEARS_PER_UNIT.get(units.lower().removesuffix("s"))

    def find_younger_subjects(self, max_years: float) -> frozenset[str]:
        """Return the labels of the participants with any age under ``max_years``."""
        return frozenset(
            subject
            for (subject, _), row in self.rows.items()
            if (age := parse_age(row.get(self.age_column, ""))) is not None
            and age * (self.years_per_age_unit or 1) < max_years
        )

    def _add_table(self, path: Path, id_column: str, default_cells: dict[str, str]) -> None:
        column_names, rows_by_line = read_tsv(path, id_column)
        for name in column_names:
            if name not in _ID_PREFIXES:
                self.columns.setdefault(name, {"Description": "Copied from the raw dataset."})
        new_rows: dict[RowKey, dict[str, str]] = {}
        for line_number, cells in rows_by_line.items():
            row = default_cells | {
                name: cell for name, cell in cells.items() if cell not in _MISSING_VALUES
            }
            if id_column not in row:
                raise InputError(f"line {line_number} has no {id_column}", path)
            subject, session = (
                row.pop(name, "").removeprefix(prefix) for name, prefix in _ID_PREFIXES.items()
            )
            if new_rows.setdefault((subject, session), row) != row:
                raise InputError(
                    f"line {line_number} repeats the {id_column} of an earlier line", path
                )
        for key, row in new_rows.items():
            self.rows[key] = self.rows.get(key, {}) | row


def read_listed_labels(path: Path, id_column: str) -> list[str]:
    """Return the labels in ``id_column`` of a table; none if it is absent or invalid.

    Segmentation does not depend on the table. ``Participants.read`` reports its errors.
    """
    with suppress(InputError, OSError):
        cells = [row[id_column] for row in read_tsv(path, id_column)[1].values()]
        prefix = _ID_PREFIXES[id_column]
        labels = (cell.removeprefix(prefix) for cell in cells if cell not in _MISSING_VALUES)
        # A label becomes part of a path
        return [label for label in labels if re.fullmatch(r"[\w+-]+", label)]
    return []


def read_tsv(path: Path, id_column: str) -> tuple[list[str], dict[int, dict[str, str]]]:
    """Return the column names and the rows by line number, without empty rows and columns.

    Raises
    ------
    InputError
        If the file is not UTF-8, lacks the column ``id_column``, or has a ragged row.
    """
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except FileNotFoundError:
        raise MissingInputError.from_path(path) from None
    except UnicodeError as error:
        raise InputError(f"not readable as tab-separated text in UTF-8 ({error})", path) from None
    records = dict(_parse_records(lines))
    header = records.pop(min(records)) if records else []
    column_names = list(filter(None, header))
    if id_column not in column_names:
        raise InputError(f"the first line must name a column {id_column}, between tabs", path)
    if len(set(column_names)) < len(column_names):
        duplicate = max(column_names, key=column_names.count)
        raise InputError(f"two columns have the same name, {duplicate}", path)
    rows = {}
    for line_number, cells in records.items():
        named_cells = list(zip_longest(header, cells))
        rows[line_number] = {name: cell for name, cell in named_cells if name}
        # Which cell is missing or extra cannot be determined, so the whole row is unreliable
        if any(cell is None if name else cell for name, cell in named_cells):
            raise InputError(
                f"line {line_number} does not have one cell for each of the {len(column_names)} "
                "columns in the header; separate cells with tabs, and write n/a for unknown values",
                path,
            )
    return column_names, rows


def _parse_records(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the stripped cells of each non-empty record.

    Quotes enclose tabs and line breaks only where the lines are not complete rows without them.
    Other quotes, such as inch and ditto marks, are text and never merge rows.
    """
    column_count = line_index = 0
    while line_index < len(lines):
        cells, line_count = [_unquote_cell(cell) for cell in lines[line_index].split("\t")], 1
        remaining_lines = (lines[index] for index in range(line_index, len(lines)))
        reader = csv.reader(remaining_lines, delimiter="\t", strict=True)
        with suppress(csv.Error):
            quoted_cells = next(reader)
            spanned_lines = lines[line_index : line_index + reader.line_num]
            full_row_count = sum(line.count("\t") + 1 >= column_count for line in spanned_lines)
            has_column_count = len(quoted_cells) >= column_count
            if not column_count or (has_column_count and full_row_count < 2):
                cells, line_count = [cell.strip() for cell in quoted_cells], reader.line_num
        if any(cells):
            # Spreadsheets append empty columns
            column_count = column_count or max(i + 1 for i, cell in enumerate(cells) if cell)
            yield line_index + 1, cells
        line_index += line_count


def _unquote_cell(cell: str) -> str:
    match = _QUOTED_CELL.fullmatch(cell.strip())
    return (match[1].replace('""', '"') if match else cell).strip()

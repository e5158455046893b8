"""Reading of ``participants.tsv`` and the ``sessions.tsv`` files of a raw dataset."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brainseg_bids.bids.ages import Age
from brainseg_bids.bids.layout import BIDSFile, Layout
from brainseg_bids.errors import InputError
from brainseg_bids.tsv import read_tsv

_ID_PREFIXES = {"participant_id": "sub-", "session_id": "ses-"}
_MISSING_VALUES = ("", "n/a")
# Below this age, a larger head is growth and not scanner drift
_ADULT_AGE_YEARS = 20
_NO_ENTRY = {"Description": "Copied from the raw dataset."}
# A participant's label, and a session's label or ""
RowKey = tuple[str, str]


@dataclass(frozen=True)
class Participants:
    """The merged participant and session tables.

    Attributes
    ----------
    columns : dict
        Each column's entry in the data dictionary.
    rows : dict
        The non-empty cells as text, by (participant label, session label or "") and column.
    ages : dict
        The age of each row that has one.
    """

    columns: dict[str, dict[str, Any]]
    rows: dict[RowKey, dict[str, str]]
    ages: dict[RowKey, Age]

    @classmethod
    def read(cls, root: Path) -> Participants:
        """Read the tables of the dataset at ``root``; raise ``InputError`` if one is ambiguous."""
        participants, layout = cls({}, {}, {}), Layout(root)
        # A dangling link is an error, not an absent file
        if os.path.lexists(path := root / "participants.tsv"):
            participants._add_table(layout, path, "participant_id", {})
        for path in sorted(root.glob("sub-*/sub-*_sessions.tsv")):
            participants._add_table(
                layout, path, "session_id", {"participant_id": path.parent.name}
            )
        participants._unify_age_units()
        return participants

    def get_row(self, entities: dict[str, str]) -> dict[str, str]:
        """Return a scan's non-empty cells. A session's cells override its participant's."""
        subject, session = entities["sub"], entities.get("ses", "")
        return self.rows.get((subject, ""), {}) | self.rows.get((subject, session), {})

    def get_age(self, entities: dict[str, str]) -> Age | None:
        """Return the age of a scan's session, or else that of its participant."""
        subject, session = entities["sub"], entities.get("ses", "")
        return self.ages.get((subject, session)) or self.ages.get((subject, ""))

    def is_adult(self, subject: str, sessions: Iterable[str]) -> bool | None:
        """Return whether a participant was fully grown in all ``sessions``, or None if unknown."""
        ages = {label: self.ages.get((subject, label)) for label in ("", *sessions)}
        years = {label: age.min_years for label, age in ages.items() if age}
        if any(value is not None and value < _ADULT_AGE_YEARS for value in years.values()):
            return False
        # The participant's own age stands for a session that has none
        is_known = all(years.get(label, years.get("")) for label in ages.keys() - {""} or {""})
        return is_known or None

    def _unify_age_units(self) -> None:
        """Convert the column of ages to years if the tables give it in different units."""
        if len({age.years_per_unit for age in self.ages.values()}) > 1:
            for name in filter(_is_age_column, self.columns):
                self.columns[name] = self.columns[name] | {"Units": "year"}
                for key, age in self.ages.items():
                    if name in self.rows[key] and age.years_per_unit != 1:
                        self.rows[key][name] = f"{age.years:.4g}" if age.years else str(age)

    def _add_table(
        self, layout: Layout, path: Path, id_column: str, default_cells: dict[str, str]
    ) -> None:
        column_names, rows_by_line = read_tsv(path, id_column, (*_ID_PREFIXES, "acq_time"))
        table = BIDSFile(path, path.relative_to(layout.root).as_posix(), is_ignored=False)
        entries = {k: v for k, v in layout.read_metadata(table).items() if isinstance(v, dict)}
        for name in column_names:
            if name not in _ID_PREFIXES and self.columns.get(name, _NO_ENTRY) is _NO_ENTRY:
                self.columns[name] = entries.get(name, _NO_ENTRY)
        age_column = max(filter(_is_age_column, column_names), default="")
        age_entry = entries.get(age_column) or entries.get(
            max(filter(_is_age_column, entries), default="")
        )
        units = str((age_entry or {}).get("Units") or "year")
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
            if age_column in row:
                self.ages[key] = Age(row[age_column], units)


def _is_age_column(name: str) -> bool:
    return name.lower() == "age"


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

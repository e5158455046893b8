"""Reading tab-separated text, and writing it so that no cell is a spreadsheet formula."""

import csv
import io
import math
import re
from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path

from brainseg_bids.errors import InputError, MissingInputError

MISSING_VALUE = "n/a"
_FORMULA_PREFIXES = ("=", "+", "-", "@")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def format_cell(value: object, float_format: str = "") -> str:
    """Format one value as a single line of text.

    Parameters
    ----------
    value
        None, NaN and empty text become "n/a", and booleans "true" or "false". Text that a
        spreadsheet would evaluate gets a leading apostrophe.
    float_format
        Format specification for floats, such as ".3f". The default keeps every digit.
    """
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return MISSING_VALUE if math.isnan(value) else format(value, float_format)
    text = "" if value is None else " ".join(str(value).encode(errors="replace").decode().split())
    if text.startswith(_FORMULA_PREFIXES) and not _NUMBER.fullmatch(text):
        return f"'{text}"
    return text or MISSING_VALUE


def format_tsv(rows: Iterable[Iterable[object]], float_format: str = "") -> str:
    """Format ``rows``, the header first, as TSV. Each cell goes through `format_cell`."""
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        [format_cell(value, float_format) for value in row] for row in rows
    )
    return text.getvalue()


def read_tsv(
    path: Path, id_column: str, known_columns: Iterable[str] = ()
) -> tuple[list[str], dict[int, dict[str, str]]]:
    """Return the column names and the rows by line number, without empty rows and columns.

    ``id_column`` and ``known_columns`` are lower-case names that match in any letter case.

    Raises
    ------
    InputError
        If the file is not UTF-8, lacks ``id_column``, or has a ragged row or a stray quote.
    """
    records = _read_records(path)
    names = {id_column, *known_columns}
    header = records.pop(min(records)) if records else []
    header = [name.lower() if name.lower() in names else name for name in header]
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


def _read_records(path: Path) -> dict[int, list[str]]:
    records, line_number = {}, 1
    try:
        with path.open(encoding="utf-8-sig") as file:
            reader = csv.reader(file, delimiter="\t", strict=True)
            for cells in reader:
                # Two stray quotes would otherwise merge the rows between them into one cell
                if any("\t" in cell and "\n" in cell for cell in cells):
                    raise csv.Error("a quoted cell spans several rows")
                if any(stripped := [cell.strip() for cell in cells]):
                    records[line_number] = stripped
                line_number = reader.line_num + 1
    except FileNotFoundError:
        raise MissingInputError.from_path(path) from None
    except UnicodeError as error:
        raise InputError(f"not readable as tab-separated text in UTF-8 ({error})", path) from None
    except csv.Error as error:
        raise InputError(
            f"line {line_number} has a stray quote ({error}); enclose the whole cell in quotes, "
            "and double each quote inside it",
            path,
        ) from None
    return records

"""Tab-separated text in which no cell is a spreadsheet formula."""

import csv
import io
import math
import re
from collections.abc import Iterable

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

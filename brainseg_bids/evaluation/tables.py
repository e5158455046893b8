"""Scores as rows, for the terminal and for TSV."""

from collections.abc import Iterator, Sequence

import numpy as np

from brainseg_bids.evaluation.scores import HIGHER_IS_BETTER, Scores
from brainseg_bids.evaluation.sign_test import SignTest, run_sign_test
from brainseg_bids.tsv import format_cell

Row = Sequence[str | float]
# By scan, then by tissue
Study = dict[str, dict[str, Scores]]


def build_score_rows(studies: dict[str, Study]) -> Iterator[Row]:
    """Yield a header, and a row for each result, scan and tissue."""
    yield "result", "scan", "tissue", *HIGHER_IS_BETTER
    for name, study in studies.items():
        for scan, tissues in study.items():
            for tissue, scores in tissues.items():
                yield name, scan, tissue, *(scores[score] for score in HIGHER_IS_BETTER)


def build_mean_rows(study: Study) -> Iterator[Row]:
    """Yield a header, and each score's mean over the scans for every tissue."""
    tissues = list(next(iter(study.values())))
    yield "score", *tissues
    for score in HIGHER_IS_BETTER:
        yield score, *(float(np.mean(_get_column(study, tissue, score))) for tissue in tissues)


def build_sign_test_rows(first: Study, second: Study) -> Iterator[Row]:
    """Yield a header, and a sign test for each tissue and score."""
    yield "tissue", "score", *SignTest._fields
    for tissue in next(iter(first.values())):
        for score in HIGHER_IS_BETTER:
            columns = (_get_column(study, tissue, score) for study in (first, second))
            yield tissue, score, *run_sign_test(score, *columns)


def _get_column(study: Study, tissue: str, score: str) -> list[float]:
    return [tissues[tissue][score] for tissues in study.values()]


def format_text_table(rows: Sequence[Row]) -> str:
    """Format ``rows`` as aligned columns, with four significant digits."""
    cells = [[format_cell(value, "#.4g") for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)

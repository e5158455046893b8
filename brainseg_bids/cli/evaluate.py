"""``brainseg evaluate``."""

import argparse
from pathlib import Path

from brainseg_bids.cli.common import add_label_scheme_option, parse_absolute_path, print_status
from brainseg_bids.errors import OutputError, UsageError
from brainseg_bids.files import write_text
from brainseg_bids.tsv import format_tsv

SUMMARY = "Score a label image, or a directory of results, against a reference."
_TISSUES = ("GM", "WM", "CSF")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to ``parser``."""
    add = parser.add_argument
    add(
        "result",
        type=parse_absolute_path,
        help="a label image, or a directory with <scan>_dseg images",
    )
    add("reference", type=parse_absolute_path, help="the true labels, in the same form")
    add("--versus", type=parse_absolute_path, metavar="OTHER",
        help="a second method's result, for the paired sign test")  # fmt: skip
    add_label_scheme_option(parser, "--labels", "the result's")
    add_label_scheme_option(parser, "--reference-labels", "the reference's")
    add_label_scheme_option(parser, "--versus-labels", "the second result's")
    add("--tissues", nargs="+", choices=_TISSUES, default=_TISSUES, metavar="NAME",
        help="those to score (default: GM WM CSF)")  # fmt: skip
    add("-o", "--output", type=parse_absolute_path, metavar="TSV",
        help="write each scan's scores here, and the sign test beside it")  # fmt: skip
    add("--overwrite", action="store_true", help="replace those tables")


def run(arguments: argparse.Namespace) -> None:
    """Print the mean scores, and write the tables that ``--output`` requests."""
    from brainseg_bids.evaluation import tables
    from brainseg_bids.evaluation.pairs import Labels, match_scans, score_pair
    from brainseg_bids.evaluation.scores import OVERALL
    from brainseg_bids.labels import Tissue

    output_paths = _get_output_paths(arguments)
    results = {"result": Labels(arguments.result, arguments.labels)}
    if arguments.versus:
        results["versus"] = Labels(arguments.versus, arguments.versus_labels)
    reference = Labels(arguments.reference, arguments.reference_labels)
    scans, notes = match_scans([*results.values(), reference])
    tissues = [tissue for tissue in Tissue if tissue.name in arguments.tissues]
    studies = {
        name: {
            stem: score_pair(images[index], images[-1], tissues) for stem, images in scans.items()
        }
        for index, name in enumerate(results)
    }

    title_suffix = f", mean of {len(scans)} scans" if len(scans) > 1 else ""
    for name, study in studies.items():
        table = tables.format_text_table(list(tables.build_mean_rows(study)))
        print(f"{results[name].path}{title_suffix}\n{table}\n")
    contents = [list(tables.build_score_rows(studies))]
    if arguments.versus:
        header, *tests = tables.build_sign_test_rows(*studies.values())
        overall = [row[1:] for row in (header, *(row for row in tests if row[0] == OVERALL))]
        print(f"Sign test of the first against the second\n{tables.format_text_table(overall)}\n")
        contents.append([header, *tests])
    for path, rows in zip(output_paths, contents, strict=False):
        write_text(path, format_tsv(rows, ".6g"))
        print(f"Table: {path}")
    for note in notes:
        print_status(f"note: {note}")


def _get_output_paths(arguments: argparse.Namespace) -> list[Path]:
    if not (path := arguments.output):
        return []
    if path.suffix != ".tsv":
        raise UsageError("the table's name must end in .tsv", path)
    paths = [path, path.with_stem(f"{path.stem}_signtest")] if arguments.versus else [path]
    for path in paths:
        if path.exists() and not arguments.overwrite:
            raise OutputError("already exists; choose another name, or give --overwrite", path)
    return paths

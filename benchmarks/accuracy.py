"""Build the cases, and print the tables of docs/accuracy.md and docs/experiments.md."""

import argparse
import json
import re
import sys
from pathlib import Path

import anatomy
import repeatability
from build_cases import build_cases
from cases import find_cases
from meshes import format_surface_table
from tissues import TISSUE_TABLES, ScoreTable, TissueTable
from trials import Trial

from brainseg_bids import InputError

# Each takes the directory of the sources
SOURCE_TABLES = {
    "volumes": anatomy.format_volume_table,
    "structures": anatomy.format_structure_table,
    "parcels": anatomy.format_parcel_table,
    "surfaces": format_surface_table,
    "lesions": anatomy.format_lesion_table,
    "contrasts": anatomy.format_contrast_table,
    "repeatability": lambda _: repeatability.format_change_table(),
}


def score_cases(tables: dict[str, TissueTable], arguments: argparse.Namespace) -> ScoreTable:
    """Score the rows of ``tables`` case by case, so that all share one prior for each."""
    case_directory, path = arguments.work / "cases", arguments.work / "scores.json"
    # This file is written last
    if not (case_directory / "bids/dataset_description.json").exists():
        build_cases(arguments.sources, case_directory)
    scores = json.loads(path.read_text()) if arguments.resume and path.exists() else {}
    for case in find_cases(case_directory):
        trial = Trial(case, arguments.work, arguments.peer_python)
        selected = (table for table in tables.values() if re.search(table.pattern, case.name))
        for row, run_row in {k: v for table in selected for k, v in table.rows.items()}.items():
            if case.name in scores.setdefault(row, {}):
                continue
            print(f"{case.name}: {row}", file=sys.stderr)
            try:
                if result := run_row(trial):
                    scores[row][case.name] = case.compute_scores(result)
            except InputError as error:
                print(f"  refused: {error}", file=sys.stderr)
                scores[row][case.name] = None
            path.write_text(json.dumps(scores, indent=1))
    return scores


def restrict_table(table: TissueTable, arguments: argparse.Namespace) -> TissueTable:
    """Apply ``--rows`` and ``--only`` to ``table``."""
    rows = {name: row for name, row in table.rows.items() if name in (arguments.rows or table.rows)}
    return table._replace(rows=rows, pattern=arguments.only or table.pattern)


def main() -> None:
    names = [*TISSUE_TABLES, *SOURCE_TABLES]
    row_names = {name for table in TISSUE_TABLES.values() for name in table.rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, help="the scans and their references")
    parser.add_argument("work", type=Path, help="keeps cases/, the peers' labels and scores.json")
    parser.add_argument("--tables", nargs="+", choices=names, default=names)
    group = parser.add_argument_group(f"for the tables {', '.join(TISSUE_TABLES)}")
    group.add_argument("--peer-python", type=Path, help="the peers' Python; without it, no peers")
    group.add_argument(
        "--rows", nargs="+", choices=row_names, metavar="ROW", help="such as default"
    )
    group.add_argument("--only", metavar="REGEX", help="the cases, instead of each table's own")
    group.add_argument("--resume", action="store_true", help="keep the scores in scores.json")
    arguments = parser.parse_args()
    tables = {
        name: restrict_table(table, arguments)
        for name, table in TISSUE_TABLES.items()
        if name in arguments.tables
    }
    scores = score_cases(tables, arguments) if tables else {}
    for name in arguments.tables:
        if table := tables.get(name):
            selected = {
                row: {k: v for k, v in scores.get(row, {}).items() if re.search(table.pattern, k)}
                for row in table.rows
            }
            text = table.format_scores({row: cases for row, cases in selected.items() if cases})
        else:
            text = SOURCE_TABLES[name](arguments.sources)
        print(f"## {name}\n\n{text}\n", flush=True)


if __name__ == "__main__":
    main()

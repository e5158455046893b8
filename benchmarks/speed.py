"""Time every entry point and the peers as whole processes, and print each row when it is known.

    python -m benchmarks.speed --peer-python PEERS/bin/python

Needs the test extra and GNU time.
"""

import argparse
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.speed_inputs import SPACE, Inputs
from brainseg_bids.bids.demo import DEMO_HEAD
from brainseg_bids.methods import DEFAULT_METHOD, METHODS
from brainseg_bids.resources import get_available_cpu_count
from tests.helpers import build_command

PEERS = {"atropos": "deepbet + N4 + Atropos", "nipy": "deepbet + N4 + nipy"}
TABLES = ("main", "scaling", "other")
_SCAN_COUNTS = (2000, 20_000)
_BATCH_SIZE = 20


class Row(NamedTuple):
    """``build`` makes a command and its inputs. The row shows its times over ``scan_count``.

    ``is_compared`` is false unless the command segments the image that the peers get.
    ``is_repeated`` is false for a slow command, which runs once.
    """

    name: str
    build: Callable[[], list]
    is_compared: bool = True
    is_repeated: bool = True
    scan_count: int = 1


class Usage(NamedTuple):
    """``memory_gib`` is the peak of the largest process."""

    wall_seconds: float
    cpu_seconds: float
    memory_gib: float


def build_segment_command(scan: Path | str, *options: object) -> list[str]:
    return build_command("brainseg", "segment", scan, "-o", ".", *options)


def build_app_command(dataset: Path, *options: object) -> list[str]:
    return build_command("brainseg-bids", dataset, "out", "participant", *options)


def list_main_rows(inputs: Inputs, previous: Path | None) -> list[Row]:
    """List the common jobs and, if given, those of the source tree ``previous``."""
    head, get_dataset = inputs.head, inputs.build_dataset
    segment, simulate = build_segment_command(head), build_command("brainseg", "simulate", ".")
    rows = [
        Row("`brainseg segment`", lambda: segment),
        Row("`brainseg segment --morphometry`", lambda: [*segment, "--morphometry"]),
        Row("`brainseg segment --surfaces`", lambda: [*segment, "--surfaces"]),
        Row(
            "BIDS-App, one participant, with its report", lambda: build_app_command(get_dataset(1))
        ),
        Row(
            f"BIDS-App, {_BATCH_SIZE} participants, per scan",
            lambda: build_app_command(get_dataset(_BATCH_SIZE)),
            is_repeated=False,
            scan_count=_BATCH_SIZE,
        ),
        Row(
            "BIDS-App, with a 2 mm output space",
            lambda: build_app_command(get_dataset(1), "--output-spaces", SPACE),
        ),
        Row("`brainseg simulate`", lambda: simulate, is_compared=False),
    ]
    if previous:
        prefix = ["env", f"PYTHONPATH={previous.absolute()}"]
        rows += [
            Row("previous release: `brainseg segment`", lambda: [*prefix, *segment]),
            Row(
                "previous release: `brainseg simulate`",
                lambda: [*prefix, *simulate],
                is_compared=False,
                is_repeated=False,
            ),
        ]
    return rows


def list_other_rows(inputs: Inputs, contrast_stem: Path | None) -> list[Row]:
    """List the other features, entry points, image sizes and methods."""
    head, get_dataset = inputs.head, inputs.build_dataset

    def make_segment_row(*options: str) -> Row:
        name = f"`brainseg segment {' '.join(options)}`"
        return Row(name, lambda: build_segment_command(head, *options))

    def make_size_row(spacing_mm: float, *options: str) -> Row:
        return Row(
            f"`{' '.join(['brainseg segment', *options])}` at {spacing_mm} mm",
            lambda: build_segment_command(inputs.resample_head(spacing_mm), *options),
            is_compared=False,
        )

    def make_python_row(module: str, call: str) -> Row:
        setup = f"HEAD, CPUS = {str(head)!r}, {get_available_cpu_count()}"
        code = f"{setup}; from {module} import {call.partition('(')[0]}; {call}"
        return Row(f"`{call}`", lambda: build_command("python", "-c", code))

    def make_repeats_row(entity: str, option: str) -> Row:
        return Row(
            f"BIDS-App, two scans, `{option}`",
            lambda: build_app_command(inputs.build_repeats(entity), option),
            is_compared=False,
        )

    def make_command_row(name: str, program: str, *arguments: object) -> Row:
        return Row(name, lambda: build_command(program, *arguments), is_compared=False)

    def build_evaluate_command() -> list[str]:
        return build_command("brainseg", "evaluate", *[inputs.result.get_path("dseg")] * 2)

    package, interfaces = "brainseg_bids", "brainseg_bids.interfaces"
    return [
        make_segment_row("--report"),
        make_size_row(2),
        make_size_row(0.5),
        make_size_row(0.5, "--morphometry"),
        *(_list_contrast_rows(contrast_stem.absolute()) if contrast_stem else ()),
        make_python_row(package, "segment(HEAD).save('.')"),
        make_python_row(package, "segment(HEAD, morphometry=True).to_table()"),
        make_python_row(interfaces, "Segment(t1w=HEAD, num_threads=CPUS).run()"),
        make_python_row(interfaces, "Segment(t1w=HEAD, num_threads=CPUS, morphometry=True).run()"),
        make_python_row(interfaces, "FAST(in_files=HEAD, out_basename='fast').run()"),
        Row(
            "BIDS-App, `--morphometry`", lambda: build_app_command(get_dataset(1), "--morphometry")
        ),
        Row("BIDS-App, through Nipype", lambda: build_app_command(get_dataset(1), "-w", "work")),
        Row(
            "BIDS-App, `--atlas` of 100 labels",
            lambda: build_app_command(get_dataset(1), "--atlas", inputs.build_atlas()),
        ),
        Row(
            "BIDS-App, one participant of 2,000",
            lambda: build_app_command(get_dataset(2000), "--participant-label", "7"),
        ),
        make_repeats_row("ses", "--longitudinal"),
        make_repeats_row("run", "--average-runs"),
        Row("`brainseg evaluate`", build_evaluate_command, is_compared=False),
        make_command_row("`--help`", "brainseg-bids", "--help"),
        make_command_row("`import brainseg_bids`", "python", "-c", "import brainseg_bids"),
        *(make_segment_row("--method", name) for name in METHODS if name != DEFAULT_METHOD),
    ]


def _list_contrast_rows(stem: Path) -> list[Row]:
    t1w, t2w, flair = (f"{stem}_{suffix}.nii.gz" for suffix in ("T1w", "T2w", "FLAIR"))
    arguments = {
        "its T1w": [t1w],
        "its T1w and T2w": [t1w, "--t2w", t2w],
        "its T1w and FLAIR": [t1w, "--flair", flair],
        "its FLAIR alone": [flair],
    }
    return [
        Row(f"a second head, {name}", lambda words=words: build_segment_command(*words), False)
        for name, words in arguments.items()
    ]


def measure_command(command: list, run_count: int) -> Usage:
    """Run ``command`` in ``run_count`` new directories, and return each figure's median."""
    runs = []
    for _ in range(run_count):
        with tempfile.TemporaryDirectory() as directory:
            # A child of this process would start with its peak memory
            timed = ["time", "-o", "usage", "-f", "%e %U %S %M", *command]
            process = subprocess.run(timed, cwd=directory, capture_output=True, text=True)
            if process.returncode:
                raise SystemExit(f"{command} failed:\n{process.stderr}")
            wall, user, system, kib = map(float, Path(directory, "usage").read_text().split())
        runs.append([wall, user + system, kib / 2**20])
    return Usage(*np.median(runs, axis=0))


def print_cells(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_cells(*titles)
    print_cells(*["---"] * len(titles))


def print_times(rows: Iterable[Row], run_count: int, peer_seconds: dict[str, float]) -> None:
    """Measure and print ``rows``. Those of ``PEERS`` are added to ``peer_seconds``."""
    print_header("Work", "Runs", "Wall s", "CPU s", "GiB", "Times as fast as Atropos", "as nipy")
    for row in rows:
        count = run_count if row.is_repeated else 1
        usage = measure_command(row.build(), count)
        wall, cpu = usage.wall_seconds / row.scan_count, usage.cpu_seconds / row.scan_count
        ratios = [
            f"{peer_seconds[name] / wall:.1f}" if row.is_compared and name in peer_seconds else ""
            for name in PEERS.values()
        ]
        if row.name in PEERS.values():
            peer_seconds[row.name] = wall
        print_cells(
            row.name, count, f"{wall:.2f}", f"{cpu:.2f}", f"{usage.memory_gib:.2f}", *ratios
        )


def print_scaling(inputs: Inputs) -> None:
    """Measure, once each, the commands whose cost grows with the number of scans."""

    def build_study_command(scan_count: int, *words: str) -> list[str]:
        return build_command("brainseg-bids", *inputs.build_study(scan_count), *words)

    commands = {
        "`--dry-run`, nothing done": lambda n: build_app_command(
            inputs.build_dataset(n), "--dry-run"
        ),
        "`--dry-run`, all done": lambda n: build_study_command(n, "participant", "--dry-run"),
        "group level": lambda n: build_study_command(n, "group"),
    }
    titles = [f"CPU s at {count:,} scans" for count in _SCAN_COUNTS]
    print_header("Work", *titles, "Ratio", f"Wall s at {_SCAN_COUNTS[-1]:,}", "GiB")
    for name, build in commands.items():
        small, large = (measure_command(build(count), 1) for count in _SCAN_COUNTS)
        seconds = small.cpu_seconds, large.cpu_seconds
        figures = *seconds, seconds[1] / seconds[0], large.wall_seconds
        print_cells(name, *(f"{figure:.1f}" for figure in figures), f"{large.memory_gib:.2f}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--peer-python", type=Path, help="of the peers' environment (default: run no peers)")
    add("--head", type=Path, default=DEMO_HEAD, help="a .nii.gz with the skull")
    add("--contrast-stem", type=Path, metavar="STEM", help="of STEM_{T1w,T2w,FLAIR}.nii.gz")
    add("--previous", type=Path, metavar="DIR", help="the source tree of an earlier release")
    add("--tables", nargs="+", choices=TABLES, default=TABLES)
    add("--only", default="", metavar="REGEX", help="of the rows' names in main and other")
    add("--repeats", type=int, default=3, help="runs of each row of main")
    add("--other-repeats", type=int, default=1, help="runs of each row of other")
    add("--work-dir", type=Path, help="keeps the generated inputs for the next run")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    head, script = arguments.head.absolute(), Path(__file__).absolute().with_name("peers.py")
    peer_rows = [
        Row(
            name,
            lambda peer=peer: [arguments.peer_python.absolute(), script, head, ".", peer],
            False,
        )
        for peer, name in PEERS.items()
        if arguments.peer_python
    ]
    peer_seconds: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as directory:
        inputs = Inputs(head, (arguments.work_dir or Path(directory)).absolute())
        inputs.directory.mkdir(parents=True, exist_ok=True)
        for table in arguments.tables:
            if table == "scaling":
                print_scaling(inputs)
                continue
            rows, run_count = (
                list_other_rows(inputs, arguments.contrast_stem),
                arguments.other_repeats,
            )
            if table == "main":
                rows = [*peer_rows, *list_main_rows(inputs, arguments.previous)]
                run_count = arguments.repeats
            selected = [row for row in rows if re.search(arguments.only, row.name)]
            print_times(selected, run_count, peer_seconds)


if __name__ == "__main__":
    main()

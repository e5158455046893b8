"""``brainseg simulate``."""

import argparse
from collections.abc import Callable, Sequence
from itertools import product
from typing import TYPE_CHECKING

from brainseg_bids.cli.common import (
    make_integer_parser,
    parse_absolute_path,
    parse_name_value_pair,
    parse_positive_integer,
)
from brainseg_bids.errors import UsageError

if TYPE_CHECKING:
    from brainseg_bids.synthesis.phantom import Anatomy

SUMMARY = "Write a BIDS dataset of simulated heads, with their true tissue fractions."
_STUDY_DEFAULTS = {"ages": (55, 85), "sessions": 1, "interval": 2, "atrophy": ()}
# The demo head is scaled to MNI space. This gives an adult's intracranial volume, 1,470 mL
_DEMO_HEAD_SIZE = 0.75
# Each thread holds a whole head in memory
_MAX_THREAD_COUNT = 4


def make_number_parser(low: float, high: float) -> Callable[[str], float]:
    """Return an argparse type for numbers from ``low`` to ``high``, inclusive."""

    # argparse shows this function's name when the text is not a number
    def number(text: str) -> float:
        if not low <= float(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not from {low} to {high}")
        return float(text)

    return number


def parse_atrophy_rate(text: str) -> tuple[str, float]:
    """Parse ``structure=percent``."""
    name, value = parse_name_value_pair(text)
    try:
        return name, make_number_parser(-50, 50)(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"the rate {value!r} is not a number") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", type=parse_absolute_path, help="where bids/ and truth/ are written")
    add("--labels", type=parse_absolute_path, metavar="FILE",
        help="a desc-regions_dseg image or an aseg (default: the demo head's)")  # fmt: skip
    add("--noise", type=make_integer_parser(0, 50), nargs="+", default=[3], metavar="N",
        help="Rician noise, in %% of white matter's signal (default: 3)")  # fmt: skip
    add("--bias", type=make_integer_parser(0, 150), nargs="+", default=[20], metavar="F",
        help="the bias field's range in %%; one scan for each F and N (default: 20)")  # fmt: skip
    add("--stripped", action="store_true", help="leave out everything beyond the dura")
    add("--subject", metavar="LABEL", help="the label of a single head (default: phantom)")
    add("--seed", type=make_integer_parser(0), default=0, help="(default: %(default)s)")
    add("--overwrite", action="store_true", help="replace phantoms of the same name")

    add = parser.add_argument_group("a study of several participants").add_argument
    add("--participants", type=parse_positive_integer, metavar="N",
        help="write N heads that differ in age, sex, size and shape")  # fmt: skip
    add("--ages", type=make_number_parser(18, 89), nargs=2, metavar=("MIN", "MAX"),
        help="the range of ages at the first session (default: 55 85)")  # fmt: skip
    add("--atrophy", type=parse_atrophy_rate, nargs="+", action="extend", metavar="NAME=PERCENT",
        help="a structure's loss of volume in a year, as in left_hippocampus=1")  # fmt: skip
    add("--sessions", type=parse_positive_integer, metavar="N",
        help="the number of visits of each participant (default: 1)")  # fmt: skip
    add("--interval", type=make_number_parser(0, 50), metavar="YEARS",
        help="the time between visits (default: 2)")  # fmt: skip


def run(arguments: argparse.Namespace) -> None:
    study_options = {
        name: value for name in _STUDY_DEFAULTS if (value := getattr(arguments, name)) is not None
    }
    if arguments.participants is None:
        if study_options:
            raise UsageError(f"--{next(iter(study_options))} needs --participants")
        _simulate_head(arguments)
    elif arguments.subject is not None:
        raise UsageError("--subject names a single head, so it cannot be used with --participants")
    else:
        _simulate_study(argparse.Namespace(**vars(arguments) | _STUDY_DEFAULTS | study_options))


def _simulate_head(arguments: argparse.Namespace) -> None:
    from brainseg_bids.synthesis.dataset import check_output_available, write_descriptions
    from brainseg_bids.synthesis.phantom import DEMO_ANATOMY, Anatomy

    subject = "phantom" if arguments.subject is None else arguments.subject.removeprefix("sub-")
    if not (subject.isascii() and subject.isalnum()):
        raise UsageError(f"a subject's label may hold only letters and digits, unlike {subject!r}")
    stems = list(_list_scans(arguments, f"sub-{subject}"))
    check_output_available(arguments.directory, stems, overwrite=arguments.overwrite)
    anatomy = Anatomy.from_labels(arguments.labels or DEMO_ANATOMY)
    write_descriptions(arguments.directory)
    _write_scans(arguments, f"sub-{subject}", anatomy, arguments.seed)


def _simulate_study(arguments: argparse.Namespace) -> None:
    from brainseg_bids.parallel import map_in_threads
    from brainseg_bids.resources import get_available_cpu_count
    from brainseg_bids.synthesis import dataset
    from brainseg_bids.synthesis.cohort import Cohort
    from brainseg_bids.synthesis.design import StudyVisit, design_study, resolve_atrophy_rates
    from brainseg_bids.synthesis.phantom import DEMO_ANATOMY, SourceHead

    root = arguments.directory
    visits = design_study(
        arguments.participants,
        age_range=arguments.ages,
        session_count=arguments.sessions,
        interval_years=arguments.interval,
        atrophy_rates=resolve_atrophy_rates(arguments.atrophy),
        seed=arguments.seed,
    )
    stems = [stem for visit in visits for stem in _list_scans(arguments, visit.stem)]
    dataset.check_output_available(root, stems, overwrite=arguments.overwrite)
    dataset.check_no_other_scans(root, stems)
    source = SourceHead.from_labels(arguments.labels or DEMO_ANATOMY)
    cohort = Cohort(source, visits, 1 if arguments.labels else _DEMO_HEAD_SIZE, arguments.seed)
    dataset.write_descriptions(root)
    dataset.write_participants(root, visits)

    def write_visit(visit: StudyVisit) -> dict[str, float]:
        anatomy, volumes = cohort.render_visit(visit)
        _write_scans(arguments, visit.stem, anatomy, cohort.get_scanner_seed(visit))
        return volumes

    volumes = map_in_threads(write_visit, visits, min(get_available_cpu_count(), _MAX_THREAD_COUNT))
    dataset.write_true_volumes(root, visits, volumes)


def _list_scans(arguments: argparse.Namespace, prefix: str) -> dict[str, tuple[int, int]]:
    """Return the noise and bias of each scan of one head, by file stem."""
    return {
        f"{prefix}_acq-n{noise}f{bias}": (noise, bias)
        for noise, bias in product(arguments.noise, arguments.bias)
    }


def _write_scans(
    arguments: argparse.Namespace, prefix: str, anatomy: Anatomy, seed: int | Sequence[int]
) -> None:
    from brainseg_bids.synthesis.dataset import write_phantom

    for stem, (noise, bias) in _list_scans(arguments, prefix).items():
        phantom = anatomy.simulate_scan(noise, bias, seed, arguments.stripped)
        # One write, so that the lines of concurrent threads do not interleave
        print(f"{write_phantom(arguments.directory, stem, phantom)}\n", end="", flush=True)

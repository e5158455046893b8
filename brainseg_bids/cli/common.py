"""Code shared by both commands. It imports nothing heavy, so that --help is instant."""

import argparse
import atexit
import gc
import logging
import math
import os
import signal
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from brainseg_bids import __version__
from brainseg_bids.errors import UsageError
from brainseg_bids.execution.failures import Failure
from brainseg_bids.limits import format_verdict
from brainseg_bids.methods import DEFAULT_METHOD, METHODS, get_active_settings, resolve_settings
from brainseg_bids.resources import enable_heap_reuse
from brainseg_bids.settings import DEFAULT_CONTRAST

if TYPE_CHECKING:
    from brainseg_bids.derivatives.status import ScanStatus
    from brainseg_bids.outputs.steps import ScanStep

_INTERRUPTED_EXIT_CODE = 130
_GC_THRESHOLD = 200_000
LABEL_SCHEME_NAMES = ("bids", "fast", "regions", "aseg")


class Parser(argparse.ArgumentParser):
    """A parser with ``--version``, whose errors take one line and exit with code 64."""

    def __init__(self, **options: Any) -> None:
        super().__init__(
            **options, formatter_class=argparse.RawDescriptionHelpFormatter, suggest_on_error=True
        )
        self.add_argument("--version", action="version", version=f"brainseg-bids {__version__}")

    def error(self, message: str) -> NoReturn:
        self.exit(UsageError.exit_code, f"error: {message} (see {self.prog} --help)\n")


def parse_absolute_path(text: str) -> Path:
    """Make a path absolute without resolving links, whose DataLad targets lack BIDS names."""
    return Path(os.path.abspath(os.path.expanduser(text)))


def make_integer_parser(low: int, high: float = math.inf) -> Callable[[str], int]:
    """Return an argparse type for integers from ``low`` to ``high``, inclusive."""

    # argparse shows this function's name when the text is not a number
    def integer(text: str) -> int:
        if not low <= int(text) <= high:
            side = f"below {low}" if int(text) < low else f"above {high}"
            raise argparse.ArgumentTypeError(f"{text} is {side}")
        return int(text)

    return integer


parse_positive_integer = make_integer_parser(1)


def parse_name_value_pair(text: str) -> tuple[str, str]:
    """Parse ``name=value``. Hyphens in the name become underscores."""
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form name=value")
    return name.replace("-", "_"), value


def add_label_scheme_option(parser: argparse.ArgumentParser, flag: str, owner: str) -> None:
    """Add the option ``flag`` for a label scheme. ``owner`` starts its help text."""
    parser.add_argument(
        flag, choices=LABEL_SCHEME_NAMES, default="bids", metavar="ORDER",
        help=f"{owner} label order: %(choices)s (default: bids, with 1 GM, 2 WM, 3 CSF)",
    )  # fmt: skip


def add_method_options(parser: argparse.ArgumentParser) -> Any:
    """Add ``--method``, ``--set`` and ``--model``, and return their argument group."""
    group = parser.add_argument_group("method")
    group.add_argument(
        "--method", choices=METHODS, default=DEFAULT_METHOD, metavar="NAME",
        help="one of the methods below (default: %(default)s)",
    )  # fmt: skip
    group.add_argument(
        "--set", type=parse_name_value_pair, action="append", default=[], metavar="NAME=VALUE",
        help="change one of the settings below; may be repeated",
    )  # fmt: skip
    group.add_argument(
        "--model",
        type=parse_absolute_path,
        metavar="FILE",
        help="a tissue network from `brainseg train`",
    )
    parser.epilog = _format_methods_help()
    return group


def _format_methods_help() -> str:
    lines = ["methods:", *(f"  {name:13} {method.summary}" for name, method in METHODS.items())]
    lines += ["", "settings for --set:"]
    methods_by_default: dict[str, dict[str, list[str]]] = {}
    descriptions = {}
    for method in METHODS:
        for name, (value, field) in get_active_settings(resolve_settings(method)).items():
            methods_by_default.setdefault(name, {}).setdefault(str(value), []).append(method)
            choices = f": {', '.join(field['choices'])}" if field["choices"] else ""
            descriptions[name] = field["help"] + choices
    for name, groups in methods_by_default.items():
        defaults = "; ".join(f"{value} for {', '.join(names)}" for value, names in groups.items())
        text = f"{name:13} {descriptions[name]} [{defaults}]"
        lines += textwrap.wrap(text, 80, initial_indent="  ", subsequent_indent=" " * 16)
    return "\n".join(lines)


def list_path_arguments(arguments: argparse.Namespace) -> list[Path]:
    """List every path in the parsed ``arguments``, including those in lists and pairs."""

    def find_paths(value: object) -> list[Path]:
        if isinstance(value, list | tuple):
            return [path for item in value for path in find_paths(item)]
        return [value] if isinstance(value, Path) else []

    return find_paths(list(vars(arguments).values()))


def print_status(text: str) -> None:
    """Print progress or an error to standard error. Standard output is for results."""
    print(text, file=sys.stderr, flush=True)


def format_result(scan: ScanStatus, steps: Iterable[ScanStep]) -> str:
    """Format a result's volumes on one line, then its warnings, notes and optional outputs."""
    volumes = (scan.get_sidecar_value("Volumes") or {}).items()
    line = f"{scan.stem}: {', '.join(f'{k} {ml:.1f}' for k, ml in volumes if ml is not None)} mL"
    if scan.contrast != DEFAULT_CONTRAST:
        line += f" from {scan.contrast}"
    if scan.get_sidecar_value("Incomplete"):
        line += " (incomplete)"
    notes = (f"  note: {text}" for text in scan.get_sidecar_value("Notes") or ())
    summaries = (text for step in steps for text in step.format_summary(scan.files))
    return "\n".join([*format_verdict(line, scan.reasons), *notes, *summaries])


def run_command(
    parser: argparse.ArgumentParser,
    argv: Sequence[str] | None,
    command: Callable[[argparse.Namespace], int | None],
) -> int:
    """Parse ``argv``, run ``command`` and return the exit code.

    Bad input, a full disk and exhausted memory are reported in one line, without a traceback.
    """
    arguments = parser.parse_args(argv)
    # BLAS would start, and spin, a thread for each of the host's cores
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    enable_heap_reuse()
    # Imports make many objects and free none, so frequent collections would only cost time.
    # So would those at exit, which skip frozen objects
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    # A scheduler's time limit should clean up as Ctrl-C does
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    logger, log_handler = logging.getLogger("brainseg_bids"), logging.StreamHandler()
    log_handler.setLevel(logging.WARNING)
    log_handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logger.addHandler(log_handler)
    try:
        exit_code = command(arguments) or 0
        sys.stdout.flush()
        return exit_code
    except KeyboardInterrupt:
        print_status("interrupted; the same command will finish the job")
        return _INTERRUPTED_EXIT_CODE
    except Exception as error:
        if (failure := Failure.from_exception(error)).traceback:
            raise
        print_status(f"error: {failure.cause}")
        _discard_unwritable_output()
        return failure.exit_code
    finally:
        logger.removeHandler(log_handler)
        signal.signal(signal.SIGTERM, previous_handler)


def _discard_unwritable_output() -> None:
    """Prevent a second error at exit if standard output is on a full disk or a closed pipe."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

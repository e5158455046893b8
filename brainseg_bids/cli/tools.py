"""``brainseg``: everything beside the BIDS-App. Each subcommand is a module of this package."""

import argparse
from collections.abc import Sequence

from brainseg_bids.cli import demo, evaluate, segment, simulate, train
from brainseg_bids.cli.common import Parser, run_command

SUBCOMMANDS = (segment, demo, evaluate, simulate, train)


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of ``brainseg``."""
    parser = Parser(prog="brainseg", description="Brain tissue segmentation, outside the BIDS-App.")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in SUBCOMMANDS:
        name = module.__name__.rpartition(".")[2]
        subparser = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``brainseg`` with ``argv``, and return the exit code."""
    return run_command(build_parser(), argv, lambda arguments: arguments.run(arguments))

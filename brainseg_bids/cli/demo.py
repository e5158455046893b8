"""``brainseg demo``."""

import argparse

from brainseg_bids.cli import app
from brainseg_bids.cli.common import parse_absolute_path

SUMMARY = "Write a small BIDS dataset with a real head, and run the BIDS-App on it."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    parser.add_argument(
        "directory",
        type=parse_absolute_path,
        help="the directory in which to create bids/ and derivatives/",
    )


def run(arguments: argparse.Namespace) -> int:
    """Write the dataset and run the participant level. Return the exit code."""
    from brainseg_bids.bids.demo import write_demo_dataset

    dataset = arguments.directory / "bids"
    write_demo_dataset(dataset)
    return app.main([str(dataset), str(arguments.directory / "derivatives"), "participant"])

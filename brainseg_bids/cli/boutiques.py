"""The Boutiques descriptor of the BIDS-App, generated from its parser."""

import argparse
from typing import Any

from brainseg_bids import __version__
from brainseg_bids.cli.common import parse_absolute_path

# The names that the BIDS-App specification requires
_IDS = {
    "bids_dir": "InputDataset",
    "output_dir": "OutputLocation",
    "analysis_level": "AnalysisLevel",
    "participant_label": "SubjectLabel",
    "session_label": "SessionLabel",
    "help": "Help",
    "version": "ToolVersion",
}
# Boutiques requires a "File" to exist beforehand
_CREATED_DIRECTORIES = ("output_dir", "work_dir")


def build_descriptor(parser: argparse.ArgumentParser, levels: tuple[str, ...]) -> dict[str, Any]:
    """Build the descriptor from the App's ``parser`` and its analysis ``levels``."""
    # Positionals first, or an option that takes a list would consume them
    actions = sorted(parser._actions, key=lambda action: bool(action.option_strings))
    inputs: dict[str, dict[str, Any]] = {}
    for action in actions:
        inputs.setdefault(action.dest, _describe_input(action))
    inputs["analysis_level"]["value-choices"] = list(levels)
    return {
        "name": parser.prog,
        "description": parser.description,
        "tool-version": __version__,
        "schema-version": "0.5",
        "command-line": " ".join([parser.prog, *(entry["value-key"] for entry in inputs.values())]),
        "inputs": list(inputs.values()),
        "output-files": [
            {"id": "Derivatives", "name": "Derivatives", "path-template": "[OUTPUT_DIR]"}
        ],
        "custom": {"BIDSAppSpecVersion": "draft"},
    }


def _describe_input(action: argparse.Action) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "id": _IDS.get(action.dest, action.dest),
        "name": action.dest.replace("_", " "),
        "description": (action.help or "") % vars(action),
        "type": _get_input_type(action),
        "value-key": f"[{action.dest.upper()}]",
        "optional": not action.required,
    }
    if action.option_strings:
        flag = next(name for name in action.option_strings if name.startswith("--"))
        entry["command-line-flag"] = flag
    if action.choices:
        entry["value-choices"] = list(action.choices)
    if action.nargs in ("+", "*"):
        entry["list"] = True
    elif isinstance(action.default, list):
        entry |= {"list": True, "list-separator": f" {flag} "}
    if entry["type"] == "Number":
        entry |= {"integer": True, "minimum": 1}
    return entry


def _get_input_type(action: argparse.Action) -> str:
    if action.nargs == 0:
        return "Flag"
    if action.type is parse_absolute_path and action.dest not in _CREATED_DIRECTORIES:
        return "File"
    return "Number" if action.metavar == "N" else "String"

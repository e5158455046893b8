"""Collect the public names, in the form stored in ``data/public_names_0.1.0.json``."""

import argparse
import inspect
import json
from collections.abc import Iterator
from dataclasses import fields, is_dataclass

import brainseg_bids
from brainseg_bids import errors, interfaces, methods, workflows
from brainseg_bids.cli import app, tools
from brainseg_bids.settings import Settings
from tests.helpers import run_program


def list_parameters(function) -> list[str]:
    """Return each parameter as ``name``, and as ``name@index`` if it may be positional."""
    names = []
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        names.append(parameter.name)
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            names.append(f"{parameter.name}@{index}")
    return names


def iterate_python_names() -> Iterator[tuple[str, list[str]]]:
    result_class = brainseg_bids.Segmentation
    yield "brainseg_bids", list(brainseg_bids.__all__)
    yield "methods.METHODS", list(methods.METHODS)
    attributes = [*dir(result_class), *(field.name for field in fields(result_class))]
    yield "Segmentation", [name for name in attributes if not name.startswith("_")]
    for function in (
        brainseg_bids.segment,
        result_class.plot,
        result_class.save,
        brainseg_bids.InputError,
        methods.stage_names,
        workflows.init_brainseg_wf,
    ):
        yield f"{function.__qualname__}()", list_parameters(function)
    yield (
        "exit codes",
        [
            str(error_class.exit_code)
            for error_class in vars(errors).values()
            if inspect.isclass(error_class) and issubclass(error_class, errors.InputError)
        ],
    )


def iterate_nipype_names() -> Iterator[tuple[str, list[str]]]:
    for name in interfaces.__all__:
        interface = getattr(interfaces, name)
        if inspect.isclass(interface):
            yield f"{name} inputs", [key for key, _ in interface.input_spec().items()]
            yield f"{name} outputs", [key for key, _ in interface.output_spec().items()]
    workflow = workflows.init_brainseg_wf()
    for name in "inputnode", "outputnode":
        yield name, [key for key, _ in workflow.get_node(name).inputs.items()]
    for method in methods.METHODS:
        yield f"nodes of {method}", workflows.init_brainseg_wf(method=method).list_node_names()


def iterate_setting_names(settings) -> Iterator[str]:
    for field in fields(settings):
        value = getattr(settings, field.name)
        if is_dataclass(value):
            yield from iterate_setting_names(value)
        elif field.metadata:
            yield field.name
            yield from (f"{field.name}={choice}" for choice in field.metadata.get("choices") or ())


def iterate_cli_names(parser) -> Iterator[tuple[str, list[str]]]:
    names = []
    for action in parser._actions:
        if action.nargs == argparse.PARSER:
            for subparser in action.choices.values():
                yield from iterate_cli_names(subparser)
            continue
        for flag in action.option_strings or ["positional"]:
            names += [flag, *(f"{flag}={choice}" for choice in action.choices or ())]
    yield parser.prog, names


def collect_public_names() -> dict[str, list[str]]:
    """Return the sorted public names by group."""
    descriptor = json.loads(run_program("brainseg-bids", "--bids-exec-spec", check=True).stdout)
    groups = [
        *iterate_python_names(),
        *iterate_nipype_names(),
        ("settings", iterate_setting_names(Settings())),
        *iterate_cli_names(app.build_parser()),
        *iterate_cli_names(tools.build_parser()),
        ("Boutiques ids", [entry["id"] for entry in descriptor["inputs"]]),
    ]
    return {group: sorted(set(names)) for group, names in groups}

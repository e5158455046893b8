"""Dataclass fields that users set by name, and the validation of their values."""

from dataclasses import field, fields, is_dataclass, replace
from typing import Any

from brainseg_bids.errors import UsageError


def define_setting[T](default: T, help: str, *, choices: tuple = (), bounds: tuple = ()) -> T:
    """Declare a field that users can set by name, to one of ``choices`` or within ``bounds``."""
    return field(default=default, metadata={"help": help, "choices": choices, "bounds": bounds})


def get_settable_fields(group: Any) -> dict[str, tuple[Any, dict[str, Any]]]:
    """Return the value and metadata of each setting of ``group``, without its nested groups."""
    return {f.name: (getattr(group, f.name), dict(f.metadata)) for f in fields(group) if f.metadata}


def apply_changes(group: Any, changes: dict[str, Any]) -> Any:
    """Return a copy of ``group`` with ``changes`` validated and applied, at any depth."""
    values = {
        name: _parse_value(name, changes[name], default, **description)
        for name, (default, description) in get_settable_fields(group).items()
        if name in changes
    }
    nested_groups = {
        name: apply_changes(v, changes) for name, v in vars(group).items() if is_dataclass(v)
    }
    return replace(group, **values, **nested_groups)


def _parse_value(
    name: str, requested: Any, default: Any, help: str, choices: tuple, bounds: tuple
) -> Any:
    try:
        value = type(default)(str(requested))
    except ValueError:
        kind = "a whole number" if isinstance(default, int) else "a number"
        raise UsageError(f"the setting {name} must be {kind}, not {requested!r}") from None
    if choices and value not in choices:
        raise UsageError(
            f"the setting {name} must be one of {', '.join(choices)}, not {requested!r}"
        )
    if bounds and not bounds[0] <= value <= bounds[1]:
        raise UsageError(
            f"the setting {name} must be from {bounds[0]} to {bounds[1]}, not {requested}"
        )
    return value

"""Which of a participant's results are compared, and how their acquisitions differ."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from brainseg_bids.derivatives.provenance import describe_configuration_change
from brainseg_bids.entities import parse_entities
from brainseg_bids.limits import check_limits

# Scanners adjust timings slightly from one scan to the next
_RELATIVE_TOLERANCE = 0.02
_CONSEQUENCE = "A change of scanner, protocol or processing can look like a change of volume."

type Variant = tuple[tuple[str, str], ...]


def find_other_acquisitions(stems: list[str]) -> dict[str, str]:
    """Keep one acquisition of each session, with all its runs. Return the reason for the others.

    Each session keeps the acquisition that most of the sessions have.
    """
    sessions: dict[Variant, set[str]] = defaultdict(set)
    for stem in stems:
        sessions[_get_variant(stem)].add(parse_entities(stem).get("ses", ""))
    # Of equals, the first has no further entity such as ce
    ranking = sorted(sessions, key=lambda variant: (-len(sessions[variant]), len(variant), variant))
    reasons = {}
    for stem in stems:
        session = parse_entities(stem).get("ses", "")
        if _get_variant(stem) != next(item for item in ranking if session in sessions[item]):
            reasons[stem] = "Another acquisition of its session is compared in its place."
    return reasons


def find_acquisition_changes(sidecars: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Return a sentence for each property of scanner, protocol or processing that differs."""
    references: dict[str, tuple[str, Any]] = {}
    differences: dict[str, str] = {}
    first_name, first = next(iter(sidecars.items()))
    for name, sidecar in sidecars.items():
        for key, value in _generate_properties(name, sidecar):
            reference_name, reference = references.setdefault(key, (name, value))
            if not _is_equivalent(value, reference):
                text = f"{key} is {reference} for {reference_name}, and {value} for {name}."
                differences.setdefault(key, text)
        configurations = (item["Provenance"]["Recipe"] for item in (sidecar, first))
        if change := describe_configuration_change(*configurations):
            text = f"Unlike {first_name}, {name} was made with {change}."
            differences.setdefault("Recipe", text)
    return [" ".join([*differences.values(), _CONSEQUENCE])] if differences else []


def _get_variant(stem: str) -> Variant:
    entities = parse_entities(stem).items()
    return tuple(item for item in entities if item[0] not in ("sub", "ses", "run"))


def _generate_properties(name: str, sidecar: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the properties that are known. An absent one is no evidence of a change."""
    yield from sidecar.get("Scanner", {}).items()
    yield from sidecar.get("Protocol", {}).items()
    if "Stripped" in sidecar:
        yield "The skull", "removed" if sidecar["Stripped"] else "present"
    if "ses" in parse_entities(name):
        yield "The acquisition", "_".join(map("-".join, _get_variant(name))) or "unnamed"


def _is_equivalent(value: Any, reference: Any) -> bool:
    if isinstance(value, int | float) and isinstance(reference, int | float):
        return math.isclose(value, reference, rel_tol=_RELATIVE_TOLERANCE)
    return str(value).casefold() == str(reference).casefold()


def check_head_size(scale_percents: Iterable[float]) -> list[str]:
    """Warn if the visits' volumes, relative to their mean, differ by what could be growth."""
    scales = [0, *scale_percents]
    return check_limits({"head_size_change": max(scales) - min(scales)})

"""The regional values of an optional output, as columns of a group table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np

from brainseg_bids.derivatives.status import ScanStatus
from brainseg_bids.files import compute_digest
from brainseg_bids.group.columns import Columns, define_column


@dataclass(frozen=True)
class Measurements:
    """One scan's values from one optional output.

    Attributes
    ----------
    indices, values
        Each column's index in ``values``, which is NaN where unknown. The scans of a study share
        ``indices``, because a dictionary for each would take several times the memory.
    configuration_hash
        Equal for comparable values.
    reason
        Why values are missing.
    """

    indices: dict[str, int]
    values: np.ndarray
    configuration_hash: str
    reason: str

    @classmethod
    def from_sidecar(
        cls,
        scan: ScanStatus,
        sidecar: Mapping[str, Any],
        indices: dict[str, int],
        values: list[float | None],
    ) -> Measurements:
        """Take the configuration and the reason from the optional output's ``sidecar``."""
        reasons = [sidecar["ThicknessUnavailable"]]
        if not scan.get_sidecar_value("SidesKnown"):
            reasons.append("The header leaves left and right in doubt.")
        digest = compute_digest(sidecar["Provenance"]["Recipe"])
        return cls(indices, np.array(values, float), digest, " ".join(filter(None, reasons)))

    def get_value(self, column: str) -> float | None:
        """Return the value of ``column``, or None."""
        value = self.values[self.indices[column]] if column in self.indices else np.nan
        return None if np.isnan(value) else float(value)


def build_output_columns(
    prefix: str,
    definitions: Columns,
    get_measurements: Callable[[str], Measurements | None],
    name_prefix: str = "",
) -> Columns:
    """Fill ``definitions``, named with ``name_prefix``; add ``<prefix>_note`` and ``_recipe``."""

    def bind_getter(get_cell: Callable[[Measurements], Any]) -> Callable[[ScanStatus], Any]:
        return lambda scan: (measurements := get_measurements(scan.stem)) and get_cell(measurements)

    def get_note(scan: ScanStatus) -> str | None:
        if measurements := get_measurements(scan.stem):
            return measurements.reason
        return "Not computed for this result; run the participant level." if scan.sidecar else None

    return {
        **{
            name_prefix + name: column._replace(
                get_value=bind_getter(methodcaller("get_value", name))
            )
            for name, column in definitions.items()
        },
        f"{prefix}_note": define_column("Why values are n/a.", get_note),
        f"{prefix}_recipe": define_column(
            "A hash of how these values were computed. Pool only rows in which it is the same.",
            bind_getter(attrgetter("configuration_hash")),
        ),
    }

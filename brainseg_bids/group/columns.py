"""The columns of the group tables."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from brainseg_bids.derivatives.status import ScanStatus
from brainseg_bids.qc.definitions import MetricValues, QualityMetric


class Column(NamedTuple):
    """One column of a group table.

    Attributes
    ----------
    description
        Its entry in the data dictionary.
    get_value
        Returns a scan's cell, or None for n/a.
    metric
        Its definition if it holds a measurement, which the group page can then chart.
    """

    description: dict[str, Any]
    get_value: Callable[[ScanStatus], Any]
    metric: QualityMetric | None = None


Columns = dict[str, Column]


def build_metric_columns(
    metrics: Mapping[str, QualityMetric],
    get_values: Callable[[ScanStatus], MetricValues] = lambda scan: scan.values,
) -> Columns:
    """Build a column for each of ``metrics``. ``get_values`` gives a scan's values by name."""

    def build_column(name: str, metric: QualityMetric) -> Column:
        description = {"LongName": metric.title, "Description": metric.description}
        if metric.units:
            description["Units"] = metric.units
        return Column(description, lambda scan: get_values(scan).get(name), metric)

    return {name: build_column(name, metric) for name, metric in metrics.items()}


def define_column(
    description: str, get_value: Callable[[ScanStatus], Any], **fields: Any
) -> Column:
    """Define a column. ``fields`` are further keys of its entry in the data dictionary."""
    return Column({"Description": description} | fields, get_value)


class GroupTable(NamedTuple):
    """The ``columns`` of a group table, and the ``scans`` that are its rows."""

    columns: Columns
    scans: list[ScanStatus]

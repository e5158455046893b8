"""The data of the participant report's charts. ``templates/participant.js`` draws them."""

from typing import Any, Literal, TypedDict

from brainseg_bids.labels import TISSUE_COLORS, Tissue

_HISTOGRAM_HEADROOM = 1.25


class Curve(TypedDict):
    """``values`` has one item for each of the chart's ``x``."""

    values: list[float]
    color: str
    style: Literal["solid", "dashed", "filled"]


class Chart(TypedDict):
    """``titles`` are those of the x and the y axis. Curves are clipped to ``limits`` in y."""

    titles: tuple[str, str]
    x: list[float]
    limits: tuple[float, float]
    curves: list[Curve]


def build_histogram_chart(histogram: dict[str, Any]) -> Chart:
    """Build the chart of the result of ``scan_qc.compute_histogram``."""
    counted, fitted = histogram["Counted"], histogram["Fitted"]
    total = [round(sum(percentages), 3) for percentages in zip(*counted.values(), strict=True)]
    curves = [Curve(values=total, color="#555", style="solid")]
    for tissue in Tissue:
        color = TISSUE_COLORS[tissue]
        curves.append(Curve(values=counted[tissue.name], color=color, style="filled"))
        if tissue.name in fitted:
            curves.append(Curve(values=fitted[tissue.name], color=color, style="dashed"))
    return Chart(
        titles=("Intensity after bias correction", "% of the mask"),
        x=histogram["Intensity"],
        # The density of a narrow class may rise far above the counts
        limits=(0, _HISTOGRAM_HEADROOM * max(total)),
        curves=curves,
    )


def build_convergence_chart(objective: list[float]) -> Chart:
    """Build the chart of the fit's ``objective`` at each iteration."""
    return Chart(
        titles=("Iteration", "Objective"),
        x=list(range(1, len(objective) + 1)),
        limits=(min(objective), max(objective)),
        curves=[Curve(values=objective, color="#0072b2", style="solid")],
    )

"""Figures of a result in memory, for notebooks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from brainseg_bids.errors import UsageError
from brainseg_bids.figures.scan import render_overview
from brainseg_bids.figures.slices import encode_image
from brainseg_bids.figures.style import select_line_colors
from brainseg_bids.image.grids import Image
from brainseg_bids.labels import Tissue
from brainseg_bids.qc.arrays import ScanArrays

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def render_png(maps: Mapping[str, Image], metadata: Mapping[str, Any] | None = None) -> bytes:
    """Render the contours of ``maps`` in three planes as a PNG. ``metadata`` gives the sides."""
    overview = render_overview(ScanArrays.from_maps(maps, metadata))
    return encode_image(overview, "png", compress_level=3)


def plot_segmentation(
    maps: Mapping[str, Image],
    metadata: Mapping[str, Any],
    depth: float,
    contours: bool,
    axes: Axes | None,
) -> Axes:
    """Draw three planes on Matplotlib axes, with the volumes and a legend.

    Parameters
    ----------
    maps, metadata
        The result's images by name, and the content of its sidecar.
    depth
        The position of the slices, from 0 to 1 through the brain.
    contours
        Whether to draw the contours.
    axes
        The axes to draw on, or None for a new figure.
    """
    from matplotlib import pyplot

    if not 0 <= depth <= 1:
        raise UsageError(f"depth runs from 0 to 1 through the brain, so it cannot be {depth}")
    axes = axes or pyplot.figure(figsize=(12, 4.7), layout="constrained").add_subplot()
    axes.imshow(render_overview(ScanArrays.from_maps(maps, metadata), depth, contours=contours))
    axes.set_axis_off()
    volumes = metadata["Volumes"]
    title = ", ".join(f"{tissue.name} {volumes[tissue.name]:.1f} mL" for tissue in Tissue)
    if metadata["Incomplete"]:
        title += " (incomplete)"
    if warnings := metadata["Warnings"]:
        title += f"\ncheck: {' '.join(warnings)}"
    axes.set_title(title, wrap=True, parse_math=False)
    if contours:
        for name, color in select_line_colors(volumes).items():
            axes.plot([], [], color=color, label=name)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=5, frameon=False)
    return axes

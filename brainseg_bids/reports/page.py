"""What both reports share: the templates, the colors and the formatting of numbers."""

import base64
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from brainseg_bids import __version__
from brainseg_bids.bids.annex import read_absent_content
from brainseg_bids.files import write_text
from brainseg_bids.labels import TISSUE_COLOURS, Tissue
from brainseg_bids.privacy import redact_paths

# No purple or green: a reader with red-green color blindness sees those as gray, like the scan.
# Later lines are drawn over earlier ones
LINE_COLORS = {
    "Mask": "#f0e442",
    "GM": TISSUE_COLOURS[Tissue.GM],
    # Darker than the tissue's own blue, which has too little contrast with white matter
    "WM": "#0072b2",
    "WMH": "#ff1f1f",
    "Lesion": "#d55e00",
}
UNCERTAINTY_COLOR = "#f0e442"
# From 1 / FIELD_LIMIT through 1 to FIELD_LIMIT
FIELD_COLORS = ("#0072b2", "#f2f2f2", "#d55e00")
FIELD_LIMIT = 1.5
# Viridis, across THICKNESS_RANGE_MM
THICKNESS_COLORS = ("#440154", "#3b528b", "#21918c", "#5ec962", "#fde725")
THICKNESS_RANGE_MM = (1.5, 4.0)


def select_line_colors(volumes: Mapping[str, float | None]) -> dict[str, str]:
    """Return the contours' legend, without the kinds of lesion that have no volume."""
    return {
        name: color for name, color in LINE_COLORS.items() if name == "Mask" or volumes.get(name)
    }


def format_number(value: float | None) -> str:
    """Format ``value`` with three significant digits, or with every digit before the point."""
    if value is None:
        return "n/a"
    return f"{value:.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def make_anchor(stem: str) -> str:
    """Percent-encode ``stem``, for an element's id or a link."""
    return quote(stem, safe="", errors="replace")


def make_data_uri(content: bytes, image_format: str) -> str:
    """Encode an image file's ``content`` as a data URI."""
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def read_figure_uri(path: Path) -> str | None:
    """Read a JPEG file as a data URI. Return None if DataLad has dropped its content."""
    if not path.exists() or read_absent_content(path):
        return None
    return make_data_uri(path.read_bytes(), "jpeg")


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {
        "number": format_number,
        "anchor": make_anchor,
        "redact_paths": redact_paths,
    }
    environment.globals |= {
        "version": __version__,
        "tissue_colors": {tissue.name: color for tissue, color in TISSUE_COLOURS.items()},
        "field_colors": FIELD_COLORS,
        "field_limit": FIELD_LIMIT,
        "thickness_colors": THICKNESS_COLORS,
        "thickness_range": THICKNESS_RANGE_MM,
    }
    return environment


def render_template(template: str, **context: Any) -> str:
    """Render the file ``template`` of ``templates/`` with ``context``, escaping all text."""
    html = _create_environment().get_template(template).render(**context)
    # A file name need not be valid Unicode
    return html.encode(errors="replace").decode()


def write_page(path: Path, template: str, **context: Any) -> Path:
    """Render ``template`` with ``context`` to ``path``, and return ``path``."""
    write_text(path, render_template(template, title=path.stem, **context))
    return path

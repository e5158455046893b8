"""The colors of the figures, and their encoding for a page."""

import base64
from collections.abc import Mapping
from pathlib import Path

from brainseg_bids.derivatives.annex import read_absent_content
from brainseg_bids.labels import TISSUE_COLORS, Tissue

# No purple or green: a reader with red-green color blindness sees those as gray, like the scan.
# Later lines are drawn over earlier ones
LINE_COLORS = {
    "Mask": "#f0e442",
    "GM": TISSUE_COLORS[Tissue.GM],
    # Darker than the tissue's own blue, which has too little contrast with white matter
    "WM": "#0072b2",
    "WMH": "#ff1f1f",
    "Lesion": "#d55e00",
}

UNCERTAINTY_COLOR = "#f0e442"

# From 1 / FIELD_LIMIT through 1 to FIELD_LIMIT
FIELD_COLORS = ("#0072b2", "#f2f2f2", "#d55e00")

FIELD_LIMIT = 1.5


def select_line_colors(volumes: Mapping[str, float | None]) -> dict[str, str]:
    """Return the contours' legend, without the kinds of lesion that have no volume."""
    return {
        name: color for name, color in LINE_COLORS.items() if name == "Mask" or volumes.get(name)
    }


def make_data_uri(content: bytes, image_format: str) -> str:
    """Encode an image file's ``content`` as a data URI."""
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def read_figure_uri(path: Path) -> str | None:
    """Read a JPEG file as a data URI. Return None if DataLad has dropped its content."""
    if not path.exists() or read_absent_content(path):
        return None
    return make_data_uri(path.read_bytes(), "jpeg")

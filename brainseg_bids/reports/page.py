"""What both reports share: the templates and the formatting of numbers."""

from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from brainseg_bids.figures.style import FIELD_COLORS, FIELD_LIMIT
from brainseg_bids.files import write_text
from brainseg_bids.labels import TISSUE_COLORS
from brainseg_bids.privacy import redact_paths
from brainseg_bids.version import __version__


def format_number(value: float | None) -> str:
    """Format ``value`` with three significant digits, or with every digit before the point."""
    if value is None:
        return "n/a"
    return f"{value:.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def make_anchor(stem: str) -> str:
    """Percent-encode ``stem``, for an element's id or a link."""
    return quote(stem, safe="", errors="replace")


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PackageLoader(__package__), jinja2.PackageLoader("brainseg_bids", "outputs")]
        ),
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
        "tissue_colors": {tissue.name: color for tissue, color in TISSUE_COLORS.items()},
        "field_colors": FIELD_COLORS,
        "field_limit": FIELD_LIMIT,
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

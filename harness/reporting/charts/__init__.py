"""Figures. One Altair definition of each gives PNG, SVG, PDF and HTML that works offline."""

from collections.abc import Callable
from typing import Any

import altair as alt
import vl_convert
from altair.utils.schemapi import debug_mode

from ablations.errors import unknown_name
from harness.reporting.charts.curves import curves
from harness.reporting.charts.scatter import scatter
from harness.reporting.charts.steps import differences, steps
from harness.reporting.charts.style import CONFIG, Chart
from harness.reporting.sheet import Sheet
from harness.reporting.templating import fill

KINDS = ("scatter", "steps", "differences", "curves")
FORMATS = ("png", "svg", "pdf", "html")

Spec = dict[str, Any]


@debug_mode(False)  # Altair would validate each part as it is made, which takes most of its time
def panels(sheet: Sheet, kind: str, x: str = "flops") -> list[Chart]:
    """Empty if the sheet has nothing of this kind to show."""
    if kind not in KINDS:
        raise unknown_name("kind of figure", kind, KINDS)
    if kind == "scatter":
        return scatter(sheet, x)
    return {"steps": steps, "differences": differences, "curves": curves}[kind](sheet)


@debug_mode(False)
def figure(charts: list[Chart]) -> Spec:
    """Panels one below another, each with axes of its own."""
    stacked = alt.vconcat(*charts, spacing=28).resolve_scale(
        color="independent", shape="independent"
    )
    return stacked.to_dict(validate=False) | {"config": CONFIG}


def render(spec: Spec, *formats: str) -> list[bytes]:
    for name in formats:
        if name not in FORMATS:
            raise unknown_name("figure format", name, FORMATS)
    svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    makers: dict[str, Callable[[], bytes]] = {
        "svg": svg.encode,
        "png": lambda: vl_convert.svg_to_png(svg, scale=2),
        "pdf": lambda: vl_convert.svg_to_pdf(svg),
        "html": lambda: _page(spec).encode(),
    }
    return [makers[name]() for name in formats]


def _page(spec: Spec) -> str:
    return fill("figure.html", spec=spec)

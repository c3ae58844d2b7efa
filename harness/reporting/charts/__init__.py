"""Figures. One Altair definition of each gives PNG, SVG, PDF and HTML that works offline."""

from collections.abc import Sequence

import altair as alt
from altair.utils.schemapi import debug_mode

from ablations.errors import unknown_name
from harness.reporting.charts.curves import curves
from harness.reporting.charts.draw import Spec, pictures
from harness.reporting.charts.scales import across_scales
from harness.reporting.charts.scatter import scatter
from harness.reporting.charts.steps import differences, steps
from harness.reporting.charts.style import CONFIG, Chart
from harness.reporting.scales import across_settings
from harness.reporting.sheet import Sheet
from harness.reporting.templating import fill

KINDS = ("scatter", "steps", "differences", "curves", "settings")
FORMATS = ("png", "svg", "pdf", "html")


@debug_mode(False)  # Altair would validate each part as it is made, which takes most of its time
def panels(sheet: Sheet, kind: str, x: str = "flops") -> list[Chart]:
    """Draws a sheet's panels of one kind, which are none if it has nothing to show."""
    if kind == "scatter":
        return scatter(sheet, x)
    return {"steps": steps, "differences": differences, "curves": curves}[kind](sheet)


def all_panels(sheets: Sequence[Sheet], kind: str, x: str) -> list[Chart]:
    if kind not in KINDS:
        raise unknown_name("kind of figure", kind, KINDS)
    if kind == "settings":
        return [across_scales(scales)] if (scales := across_settings(sheets)) else []
    return [panel for sheet in sheets for panel in panels(sheet, kind, x)]


@debug_mode(False)
def figure(charts: list[Chart]) -> Spec:
    """Stacks panels one below another, each with axes of its own."""
    stacked = alt.vconcat(*charts, spacing=28).resolve_scale(
        color="independent", shape="independent"
    )
    return stacked.to_dict(validate=False) | {"config": CONFIG}


def render(spec: Spec, suffix: str) -> bytes:
    if suffix not in FORMATS:
        raise unknown_name("figure format", suffix, FORMATS)
    return fill("figure.html", spec=spec).encode() if suffix == "html" else pictures(spec)[suffix]

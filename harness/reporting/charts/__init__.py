"""Figures. One Altair definition of each gives PNG, SVG, PDF and HTML that works offline."""

import altair as alt
from altair.utils.schemapi import debug_mode

from ablations.errors import unknown_name
from harness.reporting.charts.curves import curves
from harness.reporting.charts.draw import Spec, pictures
from harness.reporting.charts.scatter import scatter
from harness.reporting.charts.steps import differences, steps
from harness.reporting.charts.style import CONFIG, Chart
from harness.reporting.sheet import Sheet
from harness.reporting.templating import fill

KINDS = ("scatter", "steps", "differences", "curves")
FORMATS = ("png", "svg", "pdf", "html")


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


def render(spec: Spec, suffix: str) -> bytes:
    if suffix not in FORMATS:
        raise unknown_name("figure format", suffix, FORMATS)
    return fill("figure.html", spec=spec).encode() if suffix == "html" else pictures(spec)[suffix]

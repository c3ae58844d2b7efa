"""One look for all figures: Okabe and Ito's colours, and type that reads at one column's width."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import altair as alt

Chart = Any  # Altair has a class for each way of composing, and no base that they all share

FONT_SIZE = 11
INK, GREY, FAINT = "#222222", "#8a8a8a", "#e8e8e8"
BLUE, ORANGE = "#0072B2", "#D55E00"

# Shape repeats what colour says, for print in grey.
FAMILIES = {
    "convnet": ("ConvNet", BLUE, "circle"),
    "cvt": ("CvT", "#009E73", "square"),
    "swin": ("Swin", ORANGE, "triangle-up"),
    "vit": ("ViT", "#CC79A7", "diamond"),
    "timm": ("timm", "#E69F00", "triangle-down"),
    "python": ("Own", "#000000", "cross"),
}
VERDICTS = {"better": BLUE, "worse": ORANGE, "unresolved": GREY}

CONFIG = {
    "font": "Liberation Sans, Arial, Helvetica, sans-serif",
    "view": {"stroke": None},
    "axis": {
        "labelFontSize": FONT_SIZE,
        "titleFontSize": FONT_SIZE,
        "titleFontWeight": "normal",
        "labelLimit": 0,
        "gridColor": FAINT,
        "domainColor": GREY,
        "tickColor": GREY,
    },
    "legend": {"labelFontSize": FONT_SIZE, "orient": "bottom", "offset": 8, "columnPadding": 8},
    "header": {"labelFontSize": FONT_SIZE, "labelLimit": 0},
    "text": {"fontSize": FONT_SIZE, "color": INK},
    "title": {
        "fontSize": FONT_SIZE,
        "subtitleFontSize": FONT_SIZE - 1,
        "subtitleColor": "#555555",
        "anchor": "start",
    },
}


def source(rows: list[dict[str, Any]]) -> alt.Chart:
    # As a tuple in a plain dict, the rows escape being wrapped, validated and copied one by one.
    chart = alt.Chart()
    chart.data = {"values": tuple(rows)}
    return chart


def _wrapped(text: str, width: int) -> list[str]:
    """A number stays on the line of the word before it."""
    lines = textwrap.wrap(re.sub(r" (?=\d)", "\0", text), width, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


def heading(text: str, *notes: str) -> alt.Title:
    return alt.Title(
        _wrapped(text, 66),
        subtitle=[line for note in notes for line in _wrapped(note, 80)],
    )


class Scale(NamedTuple):
    """A linear axis with room around its values, and the way to and from pixels."""

    low: float
    high: float
    pixels: int

    @classmethod
    def around(cls, values: Sequence[float], least_margin: float, pixels: int) -> Scale:
        margin = max(0.08 * (max(values) - min(values)), least_margin)
        return cls(min(values) - margin, max(values) + margin, pixels)

    def to_pixels(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low) * self.pixels

    def to_value(self, pixels: float) -> float:
        return self.low + pixels / self.pixels * (self.high - self.low)

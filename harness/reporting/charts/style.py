"""One look for all figures: a column's width, 8 pt type, and Okabe and Ito's colours.

A chart's pixel is a point, as it is in the PDF.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import altair as alt

from harness.reporting import typesetting, wording
from harness.reporting.sheet import Entry

Chart = Any  # Altair has a class for each way of composing, and no base that they all share

WIDTH = 228  # 3.25 inches, less the padding and what Vega's rounding may add
BOTH_COLUMNS = 480  # likewise of 6.75 inches
TALLEST = 600  # what a page has room for, beside a caption
X_AXIS = 27  # the room for a horizontal axis with its title
Y_AXIS = 32  # the room for a vertical axis with its title
PLOT_WIDTH = WIDTH - Y_AXIS - 3
FONT_SIZE, LINE = 8, 9
INK, GREY, FAINT = "#222222", "#808080", "#ebebeb"
BLUE, ORANGE = "#0072B2", "#D55E00"

CONFIG: dict[str, Any] = {
    "font": "Liberation Sans, Arial, Helvetica, sans-serif",
    "padding": 1,
    "view": {"stroke": None},
    "mark": {"aria": False},
    "axis": {
        "labelFontSize": FONT_SIZE,
        "labelLineHeight": LINE,
        "labelLimit": 0,
        "titleFontSize": FONT_SIZE,
        "titleFontWeight": "normal",
        "titlePadding": 3,
        "gridColor": FAINT,
        "domainColor": GREY,
        "tickColor": GREY,
        "tickSize": 2,
        "tickRound": False,
        "translate": 0,
        **dict.fromkeys(["gridWidth", "domainWidth", "tickWidth"], 0.5),
    },
    "legend": {
        "labelFontSize": FONT_SIZE,
        "labelLimit": 0,
        "labelOffset": 2,
        "symbolLimit": 0,
        "symbolSize": 30,
        "symbolOpacity": 1,
        "columnPadding": 7,
        "rowPadding": 1,
        "gridAlign": "each",
    },
    "header": {
        "labelFontSize": FONT_SIZE,
        "labelLineHeight": LINE,
        "labelLimit": 0,
        "titleFontSize": FONT_SIZE,
        "titleFontWeight": "normal",
        "titleAnchor": "middle",
        "titleOrient": "bottom",
        "titlePadding": 2,
    },
    "text": {"fontSize": FONT_SIZE, "color": INK},
    "title": {"fontSize": FONT_SIZE, "lineHeight": LINE, "anchor": "start", "offset": 3},
}


class Panel(NamedTuple):
    """A chart has no words that a caption should hold. They go with it here."""

    chart: Chart
    notes: list[str]
    name: str = ""  # which tells it from the other panels of its figure
    height: float = 0  # roughly


def source(rows: Iterable[dict[str, Any]]) -> alt.Chart:
    # As a tuple in a plain dict, the rows escape being wrapped, validated and copied one by one.
    chart = alt.Chart()
    chart.data = {"values": tuple(rows)}
    return chart


def with_tooltip(facts: dict[str, Any]) -> dict[str, Any]:
    """Returns a mark's facts, which start with "Variant", and as `tip` the text of them all."""
    return facts | {"tip": "\n".join(f"{name}: {fact}" for name, fact in facts.items())}


def tooltip(*fields: str) -> dict[str, Any]:
    """Returns the channels that show the facts: one for Vega's tooltip, one for the page's."""
    return {"tooltip": [f"{field}:N" for field in fields], "description": "tip:N"}


def width_of(text: str) -> float:
    return typesetting.text_width(text, FONT_SIZE)


def lines_of(text: str, width: float) -> list[str]:
    return typesetting.wrapped(text, width, FONT_SIZE)


def mark_notes(entries: Iterable[Entry]) -> list[str]:
    return wording.meanings(entry.mark for entry in entries)


class Span(NamedTuple):
    """An axis with room around its values, and the way to and from points on the page."""

    low: float
    high: float
    length: float
    logarithmic: bool = False

    @classmethod
    def of_costs(cls, values: Sequence[float], length: float) -> Span:
        """Is logarithmic where the values are far apart."""
        if max(values) <= 3.5 * min(values):
            return cls.around(values, 0.04 * max(values), length)
        logs = cls.around([math.log(value) for value in values], 0.1, length)
        return cls(math.exp(logs.low), math.exp(logs.high), length, logarithmic=True)

    @classmethod
    def around(cls, values: Sequence[float], least_margin: float, length: float) -> Span:
        margin = max(0.08 * (max(values) - min(values)), least_margin)
        return cls(min(values) - margin, max(values) + margin, length)

    def to_points(self, value: float) -> float:
        if self.logarithmic:
            return math.log(value / self.low, self.high / self.low) * self.length
        return (value - self.low) / (self.high - self.low) * self.length

    def to_value(self, points: float) -> float:
        if self.logarithmic:
            return self.low * (self.high / self.low) ** (points / self.length)
        return self.low + points / self.length * (self.high - self.low)

    def scale(self) -> alt.Scale:
        kind: Any = "log" if self.logarithmic else "linear"
        return alt.Scale(domain=[self.low, self.high], nice=False, zero=False, type=kind)

    def axis(self, number_format: str, **options: Any) -> alt.Axis:
        """Gives a logarithmic axis as many round ticks as have room."""
        for leads in [(1, 2, 3, 5), (1, 2, 5), (1, 3), (1,)] * self.logarithmic:
            ticks = (lead * 10**power for power in range(-4, 16) for lead in leads)
            options["values"] = [tick for tick in ticks if self.low <= tick <= self.high]
            if len(options["values"]) <= max(6, self.length / 24):
                break
        return alt.Axis(format=number_format, tickCount=5, **options)

"""Figures. One Altair definition of each gives PNG, SVG, PDF and HTML that works offline."""

import functools
import itertools
import string
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import altair as alt
from altair.utils.schemapi import debug_mode

from harness.analysis.comparison import grouped
from harness.analysis.sizes import Growth
from harness.reporting.charts.curves import curves, losses
from harness.reporting.charts.differences import across_scales, differences
from harness.reporting.charts.draw import Spec, pictures
from harness.reporting.charts.scatter import scatter
from harness.reporting.charts.sizes import sizes
from harness.reporting.charts.steps import steps
from harness.reporting.charts.style import (
    BOTH_COLUMNS,
    CONFIG,
    LINE,
    TALLEST,
    WIDTH,
    Chart,
    Panel,
    lines_of,
)
from harness.reporting.scales import across_settings, setting_names
from harness.reporting.sheet import Sheet
from harness.reporting.templating import fill

SUBJECTS = {
    "accuracy-vs-flops": "Accuracy against FLOPs",
    "differences": "Differences with their intervals",
    "steps": "Step by step",
    "accuracy-vs-throughput": "Accuracy against throughput",
    "accuracy-vs-latency": "Accuracy against latency",
    "accuracy-vs-params": "Accuracy against parameters",
    "curves": "Held-out accuracy by epoch",
    "losses": "Loss by epoch",
    "settings": "Each step across the settings",
    "sizes": "Cost against image size",
}
"""What each figure shows, by the name of its file."""

_SPACING = 10
_BY_SHEET = {"steps": steps, "differences": differences, "curves": curves, "losses": losses}


class Figure(NamedTuple):
    subject: str
    details: str  # the rest of its caption
    chart: Chart
    wide: bool = False  # it spans both columns of a page
    height: float = 0  # roughly

    @property
    def caption(self) -> str:
        return f"{self.subject}. {self.details}"

    def spec(self) -> Spec:
        with debug_mode(False):
            spec = self.chart.to_dict(validate=False)
        sheet = {"width": 72 * (6.75 if self.wide else 3.25)}
        return spec | {"config": CONFIG, "description": self.caption, "usermeta": sheet}

    def to_edit(self) -> Chart:
        """Returns the Altair chart with its style, and with its caption as `description`."""
        chart = self.chart.copy(deep=False)
        chart.config, chart.description = alt.Config.from_dict(CONFIG), self.caption
        return chart

    def render(self, suffix: str) -> bytes:
        if suffix != "html":
            return pictures(self.spec(), [suffix])[suffix]
        drawn = pictures(self.spec(), ["svg", "pdf"])
        return fill("figure.html", figure=self, drawn=drawn).encode()


@debug_mode(False)  # Altair would validate each part as it is made, which takes most of its time
def figure(name: str, sheets: Sequence[Sheet]) -> Figure | None:
    """Draws one of `SUBJECTS` with panels for each sheet, or None if there is nothing to show.

    It spans both columns if in one it is taller than a page, and that makes it lower.
    """
    narrow = _stacked(name, _panels(name, sheets, WIDTH))
    if narrow is None or narrow.height <= TALLEST:
        return narrow
    wide = _stacked(name, _panels(name, sheets, BOTH_COLUMNS), BOTH_COLUMNS)
    return wide if wide and wide.height <= max(TALLEST, 0.8 * narrow.height) else narrow


def size_notices(figures: Mapping[str, Figure]) -> list[str]:
    """Names the figures that cannot be included in one column of a page."""
    wide = [name for name, each in figures.items() if each.wide]
    tall = [name for name, each in figures.items() if each.height > TALLEST]
    notices = [
        (wide, "6.75 inches wide to save height, for a figure* in LaTeX"),
        (tall, "Too tall for a page, so choose fewer rows or settings"),
    ]
    return [f"{what}: {', '.join(names)}." for names, what in notices if names]


def _panels(name: str, sheets: Sequence[Sheet], width: float) -> list[Panel]:
    if name == "settings":
        return [across_scales(s, width)] if (s := across_settings(sheets)) else []
    x = name.removeprefix("accuracy-vs-")
    draw = _BY_SHEET.get(name) or functools.partial(scatter, x=x)
    drawn = [(sheet, draw(sheet, width)) for sheet in sheets]
    drawn = [(sheet, panels) for sheet, panels in drawn if panels]
    settings = setting_names([sheet.comparison for sheet, _ in drawn if sheet.comparison])
    return [
        Panel(chart, [f"{sheet.setting}.", *notes], ", ".join(filter(None, [setting, own])), height)
        for (sheet, some), setting in itertools.zip_longest(drawn, settings)
        for chart, notes, own, height in some
    ]


@debug_mode(False)
def sizes_figure(growths: list[Growth]) -> Figure | None:
    return _stacked("sizes", sizes(growths))


def _stacked(name: str, panels: list[Panel], width: float = WIDTH) -> Figure | None:
    """Stacks panels one below another, each with axes of its own and, if several, a letter."""
    if not panels:
        return None
    wide, height = width > WIDTH, sum(panel.height for panel in panels)
    if len(panels) == 1:
        return Figure(SUBJECTS[name], " ".join(panels[0].notes), panels[0].chart, wide, height)
    letters = [f"({string.ascii_lowercase[n % 26] * (1 + n // 26)})" for n in range(len(panels))]
    pairs = [(note, letter) for letter, p in zip(letters, panels, strict=True) for note in p.notes]
    whose = {n: [letter for _, letter in own] for n, own in grouped(pairs, lambda p: p[0]).items()}
    alike = grouped(whose, lambda note: ", ".join(whose[note]) * (whose[note] != letters))
    details = " ".join(
        f"{owners} {' '.join(notes)}".strip() for owners, notes in sorted(alike.items())
    )
    # Bold letters are up to a tenth wider.
    titles = [lines_of(f"{a} {p.name}", 0.88 * width) for a, p in zip(letters, panels, strict=True)]
    charts = [
        panel.chart.properties(title=alt.Title(lines, frame="bounds"))
        for panel, lines in zip(panels, titles, strict=True)
    ]
    own: dict[str, Any] = dict.fromkeys(["color", "shape", "stroke", "strokeDash"], "independent")
    stack = alt.vconcat(*charts, spacing=_SPACING).resolve_scale(**own)
    height += sum(LINE * len(lines) + _SPACING for lines in titles)
    return Figure(SUBJECTS[name], details, stack, wide, height)

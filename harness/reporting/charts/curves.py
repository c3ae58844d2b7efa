"""Learning curves: a small panel for each variant, of its accuracy or of its losses."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import altair as alt
import numpy as np

from harness.analysis.rows import Row
from harness.reporting.charts.looks import lookup
from harness.reporting.charts.style import (
    BLUE,
    GREY,
    LINE,
    ORANGE,
    TALLEST,
    WIDTH,
    X_AXIS,
    Y_AXIS,
    Panel,
    lines_of,
    mark_notes,
    source,
    tooltip,
    with_tooltip,
)
from harness.reporting.names import step_numbers
from harness.reporting.sheet import Entry, Sheet

type Lines = dict[str, tuple[Row | None, str]]  # by its name in the legend: whose, and what

_MOST_PANELS, _MOST_POINTS, _MOST_DOTS, _SPACING = 40, 30, 5, 6
_HEIGHT, _LOW = 46, 32
_FIGURES = {"top1": "Top-1", "train_loss": "Training loss", "test_loss": "Held-out loss"}


class _Grid(NamedTuple):
    columns: int
    width: float  # of one panel
    height: float
    names: list[list[str]]  # each in lines

    @property
    def whole_height(self) -> float:
        row = LINE * max(map(len, self.names)) + self.height + _SPACING + 2
        own_axes = LINE + 3 if len(self.names) % self.columns else 0
        return math.ceil(len(self.names) / self.columns) * (row + own_axes) + X_AXIS + LINE


def curves(sheet: Sheet, width: float) -> list[Panel]:
    """Draws each variant's held-out accuracy beside that of the one that it is set against."""
    rows = {row.name: row for row in sheet.comparison.rows} if sheet.comparison else {}
    other = "Baseline" if sheet.baseline else "Parent"

    def lines(entry: Entry) -> Lines:
        return {"Variant": (entry.row, "top1"), other: (rows.get(entry.against or ""), "top1")}

    notes = ["Lines are the mean over seeds."]
    notes += [f"The baseline is {sheet.baseline}."] * bool(sheet.baseline)
    return _facets(sheet, width, lines, "Top-1 (%)", [BLUE, GREY], notes)


def losses(sheet: Sheet, width: float) -> list[Panel]:
    """Draws each variant's held-out and training loss."""

    def lines(entry: Entry) -> Lines:
        return {"Held-out": (entry.row, "test_loss"), "Training": (entry.row, "train_loss")}

    notes = [
        "Lines are the mean over seeds. The training loss is on augmented images, and includes"
        " any label smoothing or mixing."
    ]
    return _facets(sheet, width, lines, "Loss", [BLUE, ORANGE], notes)


def _facets(
    sheet: Sheet,
    width: float,
    lines: Callable[[Entry], Lines],
    title: str,
    colours: list[str],
    notes: list[str],
) -> list[Panel]:
    entries = [entry for entry in sheet.entries if entry.row and entry.row.scores]
    if not (shown := entries[:_MOST_PANELS]):
        return []
    data: list[dict[str, Any]] = [
        point | {"panel": number, "line": line}
        for number, entry in enumerate(shown)
        for line, (row, figure) in lines(entry).items()
        if row and row.scores
        for point in _mean_curve(row, figure)
    ]
    grid = _grid(shown, width)
    last, series = max(point["Epoch"] for point in data), list(lines(shown[0]))
    legend = alt.Legend(title=None, orient="bottom", offset=4, symbolType="stroke", symbolSize=150)
    legend.values = [name for name in series if any(point["line"] == name for point in data)]
    base = alt.Chart().encode(
        alt.X("Epoch:Q", title=None)
        .scale(nice=False, zero=False)
        .axis(values=sorted({1, (1 + last) // 2, last}), format="d"),
        alt.Y("y:Q", title=title).scale(zero=False, nice=False, padding=3).axis(tickCount=3),
    )
    colour = alt.Color("line:N", legend=None).scale(domain=series, range=colours)
    stroke = alt.Stroke("line:N", legend=legend).scale(domain=series, range=colours)
    dashes = alt.StrokeDash("line:N", legend=legend).scale(domain=series, range=[[1, 0], [2, 1.5]])
    dots = base.transform_filter("datum.tip").mark_circle(size=5, opacity=1, aria=True)
    layers = alt.layer(
        base.mark_line(strokeWidth=1).encode(dashes, stroke),
        dots.encode(colour, **tooltip("Variant", "Epoch", *_FIGURES.values())),
    ).properties(width=grid.width, height=grid.height)
    header = alt.Header(labelExpr=f"{lookup(grid.names)}[datum.value]", labelPadding=2)
    facet = alt.Facet("panel:O", title="Epoch", header=header)
    chart = alt.FacetChart(facet=facet, spec=layers, columns=grid.columns, spacing=_SPACING)
    chart.data = source(data).data
    # A shared axis would also stand under the last row's empty places.
    if len(shown) % grid.columns:
        chart = chart.resolve_axis(x="independent")
    cut = [f"These are the first {_MOST_PANELS} of {len(entries)} variants."]
    notes = notes + cut * (len(entries) > len(shown)) + mark_notes(shown)
    return [Panel(chart, notes, height=grid.whole_height)]


def _grid(entries: list[Entry], width: float) -> _Grid:
    """Returns the most columns that leave the names few lines, or if wide the fewest that fit."""
    numbers = step_numbers(entry.name for entry in entries)
    texts = [(f"step {numbers[e.name]}" if e.name in numbers else e.name) + e.mark for e in entries]

    def grid(columns: int, height: float = _HEIGHT) -> _Grid:
        each = (width - Y_AXIS + _SPACING) // columns - _SPACING - 3
        return _Grid(columns, each, height, [lines_of(text, each) for text in texts])

    if width > WIDTH:
        grids = [grid(columns, height) for height in (_HEIGHT, _LOW) for columns in range(4, 9)]
        return min(grids, key=lambda each: max(each.whole_height, TALLEST))
    grids = [grid(columns) for columns in range(min(4, len(entries)), 0, -1)]
    return next((g for g in grids if max(map(len, g.names)) <= 2 + 2 * (g.columns < 4)), grids[-1])


def _mean_curve(row: Row, figure: str) -> list[dict[str, Any]]:
    finished = [run.result.epochs for run in row.runs if run.result.status == "ok"]
    values = [[[getattr(e, name) for name in _FIGURES] for e in epochs] for epochs in finished]
    means = np.mean(values, axis=0).tolist()
    points = []
    kept = _spread(len(means), _MOST_POINTS)
    dotted = {kept[position] for position in _spread(len(kept), _MOST_DOTS)}
    for index in kept:
        mean = dict(zip(_FIGURES, means[index], strict=True))
        points.append({"Epoch": index + 1, "y": mean[figure]})
        if index in dotted:
            facts = {_FIGURES[name]: f"{v:.{2 + (name != 'top1')}f}" for name, v in mean.items()}
            points[-1] |= with_tooltip({"Variant": row.name, "Epoch": index + 1} | facts)
    return points


def _spread(count: int, most: int) -> list[int]:
    """Returns evenly spaced indices, with the first and the last."""
    return np.unique(np.linspace(0, count - 1, most).round().astype(int)).tolist()

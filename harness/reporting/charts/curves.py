"""Learning curves: a small panel for each variant, of its accuracy or of its losses."""

from collections.abc import Callable
from typing import Any

import altair as alt
import numpy as np

from harness.analysis.rows import Row
from harness.reporting.charts.looks import lookup
from harness.reporting.charts.style import (
    BLUE,
    GREY,
    ORANGE,
    WIDTH,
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
_FIGURES = {"top1": "Top-1", "train_loss": "Training loss", "test_loss": "Held-out loss"}


def curves(sheet: Sheet) -> list[Panel]:
    """Draws each variant's held-out accuracy beside that of the one that it is set against."""
    rows = {row.name: row for row in sheet.comparison.rows} if sheet.comparison else {}
    other = "Baseline" if sheet.baseline else "Parent"

    def lines(entry: Entry) -> Lines:
        return {"Variant": (entry.row, "top1"), other: (rows.get(entry.against or ""), "top1")}

    notes = ["Lines are the mean over seeds."]
    notes += [f"The baseline is {sheet.baseline}."] * bool(sheet.baseline)
    return _facets(sheet, lines, "Top-1 (%)", [BLUE, GREY], notes)


def losses(sheet: Sheet) -> list[Panel]:
    """Draws each variant's held-out and training loss."""

    def lines(entry: Entry) -> Lines:
        return {"Held-out": (entry.row, "test_loss"), "Training": (entry.row, "train_loss")}

    notes = [
        "Lines are the mean over seeds. The training loss is on augmented images, and includes"
        " any label smoothing or mixing."
    ]
    return _facets(sheet, lines, "Loss", [BLUE, ORANGE], notes)


def _facets(
    sheet: Sheet, lines: Callable[[Entry], Lines], title: str, colours: list[str], notes: list[str]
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
    columns, width, names = _grid(shown)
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
    ).properties(width=width, height=46)
    header = alt.Header(labelExpr=f"{lookup(names)}[datum.value]", labelPadding=2)
    facet = alt.Facet("panel:O", title="Epoch", header=header)
    chart = alt.FacetChart(facet=facet, spec=layers, columns=columns, spacing=_SPACING)
    chart.data = source(data).data
    if len(shown) % columns:  # a shared axis would also stand under the last row's empty places
        chart = chart.resolve_axis(x="independent")
    cut = [f"These are the first {_MOST_PANELS} of {len(entries)} variants."]
    return [Panel(chart, notes + cut * (len(entries) > len(shown)) + mark_notes(shown))]


def _grid(entries: list[Entry]) -> tuple[int, int, list[list[str]]]:
    """Returns the most columns that leave the names few lines, a panel's width, and the names."""
    numbers = step_numbers(entry.name for entry in entries)
    texts = [(f"step {numbers[e.name]}" if e.name in numbers else e.name) + e.mark for e in entries]
    for columns in range(min(4, len(entries)), 0, -1):
        width = (WIDTH - Y_AXIS + _SPACING) // columns - _SPACING - 3
        names = [lines_of(text, width) for text in texts]
        if max(map(len, names)) <= 2 + 2 * (columns < 4):
            break
    return columns, width, names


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

"""A study step by step, as in figure 2 of arXiv:2201.03545."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import altair as alt

from harness.reporting import cells, wording
from harness.reporting.charts.rows import MOST_ROWS, Rows, cut_note
from harness.reporting.charts.style import (
    BLUE,
    GREY,
    INK,
    WIDTH,
    X_AXIS,
    Chart,
    Panel,
    mark_notes,
    source,
    tooltip,
    width_of,
    with_tooltip,
)
from harness.reporting.columns import columns
from harness.reporting.names import step_number_notes
from harness.reporting.sheet import Entry, Sheet

type Accuracy = tuple[float | None, float | None]  # top-1, and its standard deviation

_BARS: dict[str, tuple[str, str, Callable[[Entry], Accuracy]]] = {
    "top1": ("Top-1 (%)", BLUE, lambda e: (e.top1, e.top1_std) if e.row else (None, None)),
    "paper_top1": (
        "Paper (%)",
        GREY,
        lambda e: (e.paper.top1, e.paper.std) if e.paper else (None, None),
    ),
}
_GAP, _FIGURE, _NARROWEST_BARS, _NARROWEST_NAMES = 5, 19, 44, 50


def steps(sheet: Sheet, width: float) -> list[Panel]:
    """Draws accuracies as bars, each kind on an axis of its own, and other columns as text."""
    entries, known = sheet.entries[:MOST_ROWS], {c.key: c for c in columns(sheet)}
    usual = ["top1", "macs", *["paper_top1"] * (sheet.is_mostly_published or not sheet.comparison)]
    texts = {
        key: [cells.cell(known[key], entry).text for entry in entries]
        for key in sheet.keys or usual
        if key in known
        and key != "variant"
        and any(known[key].value(e) is not None for e in entries)
    }
    if len(entries) < 2 or not (bars := [key for key in texts if key in _BARS]):
        return []
    headings = {key: known[key].heading or key for key in texts if key not in bars}
    widths = {key: max(map(width_of, [head, *texts[key]])) + 1 for key, head in headings.items()}

    def room() -> float:
        return width - sum(widths.values()) - (_GAP + 1) * len(texts)

    left_out = []
    while room() < _NARROWEST_NAMES + _NARROWEST_BARS * len(bars):
        left_out.append(key := widths.popitem()[0])
        del texts[key]
    rows = Rows.of(entries, min(130 + width - WIDTH, room() - _NARROWEST_BARS * len(bars)))
    widths |= dict.fromkeys(bars, math.floor((room() - rows.width) / len(bars)))
    parts = [
        (
            _bars(entries, rows, rows.y(named=not index), widths[key], *_BARS[key])
            if key in bars
            else _figures(texts[key], rows, rows.y(named=not index), widths[key], headings[key])
        ).properties(width=widths[key], height=rows.height)
        for index, key in enumerate(texts)
    ]
    notes = ["Bars do not start at zero; a line on one is ± one standard deviation."]
    notes += ["The paper's figures are for ImageNet-1k."] * (len(bars) > 1)
    notes += [f"There is no room for {', '.join(left_out[::-1])}."] * bool(left_out)
    notes += step_number_notes(entry.name for entry in entries)
    chart = alt.hconcat(*parts, spacing=_GAP)
    notes += cut_note(sheet.entries) + mark_notes(entries)
    return [Panel(chart, notes, height=rows.height + X_AXIS)]


def _figures(texts: list[str], rows: Rows, y: alt.Y, width: float, heading: str) -> Chart:
    # The heading is level with the titles of the bars' axes.
    data = zip([*rows.centres, rows.height + 19], [*texts, heading], strict=True)
    return (
        source({"y": centre, "text": text} for centre, text in data)
        .mark_text(align="right", color="#555555")
        .encode(y, x=alt.value(width - 1), text="text:N")
    )


def _bars(
    entries: Sequence[Entry],
    rows: Rows,
    y: alt.Y,
    width: float,
    title: str,
    colour: str,
    accuracy: Callable[[Entry], Accuracy],
) -> Chart:
    shown: list[dict[str, Any]] = []
    for entry, centre in zip(entries, rows.centres, strict=True):
        top1, spread = accuracy(entry)
        if top1 is not None:
            facts = {"Variant": entry.name, "Change": entry.title}
            shown.append(
                {"x": top1, "low": top1 - (spread or 0), "high": top1 + (spread or 0)}
                | {"y": centre, "text": f"{top1:.1f}"}
                | with_tooltip(facts | {title: wording.percent(top1, spread)})
            )
    low, high = min(row["low"] for row in shown), max(row["high"] for row in shown)
    start = max(0, math.floor(low - 0.15 * (high - low) - 0.1))
    end = start + max(high - start, 1) * width / (width - _FIGURE)  # a figure follows each bar
    x = (
        alt.X(field="x", type="quantitative", title=title)
        .scale(domain=[start, end], nice=False, zero=False)
        .axis(values=sorted({start, math.floor(max(high, start + 1))}), format="d", grid=False)
    )
    base = source(shown)
    return alt.layer(
        base.mark_rule(color=colour, opacity=0.7, strokeWidth=7, aria=True).encode(
            x, y, x2=alt.X2Datum(start), **tooltip("Variant", "Change", title)
        ),
        base.mark_rule(color=INK, strokeWidth=0.7).encode(x.field("low"), y, x2="high:Q"),
        base.mark_text(align="left", dx=2).encode(x.field("high"), y, text="text:N"),
    )

"""A study step by step: accuracies, as in figure 2 of arXiv:2201.03545, and differences."""

import json
import math
from collections.abc import Sized
from typing import Any

import altair as alt

from harness.reporting import wording
from harness.reporting.charts.scatter import chance_note, short_name
from harness.reporting.charts.style import BLUE, GREY, INK, VERDICTS, Chart, heading, source
from harness.reporting.sheet import Entry, Sheet

MOST_ROWS = 80
_ROW_HEIGHT = 17
_LONGEST_NAME = 44


def row_axis(entries: list[Entry], named: bool) -> tuple[list[dict[str, Any]], alt.Y]:
    """Returns a row of data for each entry, and the axis that they share."""
    names = []
    for entry in entries:
        short = short_name(entry, set())
        text = f"{short}  {entry.title}" if len(short) <= 4 else entry.name
        text += entry.mark
        names.append(
            text if len(text) <= _LONGEST_NAME else f"{text[:12]}…{text[13 - _LONGEST_NAME :]}"
        )
    # Shortened names may coincide, so rows go by number and take their names from a list.
    axis = alt.Axis(
        labelExpr=f"{json.dumps(names)}[datum.value]", ticks=False, domain=False, labelPadding=6
    )
    y = alt.Y("row:O", title=None, axis=axis if named else None).scale(
        domain=list(range(len(names)))
    )
    return [{"row": n, "Variant": e.name, "Change": e.title} for n, e in enumerate(entries)], y


def steps(sheet: Sheet) -> list[Chart]:
    """Measured and published accuracies stand side by side, on axes of their own."""
    entries = list(sheet.entries[:MOST_ROWS])
    measured = [(e.top1, e.top1_std) for e in entries]
    published = [(e.paper.top1, e.paper.std) if e.paper else (None, None) for e in entries]
    series: list[Any] = [("Measured (%)", BLUE, measured)] if sheet.comparison else []
    series.append(("Paper, ImageNet (%)", GREY, published))
    series = [each for each in series if any(top1 is not None for top1, _ in each[2])]
    if len(entries) < 2 or not series:
        return []
    width = 190 // len(series)
    bars = [
        _bars(entries, title, colour, values, width, named=not index)
        for index, (title, colour, values) in enumerate(series)
    ]
    rows, y = row_axis(entries, named=False)
    for row, entry in zip(rows, entries, strict=True):
        row["macs"] = wording.count(entry.macs)
    costs = (
        source(rows)
        .mark_text(align="right", color="#555555")
        .encode(y, x=alt.value(34), text="macs:N")
    )
    bars.insert(1, costs.properties(width=34, height=_ROW_HEIGHT * len(entries)))
    note = "Top-1 accuracy; bars do not start at zero. The grey figures are MACs."
    return [
        alt.hconcat(*bars, spacing=7).properties(
            title=heading(sheet.heading, note, *cut_note(sheet.entries), *chance_note(entries))
        )
    ]


def _bars(
    entries: list[Entry], title: str, colour: str, values: list[Any], width: int, named: bool
) -> Chart:
    rows, y = row_axis(entries, named)
    shown: list[dict[str, Any]] = []
    for row, (top1, spread) in zip(rows, values, strict=True):
        if top1 is not None:
            ends = {"low": top1 - (spread or 0), "high": top1 + (spread or 0)}
            shown.append(
                row
                | ends
                | {"x": top1, "text": f"{top1:.1f}", "Top-1": wording.percent(top1, spread)}
            )
    low, high = min(row["low"] for row in shown), max(row["high"] for row in shown)
    start = max(0, math.floor(low - 0.15 * (high - low) - 0.1))
    end = start + max(high - start, 1) * width / (width - 28)  # room for the figure after the bar
    x = (
        alt.X(field="x", type="quantitative", title=title)
        .scale(domain=[start, end], nice=False, zero=False)
        .axis(tickCount=3)
    )
    base = source(shown)
    return alt.layer(
        base.mark_bar(color=colour, opacity=0.75, height=11).encode(
            x, y, x2=alt.X2Datum(start), tooltip=["Variant:N", "Change:N", "Top-1:N"]
        ),
        base.mark_rule(color=INK).encode(x.field("low"), y, x2="high:Q"),
        base.mark_text(align="left", dx=3).encode(x.field("high"), y, text="text:N"),
    ).properties(width=width, height=_ROW_HEIGHT * len(entries))


def differences(sheet: Sheet) -> list[Chart]:
    """Each difference with the interval that decides its verdict."""
    if not (tested := sheet.tested[:MOST_ROWS]):
        return []
    rows, y = row_axis([entry for entry, _ in tested], named=True)
    for row, (entry, gap) in zip(rows, tested, strict=True):
        low, high = gap.interval or (gap.mean, gap.mean)
        row |= {
            "x": gap.mean,
            "low": low,
            "high": high,
            "Verdict": gap.verdict,
            "Against": entry.against,
        }
        row["Difference"] = f"{wording.signed(gap.mean)} {wording.interval(gap.interval)}"
    title = f"Points of top-1 against {sheet.baseline or 'the parent'}"
    x = alt.X(field="x", type="quantitative", title=title).axis(tickCount=5)
    verdicts = list(VERDICTS)
    colour = alt.Color("Verdict:N", title=None).scale(
        domain=verdicts, range=list(VERDICTS.values())
    )
    shape = alt.Shape("Verdict:N", title=None).scale(
        domain=verdicts, range=["triangle-up", "triangle-down", "circle"]
    )
    base = source(rows)
    layers = alt.layer(
        source([{"x": 0}]).mark_rule(color=INK, strokeWidth=0.8).encode(x),
        base.mark_rule(strokeWidth=1.8).encode(x.field("low"), y, colour, x2="high:Q"),
        base.mark_point(filled=True, size=55, opacity=1).encode(
            x,
            y,
            colour,
            shape,
            tooltip=["Variant:N", "Change:N", "Against:N", "Difference:N", "Verdict:N"],
        ),
    )
    note = "Lines are 95% intervals, corrected for the number of differences."
    return [
        layers.properties(
            width=250,
            height=_ROW_HEIGHT * len(rows),
            title=heading(
                sheet.heading, note, *cut_note(sheet.tested), *chance_note(e for e, _ in tested)
            ),
        )
    ]


def cut_note(rows: Sized) -> list[str]:
    return [f"The first {MOST_ROWS} of {len(rows)} rows."] * (len(rows) > MOST_ROWS)

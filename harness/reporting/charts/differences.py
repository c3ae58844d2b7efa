"""Differences with their intervals: in one setting, or each step across the settings."""

from collections.abc import Mapping, Sequence
from typing import Any

import altair as alt

from harness.analysis.statistics import Difference
from harness.reporting import wording
from harness.reporting.charts.looks import Look, legend_height, looks, series_channels
from harness.reporting.charts.rows import MOST_ROWS, Rows, cut_note
from harness.reporting.charts.style import (
    BLUE,
    FAINT,
    GREY,
    INK,
    LINE,
    ORANGE,
    X_AXIS,
    Chart,
    Panel,
    mark_notes,
    source,
    tooltip,
    with_tooltip,
)
from harness.reporting.names import step_number_notes
from harness.reporting.scales import Scales
from harness.reporting.sheet import Entry, Sheet

_VERDICTS = {
    "better": Look(BLUE, "triangle-up"),
    "worse": Look(ORANGE, "triangle-down"),
    "unresolved": Look(GREY, "circle"),
}
_NARROWEST_PLOT, _SETTING_HEIGHT = 103, 5.5
_INTERVALS = "Lines are 95% intervals, corrected for the number of differences."


def differences(sheet: Sheet, width: float) -> list[Panel]:
    """Draws each difference with the interval that decides its verdict."""
    if not (tested := sheet.tested[:MOST_ROWS]):
        return []
    entries = [entry for entry, _ in tested]
    rows = Rows.of(entries, width - _NARROWEST_PLOT)
    marks = [
        _mark(entry, gap, centre, str(gap.verdict))
        for (entry, gap), centre in zip(tested, rows.centres, strict=True)
    ]
    notes = [f"Each row is set against {sheet.baseline or 'its parent'}.", _INTERVALS]
    notes += cut_note(sheet.tested)
    chart = _intervals(marks, rows, width, _VERDICTS)
    return [Panel(chart, notes + _notes(entries), height=rows.height + X_AXIS + LINE)]


def across_scales(scales: Scales, width: float) -> Panel:
    """Draws each step's effect in every setting, on one axis."""
    steps, settings = scales.steps[:MOST_ROWS], scales.settings
    entries = [step.entry for step in steps]
    rows = Rows.of(entries, width - _NARROWEST_PLOT, _SETTING_HEIGHT * len(settings) + 6)
    shift = {s: _SETTING_HEIGHT * (n - (len(settings) - 1) / 2) for n, s in enumerate(settings)}
    marks = [
        _mark(step.entry, gap, centre + shift[setting], setting, Setting=setting)
        for step, centre in zip(steps, rows.centres, strict=True)
        for setting, gap in step.differences.items()
    ]
    chart = _intervals(marks, rows, width, dict(zip(settings, looks(), strict=False)), "Setting")
    notes = [_INTERVALS, *["One seed gives none."] * any(m["low"] == m["high"] for m in marks)]
    notes += cut_note(scales.steps) + _notes(entries)
    return Panel(chart, notes, height=rows.height + X_AXIS + legend_height(settings, width))


def _notes(entries: Sequence[Entry]) -> list[str]:
    return step_number_notes(entry.name for entry in entries) + mark_notes(entries)


def _mark(entry: Entry, gap: Difference, y: float, series: str, **more: str) -> dict[str, Any]:
    low, high = gap.interval or (gap.mean, gap.mean)
    facts = {
        "Variant": entry.name,
        "Change": entry.title,
        "Against": entry.against,
        "Difference": f"{wording.signed(gap.mean)} {wording.interval(gap.interval)}",
        "Verdict": gap.verdict or wording.MISSING,
    }
    place = {"x": gap.mean, "low": low, "high": high, "y": y, "series": series}
    return place | with_tooltip(facts | more)


def _intervals(
    marks: list[dict[str, Any]], rows: Rows, width: float, series: Mapping[str, Look], *more: str
) -> Chart:
    present = [name for name in series if any(mark["series"] == name for mark in marks)]
    channels = series_channels(series, present, rows.width, rows.height + X_AXIS, width)
    x = alt.X(field="x", type="quantitative", title="Top-1 difference (points)")
    x, y = x.scale(nice=False, padding=5).axis(tickCount=5, labelOverlap=True), rows.y()
    facts = tooltip("Variant", "Change", "Against", "Difference", "Verdict", *more)
    base, between = source(marks), rows.bottoms[:-1] * bool(more)  # a row has several marks
    return alt.layer(
        source({"y": edge} for edge in between).mark_rule(color=FAINT, strokeWidth=0.5).encode(y),
        source([{"x": 0}]).mark_rule(color=INK, strokeWidth=0.6).encode(x),
        base.mark_rule(strokeWidth=1).encode(x.field("low"), y, channels["color"], x2="high:Q"),
        base.mark_point(filled=True, size=26, opacity=1, aria=True).encode(
            x, y, **channels, **facts
        ),
    ).properties(width=int(width - rows.width - 2), height=rows.height)

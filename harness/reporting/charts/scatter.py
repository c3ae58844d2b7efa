"""Accuracy against a cost."""

import itertools
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import altair as alt

from harness.analysis import statistics
from harness.analysis.sittings import latency_ms
from harness.core.text import counted
from harness.reporting import wording
from harness.reporting.charts.layout import Layout, Segment, label_fields, lay_out
from harness.reporting.charts.looks import Look, entry_looks, family, legend_height, series_channels
from harness.reporting.charts.style import (
    BLUE,
    GREY,
    WIDTH,
    X_AXIS,
    Y_AXIS,
    Chart,
    Panel,
    mark_notes,
    source,
    tooltip,
    with_tooltip,
)
from harness.reporting.names import is_on_roadmap, step_number_notes, step_numbers
from harness.reporting.sheet import Entry, Sheet
from harness.store.records import SpeedRecord


class Costs(NamedTuple):
    """A point's place along the axis, and the ends of its bar."""

    x: float
    left: float
    right: float


def _throughput(speed: SpeedRecord) -> Costs:
    timing, images = speed.result.inference, speed.inputs.bench.batch_size
    return Costs(speed.images_per_s, images / timing.q3_s, images / timing.q1_s)


def _latency(speed: SpeedRecord) -> Costs:
    timing = speed.result.latency
    return Costs(latency_ms(speed), 1000 * timing.q1_s, 1000 * timing.q3_s)


class Axis(NamedTuple):
    name: str  # in a tooltip
    title: str
    value: Callable[[Any], Any]  # an entry's count, or if `timed` a speed record's `Costs`
    spell: Callable[[float], str] = wording.count
    timed: bool = False
    sign: int = 1  # -1 where more is better


AXES = {
    "flops": Axis("MACs", "FLOPs (multiply-accumulates per image)", attrgetter("macs")),
    "params": Axis("Parameters", "Parameters", attrgetter("params")),
    "throughput": Axis(
        "Images/s",
        "Inference throughput (images per second)",
        _throughput,
        wording.rate,
        timed=True,
        sign=-1,
    ),
    "latency": Axis("Latency", "Latency at batch 1 (ms)", _latency, "{:.2f} ms".format, True),
}

_MOST_LABELS = 45
_GAP = 6  # between the plot and a legend beside it


def scatter(sheet: Sheet, width: float, x: str) -> list[Panel]:
    """Returns one panel, or for a speed one for each sitting."""
    axis = AXES[x]
    if not axis.timed:
        costs = {e.name: Costs(n, n, n) for e in sheet.entries if (n := axis.value(e))}
        return _panel(sheet, axis, costs, width)
    found = []
    for description, sitting in wording.describe_sittings(sheet.sittings).items():
        name = wording.name_bench(sitting.bench, (each.bench for each in sheet.sittings))
        noisy = [variant for variant, speed in sitting.speeds.items() if speed.result.noisy]
        notes = [f"Timed on {description}.", *wording.noisy(noisy, advice=False)]
        costs = {variant: axis.value(speed) for variant, speed in sitting.speeds.items()}
        panels = _panel(sheet, axis, costs, width)
        found += [panel._replace(notes=panel.notes + notes, name=name) for panel in panels]
    return found


def _panel(sheet: Sheet, axis: Axis, costs: Mapping[str, Costs], width: float) -> list[Panel]:
    entries = [e for e in sheet.entries if e.top1 is not None and e.name in costs]
    if not entries:
        return []
    points = [_point(entry, axis, costs[entry.name]) for entry in entries]
    on_front = statistics.pareto_front([(axis.sign * p["x"], p["y"]) for p in points])
    front = _stairs(list(itertools.compress(points, on_front)), axis.sign)
    path = _roadmap(entries, points)
    numbers = step_numbers(entry.name for entry in entries)
    names = {  # in a crowd too large to read, only the front is named
        index: numbers.get(entry.name, entry.name) + entry.mark
        for index, entry in enumerate(entries)
        if len(entries) <= _MOST_LABELS or on_front[index]
    }
    layout = lay_out(points, names, front + path)
    series, listed = _series(sheet, entries, points, names, layout)
    height = layout.up.length + X_AXIS
    if beside := width - WIDTH:
        channels = series_channels(series, listed, Y_AXIS - WIDTH - _GAP, 0, beside - _GAP)
        height = max(height, legend_height(listed, beside - _GAP))
    else:
        channels = series_channels(series, listed, Y_AXIS, height)
        height += legend_height(listed)
    chart = _layers(sheet, axis, points, layout, channels, front, path)

    notes = ["The dashed line is the Pareto front."] * bool(front)
    notes += ["The solid line is the roadmap's path."] * bool(path)
    notes += step_number_notes(entry.name for entry in entries)
    if any(point["high"] > point["low"] for point in points):
        notes.append(f"{'Vertical bars' if axis.timed else 'Bars'} are ± one standard deviation.")
    if any(point["right"] > point["left"] for point in points):
        notes.append("Horizontal bars span the middle half of the timings.")
    if len(layout.labelled) > len(layout.boxes):
        notes.append("Points that coincide share a label, the most accurate first.")
    if unnamed := len(points) - len(layout.labelled):
        notes.append(f"There is no room to label {counted(unnamed, 'point')}.")
    return [Panel(chart, notes + mark_notes(entries), height=height)]


def _point(entry: Entry, axis: Axis, costs: Costs) -> dict[str, Any]:
    top1, spread = entry.top1 or 0, entry.top1_std or 0
    facts = {
        "Variant": entry.name,
        "Change": entry.title,
        "Top-1": wording.percent(entry.top1, entry.top1_std),
        axis.name: axis.spell(costs.x),
    }
    heights = {"y": top1, "low": top1 - spread, "high": top1 + spread}
    return costs._asdict() | heights | with_tooltip(facts)


def _series(
    sheet: Sheet,
    entries: list[Entry],
    points: list[dict[str, Any]],
    names: dict[int, str],
    layout: Layout,
) -> tuple[dict[str, Look], list[str]]:
    """Gives each point its series, and returns their looks and those that the legend lists.

    It lists the families, and each name that is not in the plot.
    """
    look_of, series, families, keyed = entry_looks(sheet.entries), {}, [], []
    for index, (entry, point) in enumerate(zip(entries, points, strict=True)):
        name, text = entry.name + entry.mark, layout.texts.get(index)
        if index in layout.labelled and text != names[index]:
            keyed.append(key := f"{text}: {name}")
        elif key := family(entry) or "":
            families.append(key)
        else:
            key = name
            keyed += [key] * (index in names and index not in layout.labelled)
        point["series"], series[key] = key, look_of[entry.name]
    listed = list(dict.fromkeys(families)) * (len(set(families)) > 1) + keyed
    return series, listed


def _layers(
    sheet: Sheet,
    axis: Axis,
    points: list[dict[str, Any]],
    layout: Layout,
    channels: dict[str, Any],
    front: list[Segment],
    path: list[Segment],
) -> Chart:
    across, up = layout.across, layout.up
    ticks = across.axis(",~f" if axis.timed else "~s")
    x = alt.X(field="x", type="quantitative", title=axis.title, scale=across.scale(), axis=ticks)
    title = "Top-1 accuracy (%)" if sheet.comparison else "Published top-1 accuracy (%)"
    y = alt.Y(field="y", type="quantitative", title=title, scale=up.scale()).axis(tickCount=6)

    def lines(segments: list[Segment], **style: Any) -> Chart:
        rows = (dict(zip(("x", "y", "x2", "y2"), ends, strict=True)) for ends in segments)
        return source(rows).mark_rule(**style).encode(x, y, x2="x2:Q", y2="y2:Q")

    marks = source(points)
    bars = marks.mark_rule(opacity=0.7, strokeWidth=0.6)
    named = source(label_fields(layout, index, points[index]) for index in layout.boxes)
    return alt.layer(
        lines(front, color=GREY, strokeWidth=0.7, strokeDash=[3, 2]),
        lines(path, color=BLUE, opacity=0.3, strokeWidth=0.9),
        bars.encode(x, y.field("low"), channels["color"], y2="high:Q"),
        *[bars.encode(x.field("left"), y, channels["color"], x2="right:Q")] * axis.timed,
        named.mark_rect(color="white").encode(
            x.field("from_x"), y.field("from_y"), x2="to_x:Q", y2="to_y:Q"
        ),
        named.mark_rule(color="#333333", strokeWidth=0.35).encode(x, y, x2="end_x:Q", y2="end_y:Q"),
        marks.mark_point(
            filled=True, size=26, opacity=1, stroke="white", strokeWidth=0.3, aria=True
        ).encode(x, y, **channels, **tooltip("Variant", "Change", "Top-1", axis.name)),
        named.mark_text(dy=0.5).encode(x.field("label_x"), y.field("label_y"), text="label:N"),
    ).properties(width=across.length, height=up.length)


def _stairs(front: list[dict[str, Any]], sign: int) -> list[Segment]:
    """Joins the front's points: from each, along to the next one's cost and then up to it."""
    corners = sorted({(p["x"], p["y"]) for p in front}, key=lambda corner: sign * corner[0])
    return [
        segment
        for (x, y), (x2, y2) in itertools.pairwise(corners)
        for segment in ((x, y, x2, y), (x2, y, x2, y2))
    ]


def _roadmap(entries: list[Entry], points: list[dict[str, Any]]) -> list[Segment]:
    """Returns a segment from each numbered step back to its parent."""
    where = {point["Variant"]: (point["x"], point["y"]) for point in points}
    steps = [(e.name, e.parent) for e in entries if is_on_roadmap(e.name) and e.parent in where]
    return [(*where[name], *where[parent]) for name, parent in steps]

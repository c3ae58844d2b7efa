"""Accuracy against a cost."""

import itertools
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import altair as alt

from ablations.errors import unknown_name
from harness.analysis import statistics
from harness.reporting import wording
from harness.reporting.charts import labels
from harness.reporting.charts.style import FAMILIES, FONT_SIZE, GREY, Chart, Scale, heading, source
from harness.reporting.sheet import Entry, Sheet

AXES = {
    "flops": "FLOPs (multiply-accumulates per image)",
    "params": "Parameters",
    "throughput": "Inference throughput (images per second)",
}

_WIDTH = 370
_MOST_LABELS = 70
_STEP = re.compile(r"convnext-(base-)?(?:step|(k)ernel)(\d+[a-c]?)")


def scatter(sheet: Sheet, x: str) -> list[Chart]:
    """Returns one panel, or for throughput one for each sitting."""
    if x not in AXES:
        raise unknown_name("axis", x, AXES)
    if x != "throughput":
        costs = {
            entry.name: entry.macs if x == "flops" else entry.params for entry in sheet.entries
        }
        return _panel(sheet, x, costs)
    return [
        panel
        for description, sitting in wording.describe_sittings(sheet.sittings).items()
        for panel in _panel(
            sheet,
            x,
            {name: speed.images_per_s for name, speed in sitting.speeds.items()},
            f"Timed on {description}.",
        )
    ]


def short_name(entry: Entry, present: set[str]) -> str:
    """A roadmap step is its number, and a variant of another point is what it adds to that name."""
    if step := _STEP.fullmatch(entry.name):
        return ("B" if step[1] else "") + (step[2] or "") + step[3]
    if entry.parent in present and entry.name.startswith((f"{entry.parent}-", f"{entry.parent}[")):
        return entry.name.removeprefix(entry.parent or "").strip("-[]")
    return (
        entry.name.removeprefix("convnext-")
        if entry.name.startswith("convnext-no-")
        else entry.name
    )


def chance_note(entries: Iterable[Entry]) -> list[str]:
    marked = any(entry.mark for entry in entries)
    return [f"{wording.AT_CHANCE} {wording.CHANCE_MEANING}"] * marked


def _panel(sheet: Sheet, x: str, costs: dict[str, Any], *notes: str) -> list[Chart]:
    entries = [e for e in sheet.entries if e.top1 is not None and costs.get(e.name)]
    if not entries:
        return []
    points = [_point(entry, costs[entry.name]) for entry in entries]
    sign = -1 if x == "throughput" else 1
    front = statistics.pareto_front([(sign * point["x"], point["y"]) for point in points])
    logarithmic = max(p["x"] for p in points) > 3.5 * min(p["x"] for p in points)
    forth, back = (math.log, math.exp) if logarithmic else (float, float)
    values = [forth(point["x"]) for point in points]
    across = Scale.around(values, 0.1 if logarithmic else 0.04 * max(values), _WIDTH)
    height = min(560, max(250, 170 + 7 * len(points)))
    up = Scale.around([p[end] for p in points for end in ("low", "high")], 0.3, height)
    names = _names(entries, front)
    _place_labels(points, names, across, up, forth, back)

    domain = [back(across.low), back(across.high)]
    ticks = _round_ticks(*domain) if logarithmic else alt.Undefined
    axis = alt.Axis(format="~s", tickCount=5, values=ticks)
    scale = alt.Scale(
        domain=domain, nice=False, zero=False, type="log" if logarithmic else "linear"
    )
    at_x = alt.X(field="x", type="quantitative", title=AXES[x], scale=scale, axis=axis)
    title = "Top-1 accuracy (%)" if sheet.comparison else "Published top-1 accuracy (%)"
    at_y = (
        alt.Y(field="y", type="quantitative", title=title)
        .scale(domain=up[:2], nice=False, zero=False)
        .axis(tickCount=6)
    )
    present = [look for look in FAMILIES.values() if any(p["family"] == look[0] for p in points)]
    families, colours, shapes = map(list, zip(*present, strict=True))
    colour = alt.Color("family:N", title=None).scale(domain=families, range=colours)
    shape = alt.Shape("family:N", title=None).scale(domain=families, range=shapes)

    path = _roadmap(entries, points)
    frontier = sorted(itertools.compress(points, front), key=lambda point: point["x"])
    marks, named = source(points), source([point for point in points if "label" in point])
    text = {"x": at_x.field("label_x"), "y": at_y.field("label_y"), "text": "label:N"}
    stairs: Any = "step-before" if x == "throughput" else "step-after"
    layers = alt.layer(
        source(frontier)
        .mark_line(color=GREY, strokeWidth=1, strokeDash=[4, 3], interpolate=stairs)
        .encode(at_x, at_y),
        source(path)
        .mark_rule(color=colours[0], opacity=0.3, strokeWidth=1.5)
        .encode(at_x, at_y, x2="x2:Q", y2="y2:Q"),
        marks.mark_rule(opacity=0.7).encode(at_x, at_y.field("low"), colour, y2="high:Q"),
        named.mark_rule(color="#555555", strokeWidth=0.5).encode(
            at_x, at_y, x2="end_x:Q", y2="end_y:Q"
        ),
        marks.mark_point(filled=True, size=48, opacity=1, stroke="white", strokeWidth=0.5).encode(
            at_x, at_y, colour, shape, tooltip=["Variant:N", "Change:N", "Top-1:N", "Cost:N"]
        ),
        named.mark_text(stroke="white", strokeWidth=2.5, strokeJoin="round", aria=False).encode(
            **text
        ),
        named.mark_text().encode(**text),
    )
    key = ["Dashed: Pareto front."] * (len(frontier) > 1)
    key += ["Solid: ConvNeXt roadmap."] * bool(path)
    steps = [step for entry in entries if (step := _STEP.fullmatch(entry.name))]
    key += ["Numbers: its steps."] * bool(steps)
    key += ["k: kernel size."] * any(step[2] for step in steps)
    key += ["B: the large regime."] * any(step[1] for step in steps)
    key += ["Bars: ± one standard deviation."] * any(p["high"] > p["low"] for p in points)
    key += chance_note(entries)
    if unnamed := sum("label" not in point for point in points):
        key.append(f"{unnamed} points have no label.")
    return [
        layers.properties(
            width=_WIDTH, height=height, title=heading(sheet.heading, " ".join(key), *notes)
        )
    ]


def _point(entry: Entry, cost: float) -> dict[str, Any]:
    top1, spread = entry.top1 or 0, entry.top1_std or 0
    return {
        "x": cost,
        "y": top1,
        "low": top1 - spread,
        "high": top1 + spread,
        "family": FAMILIES[entry.network.model.family][0],
        "Variant": entry.name,
        "Change": entry.title,
        "Top-1": wording.percent(entry.top1, entry.top1_std),
        "Cost": wording.count(cost),
    }


def _names(entries: list[Entry], front: list[bool]) -> list[str | None]:
    """In a crowd too large to read, only the Pareto front is named."""
    present = {entry.name for entry in entries}
    return [
        short_name(entry, present) + entry.mark
        if len(entries) <= _MOST_LABELS or on_front
        else None
        for entry, on_front in zip(entries, front, strict=True)
    ]


def _place_labels(
    points: list[dict[str, Any]],
    names: list[str | None],
    across: Scale,
    up: Scale,
    forth: Callable[[float], float],
    back: Callable[[float], float],
) -> None:
    spots = [(across.to_pixels(forth(point["x"])), up.to_pixels(point["y"])) for point in points]
    boxes = labels.place(spots, names, FONT_SIZE, (across.pixels, up.pixels))
    for point, name, spot, box in zip(points, names, spots, boxes, strict=True):
        if box is not None:
            point["label"] = name
            for part, (x, y) in {"label": box.centre, "end": box.nearest(spot)}.items():
                point |= {f"{part}_x": back(across.to_value(x)), f"{part}_y": up.to_value(y)}


def _roadmap(entries: list[Entry], points: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A segment from each numbered step back to its parent."""
    where = {point["Variant"]: point for point in points}
    return [
        {"x": point["x"], "y": point["y"], "x2": where[e.parent]["x"], "y2": where[e.parent]["y"]}
        for e, point in zip(entries, points, strict=True)
        if (step := _STEP.fullmatch(e.name)) and not step[2] and e.parent in where
    ]


def _round_ticks(low: float, high: float) -> list[float]:
    leads = (1, 2, 5) if high / low < 1000 else (1,)
    return [
        tick
        for power in range(-3, 15)
        for lead in leads
        if low <= (tick := lead * 10**power) <= high
    ]

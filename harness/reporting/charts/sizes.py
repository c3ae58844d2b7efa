"""MACs, time and memory against the size of the image."""

from collections.abc import Callable, Mapping
from typing import Any

import altair as alt

from harness.analysis.sizes import Curves, Growth
from harness.reporting import wording
from harness.reporting.charts.looks import Look, legend_height, looks, series_channels
from harness.reporting.charts.style import (
    PLOT_WIDTH,
    X_AXIS,
    Chart,
    Panel,
    Span,
    source,
    tooltip,
    with_tooltip,
)

_HEIGHT, _WIDER_AXIS = 85, 8


def sizes(growths: list[Growth]) -> list[Panel]:
    """Returns for each scale a panel of MACs, and for each bench one of time and one of memory."""
    names = dict.fromkeys(name for growth in growths for name in growth.costs)
    series = dict(zip(names, looks(), strict=False))
    return [panel for growth in growths for panel in _panels(growth, series, len(growths) > 1)]


def _panels(growth: Growth, series: Mapping[str, Look], among_others: bool) -> list[Panel]:
    scale = f"width ×{growth.scale.width_multiplier:g}, {growth.classes} classes"
    if any(getattr(model, "window", 0) == growth.scale.window for model in growth.models.values()):
        scale += f", window {growth.scale.window}"
    shared = [f"Models at {scale}."]
    if own := [name for name, m in growth.models.items() if m.family in ("timm", "python")]:
        shared.append(f"The width applies to {wording.listed(own)} only if it takes a multiplier.")
    # The title of the axis, its curves and a record's figure; then the panel's name and notes.
    plans: list[tuple[str, Curves[Any], Callable[[Any], float], str, list[str]]] = [
        ("MACs", growth.costs, lambda r: r.result.macs, "Counted", [wording.MACS_MEANING])
    ]
    for bench, curves in growth.speeds.items():
        name = wording.name_bench(bench, growth.speeds)
        noisy = [n for n, curve in curves.items() if any(r.result.noisy for r in curve.values())]
        timed = [f"Inference on {wording.describe_bench(bench)}."]
        noise = wording.noisy(noisy, advice=False)
        plans.append(("Time per image (ms)", curves, _time_ms, name, timed + noise))
        if all(r.result.inference_peak_bytes for c in curves.values() for r in c.values()):
            notes = [*timed, "Memory is a whole batch's."]
            plans.append(("Peak memory (MiB)", curves, _memory_mib, name, notes))
    every_size = sorted({size for curve in growth.costs.values() for size in curve})
    return [
        Panel(
            _lines(title, curves, figure, every_size, series, list(growth.costs) * is_last),
            shared + notes,
            name + f", {scale}" * among_others,
            _HEIGHT + X_AXIS + legend_height(list(growth.costs) * is_last),
        )
        for number, (title, curves, figure, name, notes) in enumerate(plans, start=1)
        for is_last in [number == len(plans)]
    ]


def _time_ms(record: Any) -> float:
    return 1000 / record.images_per_s


def _memory_mib(record: Any) -> float:
    return record.result.inference_peak_bytes / 2**20


def _lines(
    title: str,
    curves: Curves[Any],
    figure: Callable[[Any], float],
    every_size: list[int],
    series: Mapping[str, Look],
    listed: list[str],
) -> Chart:
    spell = wording.count if title == "MACs" else wording.rate
    points = [
        {"x": size, "y": figure(record), "series": name}
        | with_tooltip({"Variant": name, "Size": f"{size} px", title: spell(figure(record))})
        for name, curve in curves.items()
        for size, record in curve.items()
    ]
    width = PLOT_WIDTH - _WIDER_AXIS
    across = Span.of_costs(every_size, width)
    up = Span.of_costs([figure(r) for curve in curves.values() for r in curve.values()], _HEIGHT)
    ticks = alt.Axis(values=every_size, format="d", labelOverlap="greedy")
    x = alt.X("x:Q", title="Image side (px)", scale=across.scale(), axis=ticks)
    number_format = "~s" if title == "MACs" or up.high > 10_000 else ",~f"
    heading = title + ", log" * up.logarithmic
    y = alt.Y("y:Q", title=heading, scale=up.scale(), axis=up.axis(number_format))
    channels = series_channels(series, listed, 28, _HEIGHT + X_AXIS)
    base = source(points)
    return alt.layer(
        base.mark_line(strokeWidth=0.9).encode(x, y, channels["color"]),
        base.mark_point(filled=True, size=22, opacity=1, aria=True).encode(
            x, y, **channels, **tooltip("Variant", "Size", title)
        ),
    ).properties(width=width, height=_HEIGHT)

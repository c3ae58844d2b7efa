"""Accuracy against a cost: one chart definition for PNG, SVG, PDF and HTML."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import altair as alt

from ablations.errors import HarnessError, unknown_name
from harness.reporting import labels, table, wording
from harness.reporting.comparison import Comparison

FORMATS = ("png", "svg", "pdf", "html")
_WIDTH, _HEIGHT, _FONT_SIZE = 520, 340, 11


class Axis(NamedTuple):
    column: str
    title: str


AXES = {
    "flops": Axis("macs", "FLOPs (multiply-accumulates per image)"),
    "params": Axis("params", "Parameters"),
    "throughput": Axis("images_per_s", "Inference throughput (images per second)"),
}


class _Scale(NamedTuple):
    low: float
    high: float
    pixels: int

    @classmethod
    def around(cls, values: Sequence[float], least_margin: float, pixels: int) -> "_Scale":
        margin = max(0.12 * (max(values) - min(values)), least_margin)
        return cls(max(0, min(values) - margin), max(values) + margin, pixels)

    def to_pixels(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low) * self.pixels

    def to_value(self, pixels: float) -> float:
        return self.low + pixels / self.pixels * (self.high - self.low)


def scatter(comparisons: Sequence[Comparison], x: str) -> alt.VConcatChart:
    """One panel for each comparison: no axis mixes data sets or protocols."""
    if x not in AXES:
        raise unknown_name("axis", x, AXES)
    panels = [panel(each, AXES[x]) for each in comparisons if points(each, AXES[x])]
    if not panels:
        raise HarnessError(f"No finished run has a figure for {x}. `harness run` measures it.")
    return alt.vconcat(*panels, spacing=30)


def points(comparison: Comparison, axis: Axis) -> list[dict[str, Any]]:
    rows = (table.values(comparison, row) for row in comparison.rows)
    return [
        {"variant": row["variant"], "x": row[axis.column], "y": row["top1"], "sd": row["top1_std"]}
        for row in rows
        if row["top1"] is not None and row[axis.column] is not None
    ]


def panel(comparison: Comparison, axis: Axis) -> alt.LayerChart | alt.FacetChart:
    data = points(comparison, axis)
    for point in data:
        point |= {"low": point["y"] - (point["sd"] or 0), "high": point["y"] + (point["sd"] or 0)}
    costs = [point["x"] for point in data]
    across = _Scale.around(costs, 0.05 * max(costs), _WIDTH)
    up = _Scale.around([point[end] for point in data for end in ("low", "high")], 0.5, _HEIGHT)
    _add_label_positions(data, across, up)

    # d3 writes a billion as G only under SI prefixes, which is also how papers print FLOPs.
    x = (
        alt.X(field="x", type="quantitative", title=axis.title)
        .scale(domain=across[:2], nice=False)
        .axis(format="~s")
    )
    y = alt.Y(field="y", type="quantitative", title="Top-1 accuracy (%)").scale(
        domain=up[:2], nice=False
    )
    base = alt.Chart(alt.Data(values=data))  # type: ignore[no-untyped-call]
    named = base.transform_filter("isValid(datum.label_x)")
    tips = ["variant:N", alt.Tooltip("x:Q", title=axis.column), alt.Tooltip("y:Q", title="top1")]
    subtitle = ["Bars are one standard deviation over seeds."] * any(p["sd"] for p in data)
    if axis.column == "images_per_s" and comparison.bench:
        subtitle.append(wording.describe_bench(comparison.bench))
    layers = alt.layer(
        base.mark_circle(size=60, opacity=1, color="#0072B2").encode(x, y, tooltip=tips),
        base.mark_rule(color="#0072B2").encode(x, y.field("low"), y2="high:Q"),
        named.mark_rule(color="#999", strokeWidth=0.6).encode(x, y, x2="end_x:Q", y2="end_y:Q"),
        named.mark_text(fontSize=_FONT_SIZE).encode(
            x.field("label_x"), y.field("label_y"), text="variant:N"
        ),
    )
    title = alt.Title(wording.describe_setting(comparison), subtitle=subtitle, fontSize=12)
    return layers.properties(width=_WIDTH, height=_HEIGHT, title=title)


def _add_label_positions(data: list[dict[str, Any]], across: _Scale, up: _Scale) -> None:
    spots = [(across.to_pixels(point["x"]), up.to_pixels(point["y"])) for point in data]
    boxes = labels.place(spots, [p["variant"] for p in data], _FONT_SIZE, (_WIDTH, _HEIGHT))
    for point, spot, box in zip(data, spots, boxes, strict=True):
        if box is not None:
            for name, (x, y) in {"label": box.centre, "end": box.nearest(spot)}.items():
                point |= {f"{name}_x": across.to_value(x), f"{name}_y": up.to_value(y)}


def render(chart: alt.TopLevelMixin, kind: str) -> bytes:
    """A file's content. The HTML carries its scripts, so it works offline."""
    if kind not in FORMATS:
        raise unknown_name("figure format", kind, FORMATS)
    if kind in ("png", "pdf"):
        binary = io.BytesIO()
        chart.save(binary, format=kind, scale_factor=2 if kind == "png" else 1)  # type: ignore[arg-type]
        return binary.getvalue()
    text = io.StringIO()
    chart.save(text, format=kind, inline=kind == "html")  # type: ignore[arg-type]
    return text.getvalue().encode()

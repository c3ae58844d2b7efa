"""Each step's effect in every setting, on one axis."""

import itertools

import altair as alt
from altair.utils.schemapi import debug_mode

from harness.reporting import wording
from harness.reporting.charts.steps import MOST_ROWS, cut_note, row_axis
from harness.reporting.charts.style import FAMILIES, INK, Chart, heading, source
from harness.reporting.scales import Scales

_LINE_HEIGHT = 8


@debug_mode(False)
def across_scales(scales: Scales) -> Chart:
    steps, settings = scales.steps[:MOST_ROWS], scales.settings
    rows, y = row_axis([step.entry for step in steps], named=True)
    marks = [
        row
        | {"x": gap.mean, "Setting": setting, "Verdict": gap.verdict or wording.MISSING}
        | dict(zip(("low", "high"), gap.interval or (gap.mean, gap.mean), strict=True))
        | {"Difference": f"{wording.signed(gap.mean)} {wording.interval(gap.interval)}"}
        for row, step in zip(rows, steps, strict=True)
        for setting, gap in step.differences.items()
    ]
    _, colours, shapes = zip(
        *itertools.islice(itertools.cycle(FAMILIES.values()), len(settings)), strict=True
    )
    legend = alt.Legend(columns=1 if max(map(len, settings)) > 20 else 3, labelLimit=0)
    colour = alt.Color("Setting:N", title=None, legend=legend).scale(
        domain=settings, range=list(colours)
    )
    shape = alt.Shape("Setting:N", title=None).scale(domain=settings, range=list(shapes))
    offset = alt.YOffset("Setting:N").scale(domain=settings)
    x = alt.X(field="x", type="quantitative", title="Effect in points of top-1").axis(tickCount=5)
    y = y.scale(domain=list(range(len(rows))), paddingInner=0.35, paddingOuter=0.2)
    base = source(marks)
    layers = alt.layer(
        source([{"x": 0}]).mark_rule(color=INK, strokeWidth=0.8).encode(x),
        base.mark_rule(strokeWidth=1.5).encode(x.field("low"), y, offset, colour, x2="high:Q"),
        base.mark_point(filled=True, size=40, opacity=1).encode(
            x,
            y,
            offset,
            colour,
            shape,
            tooltip=["Variant:N", "Setting:N", "Difference:N", "Verdict:N"],
        ),
    )
    note = "Lines are 95% intervals. One seed gives none."
    return layers.properties(
        width=250,
        height=len(rows) * (_LINE_HEIGHT * len(settings) + 10),
        title=heading("Each step across the settings", note, *cut_note(scales.steps)),
    )

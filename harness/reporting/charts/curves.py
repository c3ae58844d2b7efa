"""Learning curves: a small panel for each variant, with the one it is set against."""

from typing import Any

import altair as alt
import numpy as np

from harness.analysis.rows import Row
from harness.reporting.charts.scatter import chance_note, short_name
from harness.reporting.charts.style import BLUE, GREY, Chart, heading, source
from harness.reporting.sheet import Sheet

_MOST_PANELS = 36
_MOST_POINTS = 60


def curves(sheet: Sheet) -> list[Chart]:
    rows = {entry.name: entry.row for entry in sheet.entries if entry.row and entry.row.scores}
    entries = [entry for entry in sheet.entries if entry.name in rows]
    if not entries:
        return []
    shown = entries[:_MOST_PANELS]
    data: list[dict[str, Any]] = []
    names = [short_name(entry, set()) + entry.mark for entry in shown]
    names = [f"step {name}" if name[0].isdigit() else name for name in names]
    for entry, name in zip(shown, names, strict=True):
        for line, variant in (("against", entry.against), ("own", entry.name)):
            if variant in rows:
                data += [
                    point | {"panel": name, "line": line} for point in _mean_curve(rows[variant])
                ]
    columns = 4 if max(map(len, names)) <= 16 else 2
    last = max(point["Epoch"] for point in data)
    lines = (
        source(data)
        .mark_line(point={"size": 14 if last <= 10 else 1}, strokeWidth=1.5)
        .encode(
            alt.X("Epoch:Q")
            .scale(nice=False, zero=False)
            .axis(values=sorted({1, (1 + last) // 2, last}), format="d"),
            alt.Y("Top-1:Q", title="Top-1 (%)").scale(zero=False).axis(tickCount=4),
            alt.Color("line:N", legend=None).scale(domain=["against", "own"], range=[GREY, BLUE]),
            tooltip=["Variant:N", "Epoch:Q", "Top-1:Q", "Training loss:Q"],
        )
        .properties(width=370 // columns - 12, height=70)
    )
    note = f"Held-out accuracy, the mean over seeds. Grey: {sheet.baseline or 'the parent'}."
    cut = [f"The first {_MOST_PANELS} of {len(entries)} variants."] * (len(entries) > len(shown))
    facet = alt.Facet("panel:N", title=None, sort=names).header(labelPadding=2)
    return [
        lines.facet(
            facet,
            columns=columns,
            spacing=12,
            title=heading(sheet.heading, note, *cut, *chance_note(shown)),
        )
    ]


def _mean_curve(row: Row) -> list[dict[str, Any]]:
    finished = [run.result.epochs for run in row.runs if run.result.status == "ok"]
    means = np.mean([[(e.top1, e.train_loss) for e in epochs] for epochs in finished], axis=0)
    kept = np.unique(np.linspace(0, len(means) - 1, _MOST_POINTS).round().astype(int)).tolist()
    return [
        {
            "Variant": row.name,
            "Epoch": index + 1,
            "Top-1": round(means[index, 0].item(), 2),
            "Training loss": round(means[index, 1].item(), 3),
        }
        for index in kept
    ]

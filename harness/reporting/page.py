"""The files of a report."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import jinja2

from harness.reporting import chart, table, wording
from harness.reporting.comparison import Comparison


@dataclass(frozen=True)
class _Section:
    heading: str
    rows: list[dict[str, str]]
    steps: list[tuple[str, str, list[str]]]  # variant, title, diff to the parent
    caveats: list[str]
    figure: str | None
    svg: str | None


def report_files(title: str, comparisons: Sequence[Comparison]) -> dict[str, bytes]:
    """Content by file name."""
    files = {"table.csv": table.csv(comparisons).encode()}
    sections = []
    for number, comparison in enumerate(comparisons, start=1):
        figure = svg = None
        if chart.points(comparison, chart.AXES["flops"]):
            figure = f"accuracy-vs-flops{'' if number == 1 else f'-{number}'}.png"
            drawing = chart.scatter([comparison], "flops")
            files[figure] = chart.render(drawing, "png")
            svg = chart.render(drawing, "svg").decode()
        sections.append(
            _Section(
                heading=wording.describe_setting(comparison),
                rows=table.cells(comparison),
                steps=[
                    (row.name, row.label.title, wording.diff(row.label.changes))
                    for row in comparison.rows
                ],
                caveats=wording.caveats(comparison),
                figure=figure,
                svg=svg,
            )
        )
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.reporting"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["markdown"] = _as_markdown
    for name in ("report.html", "report.md"):
        files[name] = templates.get_template(name).render(title=title, sections=sections).encode()
    return files


def _as_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))

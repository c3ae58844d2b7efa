"""The files of a report."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.reporting import cells, charts, findings, values, wording
from harness.reporting.cells import Cell
from harness.reporting.charts.draw import Spec, all_pictures
from harness.reporting.sheet import Sheet
from harness.reporting.templating import fill

# File name: caption, kind and axis.
_FIGURES = {
    "accuracy-vs-flops": ("Accuracy against FLOPs", "scatter", "flops"),
    "differences": ("Differences with their intervals", "differences", "flops"),
    "steps": ("Step by step", "steps", "flops"),
    "accuracy-vs-throughput": ("Accuracy against throughput", "scatter", "throughput"),
    "accuracy-vs-params": ("Accuracy against parameters", "scatter", "params"),
    "curves": ("Learning curves", "curves", "flops"),
}


@dataclass(frozen=True)
class _Figure:
    name: str
    caption: str
    spec: Spec


@dataclass(frozen=True)
class _Section:
    heading: str
    findings: list[str]
    rows: list[dict[str, Cell]]
    paper_rows: list[dict[str, Cell]]  # fewer columns, to fit a page
    notes: list[str]
    figures: list[_Figure]
    speeds: dict[str, list[dict[str, Cell]]]
    steps: list[tuple[str, str, str | None, list[str]]]  # variant, title, parent, diff
    facts: dict[str, str]
    commands: Sequence[str]


def report_files(title: str, sheets: Sequence[Sheet]) -> dict[str, bytes]:
    """Content by file name. The figures of the second sheet end in -2, and so on."""
    sections = [
        _section(sheet, f"-{n}" if n > 1 else "") for n, sheet in enumerate(sheets, start=1)
    ]
    files = {
        name: fill(name, title=title, sections=sections).encode()
        for name in ("report.html", "report.md", "table.tex")
    }
    files["table.csv"] = values.csv(sheets).encode()
    specs = {figure.name: figure.spec for section in sections for figure in section.figures}
    for name, drawn in all_pictures(specs).items():
        files |= {f"{name}.{suffix}": drawn[suffix] for suffix in ("png", "pdf")}
    return files


def figures_of_report(folder: Path) -> set[str]:
    """The figure files that the report now in a folder came with."""
    page = folder / "report.md"
    text = page.read_text(encoding="utf-8", errors="replace") if page.is_file() else ""
    names = re.findall(rf'^<img src="((?:{"|".join(_FIGURES)})(?:-\d+)?)\.png"', text, re.MULTILINE)
    return {f"{name}.{suffix}" for name in names for suffix in ("png", "pdf")}


def _section(sheet: Sheet, suffix: str) -> _Section:
    return _Section(
        heading=sheet.heading,
        findings=findings.findings(sheet),
        rows=cells.cells(sheet),
        paper_rows=cells.cells(sheet, details=False),
        notes=[*findings.method(sheet), *sheet.caveats],
        figures=[
            _Figure(name + suffix, caption, charts.figure(panels))
            for name, (caption, kind, x) in _FIGURES.items()
            if (panels := charts.panels(sheet, kind, x))
        ],
        speeds=cells.speed_tables(sheet),
        steps=[(e.name, e.title, e.parent, wording.diff(e.changes)) for e in sheet.entries],
        facts=_facts(sheet),
        commands=sheet.commands,
    )


def _facts(sheet: Sheet) -> dict[str, str]:
    """What a paper's method section would need."""
    if (comparison := sheet.comparison) is None:
        return {}
    rows = [entry.row for entry in sheet.entries if entry.row]
    data = comparison.setting.data
    machines = {run.result.machine for row in rows for run in row.runs}
    recipes = {row.recipe.base: row.recipe for row in rows}
    recipes[comparison.usual_recipe.base] = comparison.usual_recipe

    def fields(settings: dict[str, object]) -> str:
        return ", ".join(f"{name} = {wording.value(value)}" for name, value in settings.items())

    return {
        "Data": (
            f"{comparison.data_name}: {data.train_images:,} training and {data.test_images:,}"
            f" held-out images, fingerprint {data.fingerprint}"
        ),
        "Protocol": fields(comparison.setting.conditions.model_dump()),
        **{
            f"Recipe: {base}": fields(recipe.model_dump(exclude_defaults=True, exclude={"base"}))
            for base, recipe in sorted(recipes.items())
        },
        "Trained on": "; ".join(sorted(f"{m.gpu or m.cpu}, torch {m.torch}" for m in machines)),
    }

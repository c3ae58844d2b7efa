"""The files of a report."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.reporting import cells, charts, findings, values, wording
from harness.reporting.caveats import caveats
from harness.reporting.cells import Cell
from harness.reporting.charts.draw import Spec, all_pictures
from harness.reporting.charts.scales import across_scales
from harness.reporting.effects import describe_grid, effect_cells, effect_notes
from harness.reporting.scales import across_settings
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
_ACROSS = "settings"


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
    effects: list[tuple[str, list[dict[str, Cell]], list[str]]]  # heading, rows, notes
    speeds: dict[str, list[dict[str, Cell]]]
    steps: list[tuple[str, str, str | None, list[str]]]  # variant, title, parent, diff
    facts: dict[str, str]
    commands: Sequence[str]


def report_files(title: str, sheets: Sequence[Sheet]) -> dict[str, bytes]:
    """Returns the content by file name. The figures of the second sheet end in -2, and so on."""
    sections = [
        _section(sheet, f"-{n}" if n > 1 else "") for n, sheet in enumerate(sheets, start=1)
    ]
    scales = across_settings(sheets)
    figures = [figure for section in sections for figure in section.figures]
    across = None
    if scales:
        across = _Figure(
            _ACROSS, "Each step across the settings", charts.figure([across_scales(scales)])
        )
        figures.append(across)
    files = {
        name: fill(name, title=title, sections=sections, scales=scales, across=across).encode()
        for name in ("report.html", "report.md", "table.tex")
    }
    files["table.csv"] = values.csv(values.frame(sheets)).encode()
    for name, drawn in all_pictures({figure.name: figure.spec for figure in figures}).items():
        files |= {f"{name}.{suffix}": drawn[suffix] for suffix in ("png", "pdf")}
    return files


def figures_of_report(folder: Path) -> set[str]:
    """Returns the figure files that the report now in a folder came with."""
    page = folder / "report.md"
    text = page.read_text(encoding="utf-8", errors="replace") if page.is_file() else ""
    names = re.findall(
        rf'^<img src="((?:{"|".join([*_FIGURES, _ACROSS])})(?:-\d+)?)\.png"', text, re.MULTILINE
    )
    return {f"{name}.{suffix}" for name in names for suffix in ("png", "pdf")}


def _section(sheet: Sheet, suffix: str) -> _Section:
    return _Section(
        heading=sheet.heading,
        findings=findings.findings(sheet),
        rows=cells.cells(sheet),
        paper_rows=cells.cells(sheet, lambda column: not column.detail),
        notes=[*findings.method(sheet), *caveats(sheet)],
        figures=[
            _Figure(name + suffix, caption, charts.figure(panels))
            for name, (caption, kind, x) in _FIGURES.items()
            if (panels := charts.panels(sheet, kind, x))
        ],
        effects=[(describe_grid(g), effect_cells(g), effect_notes(g)) for g in sheet.grids],
        speeds=cells.speed_tables(sheet),
        steps=[(e.name, e.title, e.parent, wording.diff(e.changes)) for e in sheet.entries],
        facts=_facts(sheet),
        commands=sheet.commands,
    )


def _facts(sheet: Sheet) -> dict[str, str]:
    """Returns what a paper's method section would need."""
    if (comparison := sheet.comparison) is None:
        return {}
    rows, data = sheet.rows, comparison.data
    machines = {run.result.machine for row in rows for run in row.runs}
    recipes = {row.recipe.base: row.recipe for row in rows}
    recipes[sheet.usual_recipe.base] = sheet.usual_recipe

    unstated = {"base", *["learning_rate"] * comparison.setting.tuned}

    def fields(settings: dict[str, object]) -> str:
        return ", ".join(f"{name} = {wording.value(value)}" for name, value in settings.items())

    return {
        "Data": (
            f"{comparison.latest.label.data}: {data.train_images:,} training and"
            f" {data.test_images:,} held-out images, fingerprint {data.fingerprint}"
        ),
        "Protocol": fields(comparison.conditions.model_dump()),
        **{
            f"Recipe: {base}": fields(recipe.model_dump(exclude_defaults=True, exclude=unstated))
            for base, recipe in sorted(recipes.items())
        },
        "Trained on": "; ".join(sorted(f"{m.gpu or m.cpu}, torch {m.torch}" for m in machines)),
    }

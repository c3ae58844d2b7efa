"""The files of a report."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from harness.reporting import cells, charts, findings, method, values, wording
from harness.reporting.caveats import caveats
from harness.reporting.cells import Cell, Table
from harness.reporting.charts.draw import all_pictures
from harness.reporting.classes import confusion_tables
from harness.reporting.columns import shown_columns
from harness.reporting.commands import commands, paths_note
from harness.reporting.effects import ONE_SEED, describe_grid, effect_cells, effect_notes
from harness.reporting.latex import FIRST_WORDS, latex
from harness.reporting.paper import paper_tables
from harness.reporting.scales import across_settings
from harness.reporting.sheet import Entry, Sheet
from harness.reporting.templating import fill
from harness.reporting.typesetting import text_width

log = logging.getLogger(__name__)

_OF_A_SHEET = [name for name in charts.SUBJECTS if name not in ("settings", "sizes")]
_LATENCY = "accuracy-vs-latency"  # in a report of runs, the speed tables give it
# On a phone, only the first columns are on the screen.
_FIRST = ("variant", "top1", "difference", "verdict", "interval_low")
_NAME_EMS = 13  # as in report.css


class _Step(NamedTuple):
    name: str
    title: str
    has_own_title: bool
    parent: str | None
    diff: list[str]
    commands: list[str]


@dataclass(frozen=True)
class _Section:
    heading: str
    findings: list[str]
    results: Table
    screen_rows: list[dict[str, Cell]]  # the same, with the answer in the first columns
    csv: str
    paper: Table
    figures: dict[str, charts.Figure]
    effects: list[Table]
    confusions: list[Table]
    speeds: list[Table]
    steps: list[_Step]
    facts: dict[str, str]
    commands: Sequence[str]
    paths_note: str | None


def report_files(title: str, label: str, sheets: Sequence[Sheet], bare: bool) -> dict[str, bytes]:
    """Returns the content by file name. The figures of the second sheet end in -2, and so on."""
    papers = paper_tables(sheets, re.sub(r"[^A-Za-z0-9]+", "-", label))
    suffixes = [f"-{number}" * (number > 1) for number in range(1, len(sheets) + 1)]
    sections = [_section(*each) for each in zip(sheets, papers, suffixes, strict=True)]
    figures = {name: figure for section in sections for name, figure in section.figures.items()}
    across = None
    if (scales := across_settings(sheets)) and (figure := charts.figure("settings", sheets)):
        figures["settings"] = figure
        across = Table("settings", figure.subject + ".", scales.cells(), [scales.NOTE])
    for notice in charts.size_notices(figures):
        log.warning("%s", notice)
    drawn = all_pictures({name: figure.spec() for name, figure in figures.items()})
    context: dict[str, Any] = {
        "title": title,
        "sections": sections,
        "scales": scales,
        "across": across,
    }
    context |= {
        "figures": figures,
        "drawn": drawn,
        "to_latex": _for_a_paper,
        "to_csv": values.cells_csv,
        "ems": _ems,
    }
    texts = {name: fill(name, **context) for name in ("report.html", "report.md")}
    texts["table.tex"] = latex(papers[:1] if bare else papers, bare)
    texts["table.csv"] = values.csv(values.frame(sheets))
    if bare:  # each is to go into a float of the user's own
        texts |= {f"table{s}.tex": latex([p], bare) for s, p in zip(suffixes, papers, strict=True)}
    files = {name: text.encode() for name, text in texts.items()}
    return files | {f"{n}.{kind}": drawn[n][kind] for n in figures for kind in ("png", "pdf")}


def files_of_report(folder: Path) -> set[str]:
    """Returns the figures and further tables that the report now in a folder came with."""

    def read(path: Path) -> str:
        return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""

    image = rf'^<img src="((?:{"|".join(charts.SUBJECTS)})(?:-\d+)?)\.png"'
    page = read(folder / "report.md")
    names = re.findall(image, page, re.MULTILINE)
    tables = [f"table-{number}.tex" for number in range(2, page.count("\n## ") + 1)]
    return {f"{name}.{suffix}" for name in names for suffix in ("png", "pdf")} | {
        name for name in tables if read(folder / name).startswith(FIRST_WORDS)
    }


def _ems(rows: list[dict[str, Cell]]) -> int:
    """Returns a table's width in the widest usual font, by which its type shrinks to fit."""
    widths = [
        max(
            *(1.15 * text_width(word, 1) + 0.7 for word in heading.split()),
            *(text_width(row[heading].text, 1) for row in rows),
        )
        for heading in list(rows[0])[1:]
    ]
    return round(_NAME_EMS + sum(1.16 * width + 1 for width in widths))


def _for_a_paper(table: Table) -> str:
    return latex([table._replace(notes=[note for note in table.notes if note != ONE_SEED])])


def _section(sheet: Sheet, paper: Table, suffix: str) -> _Section:
    rows = cells.cells(sheet)
    headings = {column.key: column.heading for column in shown_columns(sheet)}
    first = [] if sheet.keys else [h for key in _FIRST if (h := headings.get(key)) in rows[0]]
    return _Section(
        heading=sheet.heading,
        findings=findings.findings(sheet),
        results=Table(f"table{suffix}", "", rows, [*findings.method(sheet), *caveats(sheet)]),
        screen_rows=[{h: row[h] for h in [*first, *row] if h} for row in rows],
        csv=values.csv(values.frame([sheet])),
        paper=paper,
        figures={
            name + suffix: figure
            for name in _OF_A_SHEET
            if (name != _LATENCY or not sheet.comparison)
            and (figure := charts.figure(name, [replace(sheet, keys=())]))
        },
        effects=[
            Table(f"effects{suffix}-grid{n}", describe_grid(g), effect_cells(g), effect_notes(g))
            for n, g in enumerate(sheet.grids, start=1)
        ],
        confusions=confusion_tables(sheet, f"confusions{suffix}"),
        speeds=[
            Table(f"speed{suffix}-bench{n}", f"Speed on {bench}", timed, [])
            for n, (bench, timed) in enumerate(cells.speed_tables(sheet).items(), start=1)
        ],
        steps=list(map(_step, sheet.entries)),
        facts=method.facts(sheet),
        commands=sheet.commands,
        paths_note=paths_note(sheet.rows),
    )


def _step(entry: Entry) -> _Step:
    own, diff = commands(filter(None, [entry.row])), wording.diff(entry.changes)
    return _Step(entry.name, entry.title, entry.has_own_title, entry.parent, diff, own)

"""A sheet as a paper's table: the users' titles, each row's parent, and one unit a column."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ablations.catalogue import BUILT_IN
from harness.reporting import cells, findings, wording
from harness.reporting.caveats import caveats
from harness.reporting.cells import Cell, Table
from harness.reporting.columns import Column, shown_columns
from harness.reporting.names import step_number_notes, step_numbers
from harness.reporting.sheet import Entry, Sheet

_BEST = {
    **dict.fromkeys(["top1", "top5", "balanced_top1", "top1_ema"], max),
    **dict.fromkeys(["images_per_s", "step_images_per_s"], max),
    **dict.fromkeys(["params", "macs", "latency_ms"], min),
}
_PERCENTS = ("top1", "top5", "balanced_top1", "top1_ema", "paper_top1")


def paper_tables(sheets: Sequence[Sheet], label: str) -> list[Table]:
    """Returns a table for each sheet. The labels of the second and later end in -2 and so on."""
    return [
        _table(sheet, label + f"-{number}" * (number > 1))
        for number, sheet in enumerate(sheets, start=1)
    ]


def _table(sheet: Sheet, label: str) -> Table:
    best = _BEST if sheet.comparison else _BEST | {"paper_top1": max}
    table: dict[str, list[Cell]] = {}
    keys = set()
    for column in _columns(sheet):
        found = [cells.cell(column, entry) for entry in sheet.entries]
        if cells.is_empty(found):
            continue
        heading = (column.heading or column.key) + " (%)" * (column.key in _PERCENTS)
        if column.key in ("params", "macs"):
            heading, found = _in_one_unit(heading, found)
        if column.key in best and len({cell.text for cell in found if cell.value is not None}) > 1:
            top = best[column.key](cell.value for cell in found if cell.value is not None)
            found = [cell._replace(best=cell.value == top) for cell in found]
        table[heading] = found
        keys.add(column.key)
    notes = findings.method(sheet) if keys & {"interval_low", "verdict"} else []
    notes += caveats(sheet, printed=keys)
    return Table(label, _caption(sheet, keys, table), cells.by_row(table), notes)


def _columns(sheet: Sheet) -> list[Column]:
    """Returns the columns to print: by default each row's name, title and parent come first.

    With chosen columns, a row goes by its title alone, unless `variant` or `title` is among them.
    """
    variant, *others = shown_columns(sheet)
    if not sheet.keys:
        uneven = len({len(row.scores) for row in sheet.rows}) > 1
        others = [c for c in others if not c.detail or (uneven and c.key == "seeds")]
        others = [c for c in others if sheet.is_mostly_published or not c.key.startswith("paper_")]
    keys, numbers = {column.key for column in others}, step_numbers(_names(sheet))
    starts = _starting_points(sheet)
    titles = {e.name: e.title for e in sheet.entries if e.has_own_title and e.name not in starts}
    by_title = {}
    if sheet.keys and not {"variant", "title"} & set(sheet.keys):
        by_title = {n: t for n, t in titles.items() if list(titles.values()).count(t) == 1}

    def called(name: str) -> str:
        return numbers.get(name) or by_title.get(name, name)

    def first(name: str, entry: Entry) -> str:
        marks = variant.text(name, entry).removeprefix(name)
        factors = entry.row.label.factors if entry.row else ()
        if factors and all(factor in keys for factor, _ in factors):  # its columns say the rest
            cell = ",".join(f"{wording.field(factor)}={level}" for factor, level in factors)
            return name.replace(f"[{cell}]", "") + marks
        both = name in numbers and name in by_title
        return (f"{numbers[name]}: {by_title[name]}" if both else called(name)) + marks

    def parent(entry: Entry) -> str | None:
        if entry.name in starts:
            return None
        return entry.parent if sheet.baseline else entry.against or entry.parent

    if not sheet.keys:
        title = Column("title", lambda entry: titles.get(entry.name), "Change")
        # A grid's table needs no column for the title of the built-in row that it starts from.
        theirs = [e for e in sheet.entries if e.name in titles and e.study in BUILT_IN]
        is_idle = len(theirs) == len(titles) and 2 * len(titles) < len(sheet.entries)
        others = [*[title] * (not is_idle), Column("parent", parent, "Parent"), *others]
    return [replace(variant, text=first)] + [
        replace(c, text=lambda name, _: called(name)) if c.key in ("parent", "against") else c
        for c in others
    ]


def _starting_points(sheet: Sheet) -> set[str]:
    """Returns the built-in rows that a user's rows start from, if their own step is not shown.

    Such a row's title and parent describe a change that the table is not about.
    """

    def is_own(entry: Entry) -> bool:
        return entry.study not in BUILT_IN or bool(entry.row and entry.row.label.factors)

    shown = {entry.name for entry in sheet.entries}
    parents = {entry.parent for entry in sheet.entries if is_own(entry)}
    steps = [e for e in sheet.entries if e.parent and e.name in parents and not is_own(e)]
    return {e.name for e in steps if e.parent not in shown and e.parent != e.against}


def _names(sheet: Sheet) -> list[str]:
    return [name for entry in sheet.entries for name in (entry.name, entry.against) if name]


def _in_one_unit(heading: str, found: list[Cell]) -> tuple[str, list[Cell]]:
    """Writes counts in the unit of the largest, with two significant digits for the smallest."""
    counts = [cell.value for cell in found if cell.value] or [1]
    size, unit = wording.unit(max(counts))
    decimals = max(2, 1 - math.floor(math.log10(min(counts) / size))) if unit else 0
    return heading + f" ({unit})" * bool(unit), [
        cell if cell.value is None else Cell(f"{cell.value / size:.{decimals}f}", cell.value)
        for cell in found
    ]


def _caption(sheet: Sheet, keys: set[str], table: dict[str, list[Cell]]) -> str:
    parts = [f"{sheet.setting}."]
    counts = sorted({len(row.scores) for row in sheet.rows if row.scores})
    if "top1" in keys and counts:
        seeds = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
        over = f"the mean ± standard deviation over {seeds} seeds"
        parts.append(f"Top-1 is the last epoch's, {'of one seed' if counts == [1] else over}.")
    if keys & {"difference", "paper_difference"}:
        parts.append(f"Differences are in points, against {sheet.baseline or 'the parent'}.")
    parts += step_number_notes(_names(sheet))
    if any(cell.best for column in table.values() for cell in column):
        parts.append("The best figure of a column is in bold.")
    return " ".join(parts)

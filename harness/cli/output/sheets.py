"""A comparison in the terminal."""

from collections.abc import Sequence
from typing import Any

from ablations.specs.base import Change, changes
from harness.analysis.comparison import Row
from harness.cli.output.console import print_json, print_sections, print_table
from harness.reporting import cells, findings, values, wording
from harness.reporting.sheet import Sheet

_ACCURACY = (
    "Variant",
    "Params",
    "MACs",
    "Images/s",
    "Seeds",
    "Top-1",
    "Balanced top-1",
    "EMA top-1",
    "Paper top-1",
)


def print_sheet(sheet: Sheet, *more_notes: str) -> None:
    """With intervals, one table would be too wide for a terminal, so differences get their own."""
    rows = cells.texts(cells.cells(sheet))
    notes = [*findings.method(sheet), *sheet.caveats, *more_notes]
    if not sheet.tested:
        single = any(entry.difference for entry in sheet.entries)
        print_table(
            sheet.heading, rows, ["One seed gives no verdict; try --seeds 3."] * single + notes
        )
        return
    print_table(sheet.heading, [{k: v for k, v in row.items() if k in _ACCURACY} for row in rows])
    steps = [
        {k: v for k, v in row.items() if k == "Variant" or k not in _ACCURACY}
        for row, entry in zip(rows, sheet.entries, strict=True)
        if entry.difference
    ]
    print_table(f"Against {sheet.baseline or 'the parent'}", steps, notes)


def print_comparison(sheets: Sequence[Sheet], as_json: bool) -> None:
    if as_json:
        print_json(
            row | {"changes": [change._asdict() for change in found]}
            for sheet in sheets
            for row, found in zip(values.summary(sheet), _changes(sheet), strict=True)
        )
        return
    for sheet in sheets:
        print_sections(
            {
                f"{entry.against} → {entry.name}": wording.diff(found)
                for entry, found in zip(sheet.entries, _changes(sheet), strict=True)
            }
        )
        print_sheet(sheet)
        benches = cells.speed_tables(sheet)
        for bench, rows in benches.items() if len(benches) > 1 else []:
            print_table(bench, cells.texts(rows))


def _changes(sheet: Sheet) -> list[list[Change]]:
    """For each entry, how what was trained differs from what it is set against."""
    trained = {entry.name: _fields(entry.row) for entry in sheet.entries if entry.row}
    found = []
    for entry in sheet.entries:
        after = trained[entry.name]
        before = trained[entry.against] if entry.against else after
        differing = changes(before, after)
        if before["model.family"] != after["model.family"]:
            differing = [
                c for c in differing if c.field == "model.family" or c.field.startswith("recipe.")
            ]
        found.append(differing)
    return found


def _fields(row: Row) -> dict[str, Any]:
    model = row.network.model
    own = model.model_dump(mode="json", exclude={"arguments", "parameters"}) | model.settings()
    parts = {"model": own, "recipe": row.recipe.model_dump()}
    return {f"{part}.{name}": value for part in parts for name, value in parts[part].items()}

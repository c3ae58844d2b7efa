"""A comparison in the terminal."""

from collections.abc import Sequence
from typing import Any

lazy import pandas as pd

from ablations.specs.base import Change, changes
from harness.analysis.rows import Row
from harness.cli.output.console import print_json, print_sections, print_table
from harness.reporting import cells, findings, values, wording
from harness.reporting.caveats import caveats
from harness.reporting.classes import class_tables
from harness.reporting.effects import (
    ONE_SEED,
    describe_grid,
    effect_cells,
    effect_notes,
    effect_values,
)
from harness.reporting.scales import across_settings
from harness.reporting.sheet import Sheet


def print_sheet(sheet: Sheet, *more_notes: str) -> None:
    """With intervals, one table would be too wide for a terminal, so differences get their own."""
    notes = [*findings.method(sheet), *caveats(sheet), *more_notes]
    if sheet.tested:
        print_table(sheet.heading, cells.texts(cells.cells(sheet, lambda c: not c.of_difference)))
        steps = cells.texts(cells.cells(sheet, lambda c: c.of_difference or c.key == "variant"))
        steps = [row for row, entry in zip(steps, sheet.entries, strict=True) if entry.difference]
        print_table(f"Against {sheet.baseline or 'the parent'}", steps, notes)
    else:
        single = any(entry.difference for entry in sheet.entries)
        notes = [ONE_SEED] * single + notes
        print_table(sheet.heading, cells.texts(cells.cells(sheet)), notes)
    _print_grids(sheet)


def print_effects(sheets: Sequence[Sheet], as_json: bool) -> None:
    if as_json:
        print_json(row for s in sheets for grid in s.grids for row in effect_values(s, grid))
        return
    for sheet in sheets:
        _print_grids(sheet, f"{sheet.heading}.")


def _print_grids(sheet: Sheet, *more_notes: str) -> None:
    for grid in sheet.grids:
        title, notes = describe_grid(grid), [*effect_notes(grid), *more_notes]
        if grid.effects:
            print_table(title, cells.texts(effect_cells(grid)), notes, text_columns=2)
        elif more_notes:
            print_sections({title: notes})


def print_scales(sheets: Sequence[Sheet]) -> None:
    if scales := across_settings(sheets):
        notes = [*scales.findings(), scales.NOTE]
        print_table("Across the settings", cells.texts(scales.cells()), notes)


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
    print_scales(sheets)


def print_classes(classes: pd.DataFrame, as_json: bool) -> None:
    rows = classes.astype(object).where(classes.notna(), None).to_dict("records")
    if as_json:
        print_json({str(key): value for key, value in row.items()} for row in rows)
        return
    for table in class_tables(rows):
        print_table(table.caption, cells.texts(table.rows), table.notes)


def _changes(sheet: Sheet) -> list[list[Change]]:
    """Returns for each entry how what was trained differs from what it is set against."""
    trained = {entry.name: _fields(entry.row) for entry in sheet.entries if entry.row}
    found = []
    for entry in sheet.entries:
        after = trained[entry.name]
        before = trained[entry.against] if entry.against else after
        differing = changes(before, after)
        if before["model.family"] != after["model.family"]:
            differing = [
                c
                for c in differing
                if c.field == "model.family" or not c.field.startswith("model.")
            ]
        found.append(differing)
    return found


def _fields(row: Row) -> dict[str, Any]:
    model = row.network.model
    own = (
        model.model_dump(mode="json", exclude={"arguments", "parameters", "source"})
        | model.settings()
    )
    parts = {"model": own, "recipe": row.recipe.model_dump()}
    start = row.inputs.initial_weights
    fields = {f"{part}.{name}": value for part in parts for name, value in parts[part].items()}
    return {"weights": start.source if start else "scratch"} | fields

"""Results as HTML, for a notebook."""

from collections.abc import Iterable, Mapping, Sequence

from harness.reporting import cells, findings
from harness.reporting.caveats import caveats
from harness.reporting.effects import ONE_SEED, describe_grid, effect_cells, effect_notes
from harness.reporting.sheet import Sheet
from harness.reporting.templating import fill


def table_html(title: str, rows: Sequence[Mapping[str, str]], notes: Iterable[str] = ()) -> str:
    return fill("notebook.html", title=title, rows=rows, notes=list(notes))


def sheets_html(sheets: Iterable[Sheet]) -> str:
    return "".join(map(_sheet_html, sheets))


def _sheet_html(sheet: Sheet) -> str:
    """Returns the table with its notes, and the effects of any grid."""
    single = not sheet.tested and any(entry.difference for entry in sheet.entries)
    notes = [*[ONE_SEED] * single, *findings.method(sheet), *caveats(sheet)]
    return table_html(sheet.heading, cells.texts(cells.cells(sheet)), notes) + "".join(
        table_html(describe_grid(grid), cells.texts(effect_cells(grid)), effect_notes(grid))
        for grid in sheet.grids
        if grid.effects
    )

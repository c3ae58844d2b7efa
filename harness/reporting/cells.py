"""A sheet as tables for people."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from harness.analysis.sittings import latency_ms
from harness.reporting import wording
from harness.reporting.columns import Column, absent, shown_columns
from harness.reporting.sheet import Entry, Sheet


class Cell(NamedTuple):
    text: str
    value: float | None = None  # to sort by
    best: bool = False


class Table(NamedTuple):
    name: str  # for its files and its label
    caption: str
    rows: list[dict[str, Cell]]
    notes: list[str]


def cells(sheet: Sheet, wanted: Callable[[Column], bool] = bool) -> list[dict[str, Cell]]:
    """Returns each entry's cells by heading."""
    return by_row(
        {
            column.heading or column.key: [cell(column, entry) for entry in sheet.entries]
            for column in filter(wanted, shown_columns(sheet))
        }
    )


def by_row(table: dict[str, list[Cell]]) -> list[dict[str, Cell]]:
    """Turns columns into rows, without the columns that no row has a figure for."""
    kept = {name: each for name, each in table.items() if not is_empty(each)}
    return [dict(zip(kept, row, strict=True)) for row in zip(*kept.values(), strict=True)]


def is_empty(column: list[Cell]) -> bool:
    return all(each.text == wording.MISSING for each in column)


def texts(rows: list[dict[str, Cell]]) -> list[dict[str, str]]:
    return [{heading: cell.text for heading, cell in row.items()} for row in rows]


def cell(column: Column, entry: Entry) -> Cell:
    if (value := column.value(entry)) is None:
        return Cell(absent(column, entry))
    return Cell(column.text(value, entry), None if isinstance(value, str | bool) else value)


def speed_tables(sheet: Sheet) -> dict[str, list[dict[str, Cell]]]:
    """Returns a table for each sitting, by its description. No column mixes two."""
    tables = {}
    for description, sitting in wording.describe_sittings(sheet.sittings).items():
        speeds = sitting.speeds.values()
        names = [Cell(name + " (noisy)" * s.result.noisy) for name, s in sitting.speeds.items()]
        peaks = [s.result.step_peak_bytes and s.result.step_peak_bytes / 2**20 for s in speeds]
        tables[description] = by_row(
            {
                "Variant": names,
                "Inference images/s": _numbers([s.images_per_s for s in speeds], wording.rate),
                "Training images/s": _numbers([s.step_images_per_s for s in speeds], wording.rate),
                "Latency ms": _numbers([latency_ms(s) for s in speeds], "{:.2f}".format),
                "Training peak MiB": _numbers(peaks, "{:,.0f}".format),
            }
        )
    return tables


def _numbers(values: Sequence[float | None], spell: Callable[[float], str]) -> list[Cell]:
    return [Cell(wording.MISSING if value is None else spell(value), value) for value in values]

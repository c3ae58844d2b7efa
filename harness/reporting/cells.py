"""A sheet as tables for people."""

from collections.abc import Callable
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
    """Returns each entry's cells by heading, without the columns that no entry has a figure for."""
    table = {
        column.heading or column.key: [cell(column, entry) for entry in sheet.entries]
        for column in filter(wanted, shown_columns(sheet))
    }
    return by_row(
        {name: each for name, each in table.items() if {c.text for c in each} != {wording.MISSING}}
    )


def by_row(table: dict[str, list[Cell]]) -> list[dict[str, Cell]]:
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def texts(rows: list[dict[str, Cell]]) -> list[dict[str, str]]:
    return [{heading: cell.text for heading, cell in row.items()} for row in rows]


def cell(column: Column, entry: Entry) -> Cell:
    if (value := column.value(entry)) is None:
        return Cell(absent(column, entry))
    return Cell(column.text(value, entry), None if isinstance(value, str | bool) else value)


def speed_tables(sheet: Sheet) -> dict[str, list[dict[str, Cell]]]:
    """Returns a table for each sitting, by its description. No column mixes two."""
    return {
        description: [
            {
                "Variant": Cell(name + " (noisy)" * speed.result.noisy),
                "Inference images/s": _rate(speed.images_per_s),
                "Training images/s": _rate(speed.step_images_per_s),
                "Latency ms": _plain(latency_ms(speed), ".2f"),
                "Training peak MiB": _plain(speed.result.step_peak_bytes / 2**20, ",.0f"),
            }
            for name, speed in sitting.speeds.items()
        ]
        for description, sitting in wording.describe_sittings(sheet.sittings).items()
    }


def _rate(images_per_s: float) -> Cell:
    return Cell(wording.rate(images_per_s), images_per_s)


def _plain(value: float, spec: str) -> Cell:
    return Cell(format(value, spec), value)

"""A sheet as plain values, under the names that JSON, `table.csv`, pandas and wandb share."""

from collections.abc import Callable, Sequence
from typing import Any

lazy import pandas as pd

from harness.reporting.columns import Column, columns
from harness.reporting.sheet import Sheet
from harness.store.results import ACCURACIES


def summary(sheet: Sheet, wanted: Callable[[Column], bool] = bool) -> list[dict[str, Any]]:
    """Returns one row for each variant. None is "not measured" or "does not apply"."""
    chosen = list(filter(wanted, columns(sheet)))
    return [{column.key: column.value(entry) for column in chosen} for entry in sheet.entries]


def single_runs(sheet: Sheet) -> list[dict[str, Any]]:
    """Returns one row for each variant and seed."""
    return [
        {
            "variant": entry.name,
            "seed": run.inputs.seed,
            "status": run.result.status,
            **{accuracy: run.result.accuracy(accuracy) for accuracy in ACCURACIES},
            "train_images_per_s": run.result.train_images_per_s,
            "trained_on": run.result.machine.gpu or run.result.machine.cpu,
        }
        for entry in sheet.entries
        if entry.row
        for run in entry.row.runs
    ]


def frame(sheets: Sequence[Sheet]) -> pd.DataFrame:

    table = pd.DataFrame([row for sheet in sheets for row in summary(sheet)])
    return table.astype({c.key: "Int64" for sheet in sheets for c in columns(sheet) if c.whole})


def csv(table: pd.DataFrame) -> str:
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(_defused)
    return table.to_csv(index=False, float_format="%.10g", lineterminator="\n")


def _defused(cell: Any) -> Any:
    """Quotes text that starts like a formula, which a spreadsheet would run."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

"""A sheet as plain values, under the names that JSON, `table.csv`, pandas and wandb share."""

from collections.abc import Callable, Sequence
from typing import Any

lazy import pandas as pd

from harness.reporting import wording
from harness.reporting.cells import Cell
from harness.reporting.columns import Column, columns
from harness.reporting.sheet import Sheet
from harness.store.records import TrainingRecord
from harness.store.results import ACCURACIES

# How the columns start that describe a row, and so each of its runs.
_OF_EVERY_RUN = (
    *("model.", "recipe", "params", "macs", "title", "parent", "study", "setting", "image_size"),
    *("protocol", "width_multiplier", "precision", "data"),
)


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
            **_training(run),
        }
        for entry in sheet.entries
        if entry.row
        for run in entry.row.runs
    ]


def frame(sheets: Sequence[Sheet]) -> pd.DataFrame:
    """Returns a row for each variant in each setting, with the columns that were asked for."""
    table = pd.DataFrame([row for sheet in sheets for row in summary(sheet)])
    table = table.astype({c.key: "Int64" for sheet in sheets for c in columns(sheet) if c.whole})
    if not (keys := sheets[0].keys):
        return table
    return table[list(dict.fromkeys(["variant", *keys, *["setting"] * (len(sheets) > 1)]))]


def long_frame(sheets: Sequence[Sheet], per_epoch: bool) -> pd.DataFrame:
    """Returns a row for each run as it ended, or for each epoch of each run."""
    found = []
    for sheet in sheets:
        described = summary(sheet, lambda column: column.key.startswith(_OF_EVERY_RUN))
        for row, shared in zip(sheet.rows, described, strict=True):
            for run in row.runs:
                own = {"variant": row.name, "seed": run.inputs.seed, "status": run.result.status}
                points = _epochs(run) if per_epoch else [_ending(run)]
                found += [own | point | shared for point in points]
    return pd.DataFrame(found)


def _epochs(run: TrainingRecord) -> list[dict[str, Any]]:
    return [{"epoch": n, **point} for n, point in enumerate(run.result.curves(), start=1)]


def _ending(run: TrainingRecord) -> dict[str, Any]:
    """Returns the last epoch's figures, which a run that diverged does not have."""
    result = run.result
    last = dict(result.epochs[-1]) if result.status == "ok" else {}
    return {
        **{name: last.get(name) for name in (*ACCURACIES, "train_loss", "test_loss")},
        "learning_rate": run.inputs.recipe.learning_rate,
        "train_s": result.train_images_per_s and sum(epoch.train_s for epoch in result.epochs),
        **_training(run),
    }


def _training(run: TrainingRecord) -> dict[str, Any]:
    result = run.result
    device = result.machine.gpu or result.machine.cpu
    return {"train_images_per_s": result.train_images_per_s, "trained_on": device}


def cells_csv(rows: list[dict[str, Cell]]) -> str:
    """Writes a table for people as CSV. A cell that is one number has it unrounded."""

    def plain(cell: Cell) -> str | float | None:
        if cell.value is not None and not {"±", "["} & set(cell.text):
            return cell.value
        return None if cell.text == wording.MISSING else cell.text

    return csv(pd.DataFrame([{heading: plain(c) for heading, c in row.items()} for row in rows]))


def csv(table: pd.DataFrame) -> str:
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(_defused)
    return table.to_csv(index=False, float_format="%.10g", lineterminator="\n")


def _defused(cell: Any) -> Any:
    """Quotes text that starts like a formula, which a spreadsheet would run."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

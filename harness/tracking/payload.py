"""Everything that wandb is given, as plain data made from the records."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ablations.errors import HarnessError
from harness.analysis.rows import Row, is_chance
from harness.core.digest import digest
from harness.core.inputs import TrainingInputs
from harness.reporting import findings, values
from harness.reporting.caveats import caveats
from harness.reporting.effects import effect_values
from harness.reporting.selection import Selection
from harness.reporting.sheet import Sheet
from harness.store.folder import Store
from harness.store.format1 import ID_PREFIX
from harness.store.live import LiveRecord
from harness.store.records import TrainingRecord
from harness.store.results import ACCURACIES, Point, curves
from harness.store.rows import RowRecord
from harness.tracking.messages import WandbRun

_SAME_FOR_ALL_SEEDS = ("params", "macs", "images_per_s", "step_images_per_s", "noisy", "tuned")


def runs_of_rows(
    store: Store, files: Collection[str], is_sent: Callable[[str], bool]
) -> list[WandbRun]:
    """Returns the stored runs of the rows with these file names, and their settings' tables.

    Another row is in a table only if all its runs were sent, as it may have been kept from wandb.
    """
    try:
        selection = Selection(store, ())
    except HarnessError:  # no run has ended yet
        return []

    def may_show(row: Row) -> bool:
        return row.record.file_name in files or all(is_sent(_id(row, run)) for run in row.runs)

    sheets = (
        _self_contained(selection.sheet(comparison, list(filter(may_show, rows))))
        for comparison, rows in selection.rows(None).items()
        if any(row.record.file_name in files for row in rows)
    )
    return [run for sheet in sheets for run in wandb_runs(sheet, files)]


def _self_contained(sheet: Sheet) -> Sheet:
    """Drops each difference to a row that is left out, which would give its accuracy away."""
    names = {entry.name for entry in sheet.entries}
    entries = [
        entry
        if entry.against in names
        else replace(entry, against=None, difference=None, pool=None, paper_difference=None)
        for entry in sheet.entries
    ]
    return replace(sheet, entries=entries)


def wandb_runs(sheet: Sheet, only: Collection[str] | None = None) -> Iterator[WandbRun]:
    """Yields a run for each variant and seed, or `only` those rows', then one with the tables."""
    for row, shared in zip(sheet.rows, values.summary(sheet), strict=True):
        if only is None or row.record.file_name in only:
            yield from (_training(row, record, shared) for record in row.runs)
    yield _comparison(sheet)


def live_run(row: RowRecord, live: LiveRecord) -> WandbRun:
    """Returns a run that is still training, under the id that it will have when it has ended."""
    name, points = row.label.variant, curves(live.epochs, live.shared)
    run = _curves(row, name, live.inputs, points, digest([live.id, name]))
    run["summary"] = {"status": "unfinished"}
    return run


def _comparison(sheet: Sheet) -> WandbRun:
    """Returns a setting's one run of tables, which its first record names."""
    steps = values.summary(sheet, lambda column: column.of_difference or column.key == "variant")
    tables = {
        "comparison": values.summary(sheet),
        "runs": values.single_runs(sheet),
        "differences": [step for step in steps if step["difference"] is not None],
        "effects": [row for grid in sheet.grids for row in effect_values(sheet, grid)],
    }
    assert sheet.comparison is not None
    records = (run for row in sheet.comparison.rows for run in row.runs + row.replaced)
    first = min((record.created.isoformat(), record.id) for record in records)
    return WandbRun(
        id=digest([sheet.comparison.setting, first]),
        version=digest(tables),
        complete=True,
        name=f"comparison: {sheet.heading}"[:128],
        group="comparisons",
        job_type="comparison",
        config={
            "setting": sheet.heading,
            "findings": findings.findings(sheet),
            "notes": [*findings.method(sheet), *caveats(sheet)],
        },
        history=[],
        summary={},
        tables={name: rows for name, rows in tables.items() if rows},
    )


def _id(row: Row, record: TrainingRecord) -> str:
    identity = [record.id.removeprefix(ID_PREFIX), row.label.variant]
    # With the time in it, two people who share a project do not overwrite runs of format 1.
    return digest(identity + ([] if record.was_live else [record.created.isoformat()]))


def _training(row: Row, record: TrainingRecord, shared: dict[str, Any]) -> WandbRun:
    result = record.result
    run = _curves(row.record, row.name, record.inputs, result.curves(), _id(row, record))
    run["complete"] = True
    run["config"] |= result.model_dump(mode="json", include={"machine", "mode"})
    run["summary"] = {
        **{key: shared[key] for key in _SAME_FOR_ALL_SEEDS},
        "at_chance": is_chance(row.record, result.top1, result.accuracy("balanced_top1")),
        "train_images_per_s": result.train_images_per_s,
        **{accuracy: result.accuracy(accuracy) for accuracy in ACCURACIES},
        "status": result.status,
    }
    return run


def _curves(
    row: RowRecord, name: str, inputs: TrainingInputs, epochs: Sequence[Point], identity: str
) -> WandbRun:
    """Returns what is known of a run before it has ended."""
    return WandbRun(
        id=identity,
        version="",
        complete=False,
        name=f"{name} seed {inputs.seed}",
        group=_group(row),
        job_type="train",
        config={"variant": name, "parent": row.label.parent, **inputs.model_dump(mode="json")},
        # wandb copies each curve's last point into the summary. Under the name `top1`, that would
        # give an accuracy to a run that went on to diverge.
        history=[
            {"epoch": number}
            | {f"test_{k}" if k in ACCURACIES else k: v for k, v in epoch.items() if v is not None}
            for number, epoch in enumerate(epochs, start=1)
        ],
        summary={},
        tables={},
    )


def _group(row: RowRecord) -> str:
    """wandb averages a group's curves, so a group holds the seeds of one row and nothing else."""
    experiment = digest([row.key, row.id])[:6]
    return f"{row.label.variant[:80]} ({row.inputs.conditions.name[:20]} {experiment})"

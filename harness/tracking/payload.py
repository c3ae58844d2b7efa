"""Everything that wandb is given, as plain data made from the records."""

from collections.abc import Iterator
from typing import Any, TypedDict

from harness.analysis.comparison import Row
from harness.core.digest import digest
from harness.reporting import findings, values
from harness.reporting.sheet import Sheet
from harness.store.records import TrainingRecord
from harness.store.results import ACCURACIES


class WandbRun(TypedDict):
    id: str
    name: str
    group: str
    job_type: str
    config: dict[str, Any]
    history: list[dict[str, Any]]
    summary: dict[str, Any]
    tables: dict[str, list[dict[str, Any]]]


def wandb_runs(sheet: Sheet) -> Iterator[WandbRun]:
    """A run for each variant and seed, then one that holds the tables. Equal content, equal id."""
    for row in (entry.row for entry in sheet.entries if entry.row):
        for record in row.runs:
            yield _training(row, record)
    tables = {
        "comparison": values.summary(sheet),
        "runs": values.single_runs(sheet),
        "differences": [
            {"variant": entry.name} | values.difference(sheet, entry)
            for entry in sheet.entries
            if entry.difference
        ],
    }
    yield WandbRun(
        id=digest(tables),
        name=f"comparison of {_some([entry.name for entry in sheet.entries])}",
        group="comparisons",
        job_type="comparison",
        config={
            "setting": sheet.heading,
            "findings": findings.findings(sheet),
            "notes": [*findings.method(sheet), *sheet.caveats],
        },
        history=[],
        summary={},
        tables={name: rows for name, rows in tables.items() if rows},
    )


def _training(row: Row, record: TrainingRecord) -> WandbRun:
    result, seed = record.result, record.inputs.seed
    return WandbRun(
        # With the time in it, two people who share a project do not overwrite each other's runs.
        id=digest([record.key, record.label.variant, record.created.isoformat()]),
        name=f"{row.name} seed {seed}",
        group=_group(row),
        job_type="train",
        config={
            "variant": row.name,
            "parent": record.label.parent,
            **record.inputs.model_dump(mode="json"),
            **result.model_dump(mode="json", include={"machine", "mode"}),
        },
        # wandb copies each curve's last point into the summary. Under the name `top1`, that would
        # give an accuracy to a run that went on to diverge.
        history=[
            {"epoch": number}
            | {f"test_{k}" if k in ACCURACIES else k: v for k, v in epoch if v is not None}
            for number, epoch in enumerate(result.epochs, start=1)
        ],
        summary={
            **row.costs(),
            "train_images_per_s": result.train_images_per_s,
            **{accuracy: result.accuracy(accuracy) for accuracy in ACCURACIES},
            "status": result.status,
        },
        tables={},
    )


def _group(row: Row) -> str:
    """wandb averages a group's curves, so a group holds the seeds of one row and nothing else."""
    record = row.runs[0]
    unseeded = record.key_of(record.inputs.model_copy(update={"seed": 0}), record.revision)
    return f"{record.label.variant[:80]} ({record.inputs.conditions.name[:20]} {unseeded[:6]})"


def _some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 2 else f"{len(names)} variants"

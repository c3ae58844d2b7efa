"""Everything that wandb is given, as plain data made from the records."""

from collections.abc import Iterator
from typing import Any, TypedDict

from harness.analysis.rows import Row, is_chance
from harness.core.digest import digest
from harness.reporting import findings, values
from harness.reporting.caveats import caveats
from harness.reporting.effects import effect_values
from harness.reporting.sheet import Sheet
from harness.store.format1 import ID_PREFIX
from harness.store.records import TrainingRecord
from harness.store.results import ACCURACIES

_SAME_FOR_ALL_SEEDS = ("params", "macs", "images_per_s", "step_images_per_s", "noisy", "tuned")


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
    """Yields a run for each variant and seed, then one with the tables. Equal content, equal id."""
    for entry, shared in zip(sheet.entries, values.summary(sheet), strict=True):
        if entry.row:
            yield from (_training(entry.row, record, shared) for record in entry.row.runs)
    steps = values.summary(sheet, lambda column: column.of_difference or column.key == "variant")
    tables = {
        "comparison": values.summary(sheet),
        "runs": values.single_runs(sheet),
        "differences": [step for step in steps if step["difference"] is not None],
        "effects": [row for grid in sheet.grids for row in effect_values(sheet, grid)],
    }
    yield WandbRun(
        id=digest(tables),
        name=f"comparison of {_some([entry.name for entry in sheet.entries])}",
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


def _training(row: Row, record: TrainingRecord, shared: dict[str, Any]) -> WandbRun:
    result, seed = record.result, record.inputs.seed
    return WandbRun(
        # With the time in it, two people who share a project do not overwrite each other's runs.
        id=digest(
            [record.id.removeprefix(ID_PREFIX), row.label.variant, record.created.isoformat()]
        ),
        name=f"{row.name} seed {seed}",
        group=_group(row),
        job_type="train",
        config={
            "variant": row.name,
            "parent": row.label.parent,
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
            **{key: shared[key] for key in _SAME_FOR_ALL_SEEDS},
            "at_chance": is_chance(row.record, result.top1, result.accuracy("balanced_top1")),
            "train_images_per_s": result.train_images_per_s,
            **{accuracy: result.accuracy(accuracy) for accuracy in ACCURACIES},
            "status": result.status,
        },
        tables={},
    )


def _group(row: Row) -> str:
    """wandb averages a group's curves, so a group holds the seeds of one row and nothing else."""
    experiment = digest([row.record.key, row.record.id])[:6]
    return f"{row.label.variant[:80]} ({row.inputs.conditions.name[:20]} {experiment})"


def _some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 2 else f"{len(names)} variants"

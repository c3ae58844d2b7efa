"""A run as the public functions return it, and a table of runs."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

from ablations.specs.base import Frozen
from harness.analysis.rows import is_chance
from harness.core.inputs import TrainingInputs
from harness.core.text import counted
from harness.reporting import wording
from harness.reporting.caveats import row_caveats
from harness.reporting.sheet import Entry, Sheet
from harness.store.folder import Store
from harness.store.records import TrainingRecord
from harness.store.results import ACCURACIES
from harness.store.rows import Label
lazy from harness.reporting.display import table_html


class Run(Frozen):
    """One variant at one seed. A figure that does not apply is None."""

    variant: str
    seed: int
    status: Literal["ok", "diverged", "failed"]
    reused: bool = False
    params: int | None = None
    trainable_params: int | None = None
    macs: int | None = None
    images_per_s: float | None = None
    step_images_per_s: float | None = None
    train_images_per_s: float | None = None
    top1: float | None = None
    top5: float | None = None
    balanced_top1: float | None = None
    top1_ema: float | None = None
    at_chance: bool | None = None
    finetuned_from: str | None = None
    saw_imagenet: bool | None = None  # whether its starting weights are known to have
    noisy: bool | None = None
    learning_rate: float | None = None
    tuned: bool | None = None
    data: str
    protocol: str
    epochs: int
    image_size: int
    width_multiplier: float
    created: datetime | None = None
    record: Path | None = None
    weights: Path | None = None
    replaced: bool = False  # by a newer run of the same seed, which tables use
    notes: tuple[str, ...] = ()
    error: str | None = None

    @classmethod
    def failed(cls, label: Label, inputs: TrainingInputs, seed: int, error: str | None) -> Self:
        setting = _setting(label, inputs)
        return cls(variant=label.variant, seed=seed, status="failed", error=error, **setting)


def _setting(label: Label, inputs: TrainingInputs) -> dict[str, Any]:
    return {
        "data": label.data,
        "protocol": inputs.conditions.name,
        "epochs": inputs.epochs,
        "image_size": inputs.conditions.image_size,
        "width_multiplier": inputs.conditions.width_multiplier,
    }


def run_of(record: TrainingRecord, entry: Entry, sheet: Sheet, store: Store) -> Run:
    row, result, speed = entry.row, record.result, entry.speed
    assert row is not None
    accuracies: dict[str, Any] = {name: result.accuracy(name) for name in ACCURACIES}
    start = row.inputs.initial_weights
    path, weights = store.path(record), store.weights_path(record)
    return Run(
        variant=row.name,
        seed=record.inputs.seed,
        status=result.status,
        reused=True,
        params=entry.params,
        trainable_params=row.record.trainable_params,
        macs=entry.macs,
        images_per_s=speed.images_per_s if speed else None,
        step_images_per_s=speed.step_images_per_s if speed else None,
        train_images_per_s=result.train_images_per_s,
        **accuracies,
        at_chance=is_chance(row.record, result.top1, accuracies["balanced_top1"]),
        finetuned_from=start.source if start else None,
        saw_imagenet=start.saw_imagenet if start else None,
        noisy=speed.result.noisy if speed else None,
        learning_rate=record.inputs.recipe.learning_rate,
        tuned=row.record.tuning is not None,
        **_setting(row.label, row.inputs),
        created=record.created,
        record=path if path.exists() else None,
        weights=weights.absolute() if weights.exists() else None,
        replaced=any(record.id == old.id for old in row.replaced),
        notes=tuple(row_caveats(sheet, row)),
    )


def runs_table(runs: Sequence[Run]) -> tuple[list[dict[str, str]], list[str]]:
    """Returns a line for each run, and the meanings of the marks in them."""
    rows = [
        {
            "Variant": run.variant + _marks(run),
            "Setting": f"{run.protocol} on {run.data}, {run.image_size} px,"
            f" ×{run.width_multiplier:g}, {counted(run.epochs, 'epoch')}",
            "Seed": str(run.seed),
            "Learning rate": f"{run.learning_rate:g}",
            "Top-1": (wording.percent(run.top1) if run.status == "ok" else run.status)
            + " (replaced)" * run.replaced,
            "Created": f"{run.created.astimezone():%Y-%m-%d %H:%M}" if run.created else "",
            "Weights": "yes" if run.weights else "no",
        }
        for run in runs
    ]
    return rows, wording.meanings(map(_marks, runs))


def runs_html(runs: Sequence[Run]) -> str:
    return table_html(counted(len(runs), "run"), *runs_table(runs))


def _marks(run: Run) -> str:
    return wording.AT_CHANCE * bool(run.at_chance) + wording.SAW_IMAGENET * bool(run.saw_imagenet)

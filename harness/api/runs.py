"""`runs` and `remove`: what is stored, run by run."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

from ablations.errors import HarnessError
from ablations.paths import user_path
from ablations.specs.base import Frozen
from harness.analysis.comparison import grouped
from harness.analysis.rows import Row, is_chance
from harness.core.inputs import TrainingInputs
from harness.reporting.caveats import row_caveats
from harness.reporting.selection import Selection
from harness.reporting.sheet import Entry, Sheet
from harness.store.folder import DEFAULT_RESULTS, Store
from harness.store.records import TrainingRecord
from harness.store.results import ACCURACIES
from harness.store.rows import Label
lazy from harness.data.inspection import inspect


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


def runs(
    *targets: str,
    protocol: str | Path | None = None,
    data: str | Path | None = None,
    results: str | Path = DEFAULT_RESULTS,
) -> list[Run]:
    """Lists the stored runs of some variants or studies, or all of them."""
    store = Store(user_path(results))
    if not targets and not store.contents().runs:
        return []
    selection = Selection(store, targets, protocol, data)
    return [run for run, _, _ in _listed(store, selection, targets)]


def remove(
    *targets: str,
    seed: int | None = None,
    protocol: str | Path | None = None,
    data: str | Path | None = None,
    dry_run: bool = False,
    results: str | Path = DEFAULT_RESULTS,
) -> list[Run]:
    """Deletes the runs of some variants or studies, with their weights, and returns them.

    A run is stored once, so it is gone under every name. A row's last run takes its trials along.
    """
    if not targets:
        raise HarnessError("Name the variants or studies to remove. `harness runs` lists them.")
    store = Store(user_path(results))
    if data and user_path(data).exists():  # two data sets may end in one name
        data = inspect(str(data)).dataset.info.fingerprint
    selection = Selection(store, targets, protocol, data)
    if data and len(found := {each.data.fingerprint for each in selection.headings}) > 1:
        raise HarnessError(
            f"Several data sets are called {data}. Give one of {', '.join(sorted(found))}."
        )
    chosen = [each for each in _listed(store, selection, targets) if seed in (None, each[0].seed)]
    if not chosen:
        at = "" if seed is None else f" at the seed {seed}"
        raise HarnessError(f"No run of {', '.join(targets)} is stored{at}.")
    everything = [row for comparison in selection.everything for row in comparison.rows]
    if not dry_run:
        doomed = {record.id for _, record, _ in chosen}
        emptied = [r for r in everything if all(run.id in doomed for run in r.runs + r.replaced)]
        trials = {t.run for row in emptied if row.record.tuning for t in row.record.tuning.trials}
        doomed |= trials
        records = [run for run in store.contents().runs if run.id in doomed]
        store.remove([*records, *(row.record for row in emptied)])
    twins = grouped(everything, lambda row: row.experiment)

    def noted(run: Run, row: Row) -> Run:
        others = sorted({twin.name for twin in twins[row.experiment]} - {row.name})
        notes = (f"It is also the run of {', '.join(others)}.",) if others else ()
        return run.model_copy(update={"notes": notes})

    return [noted(run, row) for run, _, row in chosen]


def _listed(
    store: Store, selection: Selection, targets: Sequence[str]
) -> Iterator[tuple[Run, TrainingRecord, Row]]:
    """Yields each run once, under the first name that it has among the targets."""
    found, seen = [selection.rows(target) for target in targets] or [selection.rows(None)], set()
    for comparison in selection.headings:
        rows = list(dict.fromkeys(row for each in found for row in each.get(comparison, [])))
        sheet = selection.sheet(comparison, rows)
        for entry, row in zip(sheet.entries, rows, strict=True):
            for record in sorted(row.runs + row.replaced, key=lambda run: run.inputs.seed):
                if record.id not in seen:
                    seen.add(record.id)
                    yield run_of(record, entry, sheet, store), record, row

"""`run`: the main job."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ablations import catalogue
from ablations.errors import HarnessError
from ablations.specs.base import Frozen
from harness.analysis.comparison import Comparison, comparisons
from harness.reporting.sheet import Sheet, measured_sheet
from harness.reporting.wording import row_caveats
from harness.store.folder import DEFAULT_RESULTS, Store
from harness.store.records import CostRecord, SpeedRecord, TrainingRecord
from harness.store.results import ACCURACIES
from harness.tracking.publish import Tracking, publish
lazy from harness.sweep.request import Request, carry_out
lazy from harness.sweep.trainer import Done, weights_path

MOST_SEEDS = 1000


class Run(Frozen):
    """One variant at one seed. A figure that does not apply is None."""

    variant: str
    seed: int
    status: Literal["ok", "diverged", "failed"]
    reused: bool = False
    params: int | None = None
    macs: int | None = None
    images_per_s: float | None = None
    step_images_per_s: float | None = None
    train_images_per_s: float | None = None
    top1: float | None = None
    top5: float | None = None
    balanced_top1: float | None = None
    top1_ema: float | None = None
    noisy: bool | None = None
    weights: Path | None = None
    notes: tuple[str, ...] = ()
    error: str | None = None


@dataclass(frozen=True)
class Outcome:
    """The runs asked for, their table with any parents that were run before, and wandb's part.

    Under torchrun, only the first process gets any runs.
    """

    runs: list[Run]
    sheet: Sheet | None
    tracking: Tracking


def run(
    *targets: str,
    data: str | Path | None = None,
    protocol: str | Path | None = None,
    seeds: int = 1,
    settings: Sequence[str] = (),
    pretrained: bool = False,
    epochs: int | None = None,
    image_size: int | None = None,
    batch_size: int | None = None,
    device_batch: int | None = None,
    device: str = "cpu",
    precision: str = "auto",
    kernels: str = "auto",
    slurm: bool = False,
    sbatch: Sequence[str] = (),
    results: str | Path = DEFAULT_RESULTS,
    wandb: bool = True,
    progress: bool = True,
) -> Outcome:
    """Counts, times, trains and evaluates each variant at the seeds 0 to `seeds` - 1."""
    variants = catalogue.select(targets, settings)
    if not 1 <= seeds <= MOST_SEEDS:
        raise HarnessError(f"Impossible setting. seeds: must be 1 to {MOST_SEEDS} (got {seeds})")
    if sbatch and not slurm:
        raise HarnessError("--sbatch has no effect without --slurm.")
    store = Store(Path(results))
    store.check_writable(CostRecord, SpeedRecord, TrainingRecord)

    found = carry_out(
        Request(
            variants=variants,
            data=None if data is None else str(data),
            protocol=None if protocol is None else str(protocol),
            overrides={
                "epochs": epochs,
                "image_size": image_size,
                "batch_size": batch_size,
                "device_batch": device_batch,
            },
            seeds=seeds,
            pretrained=pretrained,
            device=device,
            precision=precision,
            kernels=kernels,
            sbatch=sbatch if slurm else None,
            store=store,
            progress=progress,
        )
    )
    records = [*found.earlier, *(done.record for done in found.done if done.record)]
    comparison = next(iter(comparisons(records, found.costs, found.speeds)), None)
    order = {variant.name: position for position, variant in enumerate(variants)}
    found.done.sort(key=lambda done: (order[done.job.label.variant], done.job.inputs.seed))
    runs = [_summary(done, comparison) for done in found.done]
    sheet = measured_sheet(comparison) if comparison else None
    tracking = publish([sheet], store.root, progress) if wandb and sheet else Tracking("disabled")
    return Outcome(runs, sheet, tracking)


def _summary(done: Done, comparison: Comparison | None) -> Run:

    name, seed, record = done.job.label.variant, done.job.inputs.seed, done.record
    if record is None or comparison is None:
        return Run(variant=name, seed=seed, status="failed", error=done.error)
    row = next(row for row in comparison.rows if row.label.variant == name)
    weights = weights_path(record.key)
    return Run.model_validate(
        {
            "variant": name,
            "seed": seed,
            "status": record.result.status,
            "reused": done.reused,
            **row.costs(),
            "train_images_per_s": record.result.train_images_per_s,
            **{accuracy: record.result.accuracy(accuracy) for accuracy in ACCURACIES},
            "weights": weights if weights.exists() else None,
            "notes": tuple(row_caveats(comparison, row)),
        }
    )

"""`run`: the main job."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ablations import catalogue, protocols
from ablations.errors import HarnessError
from ablations.specs.base import Frozen
from harness import plan
from harness.data.embedded import fashion_mnist_subset
from harness.records import CostRecord, SpeedInputs, SpeedRecord, TrainingRecord
from harness.reporting.comparison import Comparison, comparisons
from harness.store import DEFAULT_RESULTS, Store
from harness.tracking.publish import Tracking, publish
from harness.work import Work

MOST_SEEDS = 1000


class Run(Frozen):
    """One variant at one seed. A diverged run has no `top1`."""

    variant: str
    seed: int
    status: Literal["ok", "diverged"]
    reused: bool
    params: int
    macs: int
    images_per_s: float
    step_images_per_s: float
    train_images_per_s: float
    top1: float | None
    noisy: bool


@dataclass(frozen=True)
class Outcome:
    """The runs asked for, their table with any parents that were run before, and wandb's part."""

    runs: list[Run]
    comparison: Comparison
    tracking: Tracking


def run(
    *targets: str,
    protocol: str = "quick",
    seeds: int = 1,
    epochs: int | None = None,
    image_size: int | None = None,
    batch_size: int | None = None,
    device: str = "cpu",
    precision: str = "auto",
    results: str | Path = DEFAULT_RESULTS,
    wandb: bool = True,
    progress: bool = True,
) -> Outcome:
    """Counts, times, trains and evaluates each variant at the seeds 0 to `seeds` - 1."""
    variants = catalogue.select(targets)
    chosen = protocols.protocol(
        protocol, epochs=epochs, image_size=image_size, batch_size=batch_size
    )
    if not 1 <= seeds <= MOST_SEEDS:
        raise HarnessError(f"Impossible setting. seeds: must be 1 to {MOST_SEEDS} (got {seeds})")
    store = Store(Path(results))
    store.check_writable(CostRecord, SpeedRecord, TrainingRecord)
    data = fashion_mnist_subset()
    from harness.runtime import choose_runtime

    runtime = choose_runtime(device, precision)
    bench = runtime.bench(chosen.conditions.batch_size)
    parents = [parent for v in variants if (parent := catalogue.parent_of(v))]
    jobs = {
        v.name: [plan.training_inputs(v, chosen, data, runtime.precision, s) for s in range(seeds)]
        for v in (*variants, *parents)
    }
    timings = {
        name: SpeedInputs(network=each[0].network, bench=bench) for name, each in jobs.items()
    }

    # Reading all that is stored first means that a damaged record stops the run before it trains.
    costs = [r for each in timings.values() for r in store.find(CostRecord, each.network)]
    speeds = [r for each in timings.values() for r in store.find(SpeedRecord, each)]
    trainings = [
        record
        for name, each in jobs.items()
        for inputs in each
        for record in store.find(TrainingRecord, inputs)
        if record.label.variant == name
    ]
    work = Work(store, progress)
    networks = {variant.name: timings[variant.name].network for variant in variants}
    counted = work.costs_that_fit(networks, bench.batch_size, runtime)

    runs = []
    for variant in variants:
        cost = counted[variant.name]
        speed, _ = work.speed(variant.name, timings[variant.name], runtime)
        costs.append(cost)
        speeds.append(speed)
        for inputs in jobs[variant.name]:
            record, reused = work.training(plan.label(variant, chosen), inputs, data, runtime)
            trainings.append(record)
            runs.append(_summary(record, cost, speed, reused))
    (comparison,) = comparisons(trainings, costs, speeds)
    tracking = publish([comparison], store.root, progress) if wandb else Tracking("disabled")
    return Outcome(runs, comparison, tracking)


def _summary(record: TrainingRecord, cost: CostRecord, speed: SpeedRecord, reused: bool) -> Run:
    return Run(
        variant=record.label.variant,
        seed=record.inputs.seed,
        status=record.result.status,
        reused=reused,
        params=cost.result.params,
        macs=cost.result.macs,
        images_per_s=speed.images_per_s,
        step_images_per_s=speed.step_images_per_s,
        train_images_per_s=record.result.train_images_per_s,
        top1=record.result.top1,
        noisy=speed.result.noisy,
    )

"""A sweep from its jobs to its records: read what is stored, count, time, say the plan, train."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ablations.errors import ModelError
from harness.core.inputs import SpeedInputs
from harness.core.machine import Bench
from harness.core.network import Network
from harness.core.progress import each
from harness.core.text import counted
from harness.model.runtime import Runtime
from harness.store.records import CostRecord, SpeedRecord, TrainingRecord
from harness.sweep.plan import Job
from harness.sweep.speeds import speeds
from harness.sweep.trainer import Done, displaced, stored
from harness.sweep.work import Work

log = logging.getLogger(__name__)


@dataclass
class SweepResult:
    """All that one comparison is made of."""

    done: list[Done] = field(default_factory=list)
    earlier: list[TrainingRecord] = field(default_factory=list)  # parents that were not asked for
    costs: list[CostRecord] = field(default_factory=list)
    speeds: list[SpeedRecord] = field(default_factory=list)


def sweep(
    work: Work,
    jobs: list[Job],
    parents: list[Job],
    runtime: Runtime | None,
    workers: int,
    launch: Callable[[list[Job]], Iterable[Done]],
) -> SweepResult:
    """`runtime` is None where the jobs run on other machines, which then time them too."""
    store, found = work.store, SweepResult()
    bench = runtime.bench(jobs[0].inputs.conditions.device_batch) if runtime else None
    # Reading all that is stored first means that a damaged record stops the sweep before it trains.
    for network in dict.fromkeys(job.inputs.network for job in (*jobs, *parents)):
        found.costs += store.find(CostRecord, network)
        if bench:
            found.speeds += store.find(SpeedRecord, SpeedInputs(network=network, bench=bench))
    if bench is None:
        found.speeds += store.scan(SpeedRecord)
    for job in parents:
        records = store.find(TrainingRecord, job.inputs)
        found.earlier += [record.model_copy(update={"label": job.label}) for record in records[:1]]
    one_of_each = {job.label.variant: job for job in jobs}
    reclaim = {name: displaced(store, job) for name, job in one_of_each.items()}
    reused = [stored(store, job, reclaim[job.label.variant]) for job in jobs]
    found.done += filter(None, reused)
    pending = [job for job, done in zip(jobs, reused, strict=True) if done is None]

    networks = {name: job.inputs.network for name, job in one_of_each.items()}
    size = f"{counted(len(jobs), 'run')} of {counted(len(networks), 'variant')}"
    log.info("Plan: %s, %d stored already.", size, len(found.done))
    faults = _measure(work, networks, runtime, bench, found)
    found.done += [
        Done(job, error=faults[job.label.variant]) for job in pending if job.label.variant in faults
    ]
    if pending := [job for job in pending if job.label.variant not in faults]:
        if runtime:
            log.info(
                "Training %s: %s.",
                counted(len(pending), "run"),
                _estimate(pending, found.speeds, workers),
            )
        for number, done in enumerate(launch(pending), start=1):
            log.info("[%d/%d] %s: %s", number, len(pending), done.job, _ending(done))
            found.done.append(done)
            found.speeds += filter(None, [done.speed])
    return found


def _measure(
    work: Work,
    networks: dict[str, Network],
    runtime: Runtime | None,
    bench: Bench | None,
    found: SweepResult,
) -> dict[str, str]:
    """Timing comes before training, while the machine is idle. Returns faults by variant."""
    faults: dict[str, str] = {}

    @contextmanager
    def noting_a_fault(name: str) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            log.warning("%s", error)
            faults[name] = str(error).removeprefix(f"{name}: ")

    for name, network in each("Counting", networks.items(), work.progress):
        with noting_a_fault(name):
            if runtime and bench:
                found.costs.append(work.cost_that_fits(name, network, bench.batch_size, runtime))
            else:
                found.costs.append(work.cost(name, network)[0])
    if runtime and bench:
        sound = {name: network for name, network in networks.items() if name not in faults}
        timed = speeds(work, sound, bench, runtime, guard=noting_a_fault)
        found.speeds += [record for record, _ in timed.values()]
    return faults


def _estimate(jobs: list[Job], timed: list[SpeedRecord], workers: int) -> str:
    speed_of = {record.inputs.network: record for record in timed}
    seconds = []
    for job in jobs:
        inputs, speed = job.inputs, speed_of[job.inputs.network]
        training = inputs.data.train_images / speed.step_images_per_s
        seconds.append(inputs.epochs * (training + inputs.data.test_images / speed.images_per_s))
    total = sum(seconds) / workers
    amount, unit = next((total / size, u) for size, u in _UNITS if total >= 2 * size or size == 1)
    return f"about {amount:,.0f} {unit} at the speed of stock kernels"


_UNITS = ((86400, "days"), (3600, "hours"), (60, "minutes"), (1, "seconds"))


def _ending(done: Done) -> str:
    if done.record is None:
        return f"failed. {done.error}"
    top1 = done.record.result.top1
    return "diverged" if top1 is None else f"top-1 {top1:.2f}"

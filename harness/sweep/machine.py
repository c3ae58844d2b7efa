"""This machine as the place of a sweep: what fits, its timings, and its executor."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch

from ablations.errors import HarnessError
from harness.core.inputs import TrainingInputs
from harness.core.memo import runs_as_on_disk
from harness.core.network import Network
from harness.core.text import counted
from harness.measure.memory import require_memory, training_bytes
from harness.model.runtime import Runtime, choose_kernels
from harness.store.records import SpeedRecord
from harness.store.rows import RowRecord
from harness.sweep import estimate
from harness.sweep.jobs import Executor
from harness.sweep.local import LocalExecutor
from harness.sweep.prepare import Prepared
from harness.sweep.request import Sweep
from harness.sweep.serve import Setup
from harness.sweep.slots import Process, Slots, data_bytes, plan_slots, usable_cores
from harness.sweep.speeds import Guard, speeds
from harness.sweep.trainer import Trainer
from harness.sweep.work import Work
from harness.sweep.workers import Workers
from harness.train.distributed import World

log = logging.getLogger(__name__)

_SECONDS_TO_REPAY_WORKERS = 15  # of training, since each first has to import torch
_IMAGES_TO_REPAY_WORKERS = 100_000  # a guess at the same, before anything is timed
_MOST_EARLY_WORKERS = 4  # which fit in any memory


@dataclass(frozen=True)
class ThisMachine:
    devices: list[torch.device]
    runtime: Runtime  # of the first
    jobs: int | None
    work: Work
    world: World
    workers: Workers

    @property
    def name(self) -> str:
        machine, distinct = self.runtime.machine(), dict.fromkeys(map(str, self.devices))
        return f"{', '.join(distinct)} ({machine.gpu or machine.cpu})"

    def start_workers(self, sweep: Sweep) -> None:
        """Lets workers start up beside the counting, if the sweep is new and not brief."""
        runs, cores = len(sweep.plans) * len(sweep.seeds), usable_cores()
        images = runs * sweep.plans[0].inputs.epochs * len(sweep.data.train)
        count = min(runs, self.jobs or runs, cores, _MOST_EARLY_WORKERS)
        if self.world.size == 1 and count > 1 and images > _IMAGES_TO_REPAY_WORKERS:
            stored = {
                (r.label.variant, r.inputs.shared_key) for r in self.work.store.scan(RowRecord)
            }
            if any((plan.name, plan.inputs.shared_key) not in stored for plan in sweep.plans):
                self.workers.start_early(count)

    def require_room(self, name: str, inputs: TrainingInputs, sweep: Sweep) -> None:
        """Refuses a run that cannot fit in the device's memory together with its images."""
        network, batch, runtime = inputs.network, inputs.device_batch, self.runtime
        cost = self.work.cost_that_fits(name, network, batch, runtime)
        size = training_bytes(cost, batch, runtime.precision)
        size += data_bytes(sweep.data, network.image_size)
        require_memory(f"A training step of {name}, with its data,", size, runtime.device)

    def time(
        self, networks: dict[str, Network], batch_size: int, guard: Guard
    ) -> dict[str, SpeedRecord]:
        self.workers.wait_until_idle()
        return speeds(self.work, networks, self.runtime.bench(batch_size), self.runtime, guard)[0]

    def executor(self, sweep: Sweep, found: Prepared, runs: Mapping[str, float]) -> Executor:
        seconds = estimate.seconds(found.rows, runs, found.speeds)
        slots = self._slots(sweep, found, sum(runs.values()), seconds)
        if seconds:
            at_once = min(slots.count, math.ceil(sum(runs.values())))
            log.info(
                "Training %s at a time takes about %s at the speed of stock kernels.",
                counted(at_once, "run"),
                estimate.duration(seconds / min(at_once, len(set(self.devices)))),
            )
        # As a worker chooses them, with the threads of a run.
        kernels = choose_kernels(sweep.assignment.kernels, self.runtime.device.type, slots.threads)
        runtime = replace(self.runtime, kernels=kernels)
        trainer = Trainer(self.work.store, sweep.data, runtime, self.work.progress, self.world)
        return LocalExecutor(
            trainer, self.workers, Setup(sweep.assignment, slots, self.work.progress)
        )

    def _slots(self, sweep: Sweep, found: Prepared, runs: float, seconds: float) -> Slots:
        alone = Slots((Process(self.runtime.device, 1),), torch.get_num_threads())
        if self.world.size > 1 or not found.rows:
            return alone
        if not runs_as_on_disk():
            if (self.jobs or 1) > 1:
                raise HarnessError(
                    "The models or the training code were changed in this program, and a worker"
                    " would not see that. Leave out --jobs."
                )
            return alone
        rows = [(row.inputs, self.work.cost(row.inputs.network)[0]) for row in found.rows.values()]
        slots = plan_slots(
            rows, len(sweep.seeds), sweep.data, self.devices, self.runtime, self.jobs
        )
        asked = self.jobs or len(self.devices) > len(set(self.devices))
        if runs <= 1 or (seconds < _SECONDS_TO_REPAY_WORKERS and not asked):
            return replace(alone, threads=slots.threads)
        return slots

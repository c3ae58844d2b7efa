"""The micro-batches of a step, on the path that the run's speed-ups make."""

import logging
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from harness.accelerate import accelerate, choose_speedups
from harness.accelerate.trial import objection, twin_of
from harness.core.inputs import TrainingInputs
from harness.core.machine import Speedup
from harness.data.batches import Batch
from harness.model.runtime import Runtime
from harness.train.distributed import World
from harness.train.step import add_gradients, random_batch
lazy from harness.accelerate.cuda.graph import CapturedPass

log = logging.getLogger(__name__)

SETTLING_STEPS = 10
# These fix BatchNorm's momentum, so they wait until it has settled.
_FREEZING: set[Speedup] = {"compiled", "graph"}


class MicroBatches:
    """Runs a model forward and backward. `speedups` are those that passed the check."""

    def __init__(
        self, model: nn.Module, inputs: TrainingInputs, runtime: Runtime, world: World
    ) -> None:
        self._model, self._inputs, self._runtime, self._world = model, inputs, runtime, world
        self._mine = range(world.rank, inputs.batch_size // inputs.device_batch, world.size)
        self._wrapped = world.wrap(model)
        self._pass = partial(
            add_gradients,
            runtime=runtime,
            label_smoothing=inputs.recipe.label_smoothing,
            micro_batches=len(self._mine),
        )
        self._run: Callable[[Batch], Tensor] = partial(self._pass, self._wrapped)
        self.speedups = self._checked(choose_speedups(model, inputs, runtime, world.size))
        self._in_use: set[Speedup] = set()
        norms = [module for module in model.modules() if isinstance(module, _BatchNorm)]
        from_scratch = inputs.initial_weights is None
        self._momenta = {norm: norm.momentum for norm in norms if norm.momentum and from_scratch}

    def get_ready(self, step: int) -> None:
        """Applies the speed-ups that are due, so that no timed step compiles or captures."""
        if step <= SETTLING_STEPS:
            self._settle_batchnorm(step)
        due = set(self.speedups) - (_FREEZING if step < SETTLING_STEPS else set())
        if due == self._in_use:
            return
        accelerate(self._model, due - self._in_use)
        self._in_use = due
        if not due & _FREEZING:
            return  # the check has built the kernels
        network, images = self._inputs.network, self._inputs.device_batch
        with twin_of(self._model, self._inputs, self._runtime) as twin:  # for the warm-up
            accelerate(twin, due)
            self._random_pass(twin, images)
        if "graph" in due:
            example = random_batch(network, images, self._runtime.device)
            self._run = CapturedPass(self._model, self._run, example, network.classes)

    def add_gradients(self, step: int, batches: Iterator[Batch]) -> Tensor:
        """Adds the gradients of this process's micro-batches, and returns the step's loss."""
        loss, world = torch.zeros((), device=self._runtime.device), self._world
        for number in self._mine:
            batch = next(batches)
            # Drop path and dropout then depend on neither a restart nor the number of processes.
            key = np.random.SeedSequence([self._inputs.seed, step, number])
            self._runtime.seed(int(key.generate_state(1)[0]))
            with nullcontext() if number == self._mine[-1] else world.no_sync(self._wrapped):
                loss += self._run(batch)
        return world.all_reduce(loss) / world.size

    def _checked(self, speedups: tuple[Speedup, ...]) -> tuple[Speedup, ...]:
        """Returns the speed-ups, or none if on any process their kernels fail the check."""
        kernels = set(speedups) - _FREEZING
        if not kernels:
            return speedups
        reason = objection(self._model, kernels, self._inputs, self._runtime, self._random_pass)
        objections = torch.tensor(float(reason is not None), device=self._runtime.device)
        if not self._world.all_reduce(objections):
            return speedups
        if self._world.is_main:
            reason = reason or "The tuned kernels failed their check in another process"
            log.info("%s, so the model trains on stock kernels.", reason)
        return ()

    def _random_pass(self, model: nn.Module, images: int) -> None:
        self._pass(model, random_batch(self._inputs.network, images, self._runtime.device))

    def _settle_batchnorm(self, step: int) -> None:
        """Gives the first steps a plain mean, so that the initial statistics leave no trace.

        Otherwise a variance of 1 outweighs a true one of 0.001 for some 70 steps, and a short run
        scores at chance however well it has learned.
        """
        for norm, momentum in self._momenta.items():
            norm.momentum = max(momentum, 1 / (step + 1)) if step < SETTLING_STEPS else momentum

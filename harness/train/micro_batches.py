"""The micro-batches of a step, on the path that the run's speed-ups make."""

import logging
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from harness.accelerate import accelerate, choose_speedups, discard
from harness.accelerate.trial import objection, twin_of
from harness.core.digest import digest
from harness.core.inputs import TrainingInputs
from harness.core.machine import Speedup
from harness.data.batches import Batch
from harness.model.runtime import Runtime
from harness.train.distributed import World
from harness.train.step import add_gradients, random_batch
lazy from harness.accelerate.cuda.graph import Graphs
lazy from harness.accelerate.cuda.replayable import side_effect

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
        self.graphs: Graphs | None = None
        self._in_use: set[Speedup] = set()
        self._has_run = False
        self.speedups = self._checked(choose_speedups(model, inputs, runtime, world.size))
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
        if "compiled" in due or not self._has_run:  # else the steps so far were a warm-up
            with twin_of(self._model, self._inputs, self._runtime) as twin:
                accelerate(twin, due)
                self._random_pass(twin, images)
        if "graph" in due:
            example = random_batch(network, images, self._runtime.device)
            run = partial(self._pass, self._model)
            self.graphs = Graphs(self._model, run, example, network.classes)

    def close(self) -> None:
        """Frees what the speed-ups hold."""
        if self.graphs:
            self.graphs.close()
        discard(self._model)

    def add_gradients(self, step: int, batches: Iterator[Batch]) -> Tensor:
        """Adds the gradients of this process's micro-batches, and returns the step's loss."""
        loss, world = torch.zeros((), device=self._runtime.device), self._world
        run = self.graphs.add_gradients if self.graphs else partial(self._pass, self._wrapped)
        for number in self._mine:
            batch = next(batches)
            # Drop path and dropout then depend on neither a restart nor the number of processes.
            key = np.random.SeedSequence([self._inputs.seed, step, number])
            self._runtime.seed(int(key.generate_state(1)[0]))
            with nullcontext() if number == self._mine[-1] else world.no_sync(self._wrapped):
                loss += run(batch)
        self._has_run = True
        return world.all_reduce(loss) / world.size

    def _checked(self, speedups: tuple[Speedup, ...]) -> tuple[Speedup, ...]:
        """Returns the speed-ups, less those that fail their check in any process."""
        trial = self._model, self._inputs, self._runtime, self._random_pass
        kernels, passed = set(speedups) - _FREEZING, set(speedups)
        if kernels and self._fails("trains on stock kernels", partial(objection, kernels, *trial)):
            passed -= {*kernels, "compiled"}  # which also needs Triton to work
        if passed & _FREEZING and self._fails("runs as written", partial(side_effect, *trial)):
            passed -= _FREEZING
        return tuple(name for name in speedups if name in passed)

    def _fails(self, outcome: str, check: Callable[[], str | None]) -> bool:
        """Makes a check, once for all runs of a built-in network, and says if it fails."""
        inputs, known = self._inputs, self._runtime.objections
        key = digest([outcome, inputs.at_seed(0).at_rate(1.0, 0.0).key])
        if key not in known or not inputs.network.built_in:
            known[key] = check()
        failed = self._world.any(known[key] is not None)
        if failed and self._world.is_main:
            reason = known[key] or "A speed-up failed its check in another process"
            log.info("%s, so the model %s.", reason, outcome)
        return failed

    def _random_pass(self, model: nn.Module, images: int) -> None:
        self._pass(model, random_batch(self._inputs.network, images, self._runtime.device))

    def _settle_batchnorm(self, step: int) -> None:
        """Gives the first steps a plain mean, so that the initial statistics leave no trace.

        Otherwise a variance of 1 outweighs a true one of 0.001 for some 70 steps, and a short run
        scores at chance however well it has learned.
        """
        for norm, momentum in self._momenta.items():
            norm.momentum = max(momentum, 1 / (step + 1)) if step < SETTLING_STEPS else momentum

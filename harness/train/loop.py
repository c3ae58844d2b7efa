"""One training run, from a seed or a checkpoint to its learning curves."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

from torch import nn

from harness.core.inputs import TrainingInputs
from harness.core.preprocessing import Preprocessing
from harness.core.progress import task
from harness.data.batches import Batches
from harness.data.dataset import Dataset
from harness.model.freezing import train_mode
from harness.model.networks import instantiate
from harness.model.runtime import Runtime
from harness.model.weights import Weights
from harness.store.results import Epoch, Training
from harness.train.distributed import SINGLE_PROCESS, World
from harness.train.evaluate import Score, evaluate
from harness.train.micro_batches import MicroBatches
from harness.train.optimizer import learning_rate
from harness.train.state import Checkpoint, State
from harness.train.view import view_for

log = logging.getLogger(__name__)

_FEW_PIXELS = 2**20  # in a batch: a GPU scores it faster than the host launches the kernels


def train(
    inputs: TrainingInputs,
    data: Dataset,
    runtime: Runtime,
    start: Weights | None = None,
    checkpoint: Checkpoint | None = None,
    world: World = SINGLE_PROCESS,
    title: str | None = None,
) -> tuple[Training, State]:
    """Trains the network of `inputs`, from scratch or from `start`. A title shows progress."""
    build = partial(instantiate, inputs.network, runtime.device, inputs.recipe, start)
    return fit(build, inputs, data, runtime, view_for(inputs, start), checkpoint, world, title)


def fit(
    build: Callable[[], nn.Module],
    inputs: TrainingInputs,
    data: Dataset,
    runtime: Runtime,
    view: Preprocessing,
    checkpoint: Checkpoint | None = None,
    world: World = SINGLE_PROCESS,
    title: str | None = None,
) -> tuple[Training, State]:
    """Trains a model and scores it after each epoch. It stops there if a loss is not finite."""
    device, visible = runtime.device, title is not None
    per_epoch = inputs.steps_per_epoch
    steps = inputs.epochs * per_epoch

    def score(model: nn.Module) -> Score:
        size = inputs.device_batch
        if runtime.on_gpu and size * view.image_size**2 <= _FEW_PIXELS:
            size *= 4  # which still takes less memory than a training step
        batches = held_out.in_order(size, world.shard)
        return evaluate(model, batches, inputs.network.classes, runtime, world)

    with runtime.session(inputs.seed), ExitStack() as stack:
        training = Batches(data.train, True, view, device, visible)
        held_out = Batches(data.test, False, view, device, visible)
        advance = stack.enter_context(task(title or "", visible))
        model = build()
        state = State(model, inputs.recipe, device, runtime.precision)
        if snapshot := world.broadcast(checkpoint and checkpoint.read()):
            state.restore(snapshot)
            if world.is_main:
                log.info("Resuming at step %d of %d.", state.step, steps)
        micro_batches = stack.enter_context(closing(MicroBatches(model, inputs, runtime, world)))
        resumed_at, by_class = state.step, None
        state.speedups.update(micro_batches.speedups)
        state.shared |= runtime.shared
        for epoch in range(len(state.epochs), inputs.epochs):
            train_mode(model)
            batches = training.shuffled(inputs, epoch, state.step - epoch * per_epoch, world.shard)
            started = time.perf_counter() - state.epoch_s
            while state.step < (epoch + 1) * per_epoch:
                paused = time.perf_counter()
                micro_batches.get_ready(state.step)
                started += time.perf_counter() - paused
                loss = micro_batches.add_gradients(state.step, batches)
                rate = learning_rate(inputs.recipe, state.step, steps)
                state.take_step(rate, loss, micro_batches.graphs)
                if runtime.stream:
                    runtime.stream.end_step()
                state.epoch_s = time.perf_counter() - started
                if checkpoint and checkpoint.is_due:
                    runtime.synchronise()
                    checkpoint.save(state)
                advance((state.step - resumed_at) / (steps - resumed_at))
            runtime.synchronise()
            state.epoch_s = time.perf_counter() - started
            train_loss, raw = float(state.loss_sum) / per_epoch, score(model)
            if not math.isfinite(train_loss + raw.loss):
                break
            if state.step == steps:
                by_class = raw.by_class(data.classes, world)
            state.end_epoch(
                Epoch(
                    train_loss=train_loss,
                    test_loss=raw.loss,
                    top1=raw.top1,
                    top5=raw.top5,
                    balanced_top1=raw.balanced_top1,
                    top1_ema=None if state.ema is None else score(state.ema).top1,
                    learning_rate=learning_rate(inputs.recipe, state.step - 1, steps),
                    train_s=state.epoch_s,
                )
            )
            # Only an epoch that is saved is shown live, so a resumed run never contradicts it.
            is_long = checkpoint and state.epochs[-1].train_s >= checkpoint.interval_s
            if checkpoint and is_long and state.step < steps:
                checkpoint.save(state)
    total_s = state.epoch_s + sum(epoch.train_s for epoch in state.epochs)
    result = Training(
        status="ok" if len(state.epochs) == inputs.epochs else "diverged",
        epochs=tuple(state.epochs),
        train_images_per_s=None if state.shared else state.step * inputs.batch_size / total_s,
        machine=runtime.machine(),
        mode=runtime.mode("tuned" if state.speedups else "stock"),
        speedups=tuple(sorted(state.speedups)),
        processes=world.size,
        by_class=by_class,
    )
    return result, state

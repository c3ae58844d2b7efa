"""One training run, from a seed or a checkpoint to its learning curves."""

import logging
import math
import time
from collections.abc import Callable
from functools import partial

from torch import nn

from harness.accelerate import discard
from harness.core.inputs import TrainingInputs
from harness.core.preprocessing import Preprocessing
from harness.core.progress import task
from harness.data.batches import Batches
from harness.data.dataset import Dataset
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
    training = Batches(data.train, True, view, device, visible)
    held_out = Batches(data.test, False, view, device, visible)
    per_epoch = inputs.steps_per_epoch
    steps = inputs.epochs * per_epoch

    def score(model: nn.Module) -> Score:
        batches = held_out.in_order(inputs.device_batch, world.shard)
        return evaluate(model, batches, inputs.network.classes, device, world)

    with runtime.session(inputs.seed), task(title or "", visible) as advance:
        model = build()
        state = State(model, inputs.recipe, device, runtime.precision)
        if snapshot := world.broadcast(checkpoint and checkpoint.read()):
            state.restore(snapshot)
            if world.is_main:
                log.info("Resuming at step %d of %d.", state.step, steps)
        micro_batches, resumed_at = MicroBatches(model, inputs, runtime, world), state.step
        state.speedups.update(micro_batches.speedups)
        for epoch in range(len(state.epochs), inputs.epochs):
            model.train()
            batches = training.shuffled(inputs, epoch, state.step - epoch * per_epoch, world.shard)
            started = time.perf_counter() - state.epoch_s
            while state.step < (epoch + 1) * per_epoch:
                paused = time.perf_counter()
                micro_batches.get_ready(state.step)
                started += time.perf_counter() - paused
                loss = micro_batches.add_gradients(state.step, batches)
                state.take_step(learning_rate(inputs.recipe, state.step, steps), loss)
                state.epoch_s = time.perf_counter() - started
                if checkpoint:
                    checkpoint.save_if_due(state)
                advance((state.step - resumed_at) / (steps - resumed_at))
            train_loss = float(state.loss_sum) / per_epoch  # waits for the device
            state.epoch_s = time.perf_counter() - started
            raw = score(model)
            if not math.isfinite(train_loss + raw.loss):
                break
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
    discard(model)
    total_s = state.epoch_s + sum(epoch.train_s for epoch in state.epochs)
    result = Training(
        status="ok" if len(state.epochs) == inputs.epochs else "diverged",
        epochs=tuple(state.epochs),
        train_images_per_s=state.step * inputs.batch_size / total_s,
        machine=runtime.machine(),
        mode=runtime.mode("tuned" if state.speedups else "stock"),
        speedups=tuple(sorted(state.speedups)),
        processes=world.size,
    )
    return result, state

"""One training run, from a seed or a checkpoint to its learning curves."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from harness.accelerate import accelerate
from harness.data.batches import Batch, Batches
from harness.data.dataset import Dataset
from harness.data.preprocessing import Preprocessing
from harness.networks import instantiate
from harness.progress import task
from harness.records import Epoch, Training, TrainingInputs
from harness.runtime import Runtime
from harness.train.evaluate import Score, evaluate
from harness.train.optimizer import learning_rate
from harness.train.state import Checkpoint, State
from harness.train.step import add_gradients
from harness.train.team import SOLO, Team
from harness.weights import Weights

log = logging.getLogger(__name__)

_SETTLING_STEPS = 10


def view_for(inputs: TrainingInputs, start: Weights | None) -> Preprocessing:
    """Released weights keep their own normalisation."""
    return ((start and start.preprocessing) or Preprocessing()).under(inputs.conditions)


def train(
    inputs: TrainingInputs,
    data: Dataset,
    runtime: Runtime,
    start: Weights | None = None,
    checkpoint: Checkpoint | None = None,
    team: Team = SOLO,
    title: str | None = None,
) -> tuple[Training, State]:
    """Scores after each epoch, and stops there if a loss is not finite. A title shows progress."""
    view, device, visible = view_for(inputs, start), runtime.device, title is not None
    training = Batches(data.train, True, view, device, visible)
    held_out = Batches(data.test, False, view, device, visible)
    per_epoch = inputs.steps_per_epoch
    steps = inputs.epochs * per_epoch

    def score(model: nn.Module) -> Score:
        batches = held_out.in_order(inputs.device_batch, team.share)
        return evaluate(model, batches, inputs.network.classes, device, team)

    with runtime.session(inputs.seed), task(title or "", visible) as advance:
        model = instantiate(inputs.network, device, inputs.recipe, start)
        kernels = accelerate(model, device)
        state = State(model, inputs.recipe, device)
        if snapshot := team.announce(checkpoint and checkpoint.read()):
            state.restore(snapshot)
            if team.leads:
                log.info("Resuming at step %d of %d.", state.step, steps)
        momenta = {
            m: m.momentum for m in model.modules() if isinstance(m, _BatchNorm) and m.momentum
        }
        wrapped, resumed_at = team.wrap(model), state.step
        for epoch in range(len(state.epochs), inputs.epochs):
            wrapped.train()
            batches = training.shuffled(inputs, epoch, state.step - epoch * per_epoch, team.share)
            started = time.perf_counter() - state.epoch_s
            while state.step < (epoch + 1) * per_epoch:
                if start is None and state.step <= _SETTLING_STEPS:
                    _settle_batchnorm(momenta, state.step)
                _step(inputs, state, wrapped, batches, runtime, team)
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
    total_s = state.epoch_s + sum(epoch.train_s for epoch in state.epochs)
    result = Training(
        status="ok" if len(state.epochs) == inputs.epochs else "diverged",
        epochs=tuple(state.epochs),
        train_images_per_s=state.step * inputs.batch_size / total_s,
        machine=runtime.machine(),
        mode=runtime.mode(kernels),
        processes=team.size,
    )
    return result, state


def _settle_batchnorm(momenta: dict[_BatchNorm, float], step: int) -> None:
    """The first steps take a plain mean, so that the made-up starting statistics leave no trace.

    Otherwise a variance of 1 outweighs a true one of 0.001 for some 70 steps, and a short run
    scores at chance however well it has learned.
    """
    for norm, momentum in momenta.items():
        norm.momentum = max(momentum, 1 / (step + 1)) if step < _SETTLING_STEPS else momentum


def _step(
    inputs: TrainingInputs,
    state: State,
    wrapped: nn.Module,
    batches: Iterator[Batch],
    runtime: Runtime,
    team: Team,
) -> None:
    """Adds up the gradients of this process's passes, then updates the weights."""
    mine = range(team.rank, inputs.batch_size // inputs.device_batch, team.size)
    loss = torch.zeros((), device=runtime.device)
    for number in mine:
        batch = next(batches)
        # Drop path and dropout then depend on neither a restart nor the number of processes.
        runtime.seed(
            int(np.random.SeedSequence([inputs.seed, state.step, number]).generate_state(1)[0])
        )
        with nullcontext() if number == mine[-1] else team.holding_gradients(wrapped):
            loss += add_gradients(wrapped, batch, runtime, inputs.recipe.label_smoothing, len(mine))
    rate = learning_rate(inputs.recipe, state.step, inputs.epochs * inputs.steps_per_epoch)
    state.take_step(rate, team.add_up(loss) / team.size)

"""One training run, from a seed to its learning curves."""

import math
import time

import torch

from ablations.models import build
from harness.accelerate import accelerate
from harness.data.batches import Batches
from harness.data.dataset import Dataset
from harness.progress import Advance, ignore
from harness.records import Epoch, Training, TrainingInputs
from harness.runtime import Runtime
from harness.train.evaluate import evaluate
from harness.train.optimizer import learning_rate, make_optimizer
from harness.train.step import train_step


def train(
    inputs: TrainingInputs, data: Dataset, runtime: Runtime, advance: Advance = ignore
) -> Training:
    """Evaluates after each epoch, and stops there if a loss is not finite."""
    recipe, conditions = inputs.recipe, inputs.conditions
    batches = Batches(data, conditions.image_size, conditions.batch_size, runtime.device)
    steps = conditions.epochs * batches.steps_per_epoch
    epochs: list[Epoch] = []
    step, total_s = 0, 0.0
    with runtime.session(inputs.seed):
        model = runtime.place(build(inputs.network.model, inputs.network.classes, recipe))
        kernels = accelerate(model, runtime.device)
        optimizer = make_optimizer(model, recipe)
        for epoch in range(conditions.epochs):
            model.train()
            loss_sum = torch.zeros((), device=runtime.device)
            started = time.perf_counter()
            for batch in batches.train(recipe, inputs.seed, epoch):
                rate = learning_rate(recipe, step, steps)
                for group in optimizer.param_groups:
                    group["lr"] = rate
                loss_sum += train_step(model, optimizer, batch, runtime, recipe.label_smoothing)
                step += 1
                advance(step / steps)
            train_loss = float(loss_sum) / batches.steps_per_epoch  # waits for the device
            train_s = time.perf_counter() - started
            total_s += train_s
            score = evaluate(model, batches.test())
            if not math.isfinite(train_loss + score.loss):
                break
            epochs.append(
                Epoch(
                    train_loss=train_loss,
                    test_loss=score.loss,
                    top1=score.top1,
                    learning_rate=rate,
                    train_s=train_s,
                )
            )
    return Training(
        status="ok" if len(epochs) == conditions.epochs else "diverged",
        epochs=tuple(epochs),
        train_images_per_s=step * conditions.batch_size / total_s,
        machine=runtime.machine(),
        mode=runtime.mode(kernels),
    )

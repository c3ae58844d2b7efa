"""A recipe's optimizer and learning-rate schedule."""

import math

import torch
from torch import nn

from ablations.specs.recipe import Recipe


def make_optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    decayed: list[nn.Parameter] = []
    exempt: list[nn.Parameter] = []
    for parameter in model.parameters():
        decays = parameter.ndim > 1 or recipe.decay_norms_and_biases
        (decayed if decays else exempt).append(parameter)
    groups = [
        {"params": decayed, "weight_decay": recipe.weight_decay},
        {"params": exempt, "weight_decay": 0.0},
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, recipe.learning_rate, recipe.momentum, fused=True)
    return torch.optim.AdamW(groups, recipe.learning_rate, (recipe.momentum, 0.999), fused=True)


def learning_rate(recipe: Recipe, step: int, steps: int) -> float:
    """The rate for `step`, counted from 0, of a run of `steps`."""
    warmup = int(recipe.warmup_share * steps)
    if step < warmup:
        return recipe.learning_rate * (step + 1) / warmup
    if recipe.schedule == "thirds":
        return recipe.learning_rate * 0.1 ** (3 * step // steps)
    remaining = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
    floor = recipe.final_learning_rate
    return floor + (recipe.learning_rate - floor) * remaining

"""A recipe's optimizer and learning-rate schedule."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase

import torch
from torch import nn

from ablations.errors import ModelError
from ablations.models.transformer import POSITION_TABLE
from ablations.specs.recipe import Recipe
from harness.core.machine import Precision
from harness.model.head import new_head
from harness.model.stages import layers_above
lazy from harness.train.muon import Muon, hidden_matrices

_CLASS_TOKEN = re.compile(r"(^|_)(cls|class)(_?emb[a-z]*)?$|tokens?$")


def make_optimizer(
    model: nn.Module, recipe: Recipe, precision: Precision = "fp32"
) -> torch.optim.Optimizer:
    """Returns the recipe's optimizer. A group's `lr_scale` multiplies the schedule's rate."""
    if recipe.base != "finetune" and (recipe.head_rate_factor, recipe.head_init_scale) != (1, 1):
        raise ModelError(
            "head_rate_factor and head_init_scale act only in fine-tuning. Give it `weights`."
        )
    exempt, head = set(_never_decayed(model)), set(new_head(model))
    matrices = hidden_matrices(model) if recipe.optimizer == "muon" else set()
    above = layers_above(model) if recipe.layer_decay < 1 else {}
    members: defaultdict[tuple[bool, float, bool], list[nn.Parameter]] = defaultdict(list)
    for parameter in model.parameters():
        decays = parameter not in exempt and (parameter.ndim > 1 or recipe.decay_norms_and_biases)
        decayed = recipe.layer_decay ** above.get(parameter, 0)
        scale = recipe.head_rate_factor if parameter in head else decayed
        members[decays, scale, parameter in matrices].append(parameter)
    groups = [
        {
            "params": parameters,
            "weight_decay": recipe.weight_decay if decays else 0.0,
            "lr": recipe.learning_rate * scale,
            "lr_scale": scale,
            "orthogonal": orthogonal,
        }
        for (decays, scale, orthogonal), parameters in members.items()
    ]
    betas = recipe.momentum, 0.999
    if recipe.optimizer == "adamw":
        return torch.optim.AdamW(groups, recipe.learning_rate, betas, fused=True)
    if recipe.optimizer == "muon":
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        return Muon(groups, recipe.learning_rate, betas, fused=True, dtype=dtype)
    optimizer = torch.optim.SGD(groups, recipe.learning_rate, recipe.momentum, fused=True)
    if recipe.momentum:
        optimizer.register_step_pre_hook(_start_momentum)
    return optimizer


def _never_decayed(model: nn.Module) -> Iterator[nn.Parameter]:
    """Yields position tables, class tokens, and what any module's `no_weight_decay()` names."""
    for path, module in model.named_modules():
        for name, parameter in module.named_parameters(recurse=False):
            known_as = path.rpartition(".")[2] if isinstance(module, nn.Embedding) else name
            if POSITION_TABLE.search(known_as.lower()) or _CLASS_TOKEN.search(known_as.lower()):
                yield parameter
        # As in timm, a name may hold wildcards. Keywords are the convention of Swin's authors.
        patterns = [f"*{word}*" for word in getattr(module, "no_weight_decay_keywords", tuple)()]
        for name in getattr(module, "no_weight_decay", tuple)():
            patterns += [name, f"{name}.*"]
        if patterns:
            for name, parameter in module.named_parameters(remove_duplicate=False):
                if any(fnmatchcase(name, pattern) for pattern in patterns):
                    yield parameter


def _start_momentum(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Gives a parameter zero momentum at its first gradient.

    Fused SGD makes the buffers only if no parameter has one yet, and fails on a latecomer.
    """
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.grad is not None and not optimizer.state[parameter]:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def learning_rate(recipe: Recipe, step: int, steps: int) -> float:
    """Returns the rate for `step`, counted from 0, of a run of `steps`."""
    warmup = int(recipe.warmup_share * steps)
    if step < warmup:
        return recipe.learning_rate * (step + 1) / warmup
    if recipe.schedule == "thirds":
        return recipe.learning_rate * 0.1 ** (3 * step // steps)
    remaining = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
    floor = recipe.final_learning_rate
    return floor + (recipe.learning_rate - floor) * remaining

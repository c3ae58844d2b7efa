"""Carries out a module's steps, with kernels for the runs of them that they cover just now."""

from typing import Any

import torch
from torch import Tensor, nn

from harness.accelerate.cpu import dense
from harness.accelerate.cpu.coverage import covers_input, is_channels_last
from harness.accelerate.cpu.fused import fused, to_rows
from harness.accelerate.cpu.links import join_link, links_of
from harness.accelerate.cpu.roles import Role
from harness.accelerate.cpu.runs import covers_ending, pop_ending, pop_run
from harness.accelerate.cpu.steps import Paths, Steps, steps_of


def follow(role: Role, module: nn.Module, x: Tensor) -> Any:
    """Returns what the module's `forward` would."""
    return _in_turn(Steps(steps_of(role, module)), x)


def _in_turn(steps: Steps, x: Any, until: tuple[Role, ...] = ()) -> Any:
    while (step := steps.peek()) and step.role not in until:
        run, maps = pop_run(steps, step, x)
        if not run:
            steps.pop(step.role)
            x = _sum(step.layer, x, steps) if step.role == "sum" else step.stock(x)
        elif len(run) == 1 and step.role == "linear" and not _repays_a_lone_product():
            x = step.stock(x)
        else:
            x = fused(links_of(run, x.shape[0]), maps, x)
    return x


def _repays_a_lone_product() -> bool:
    return dense.ONEDNN_FOR_FP32 and not torch.is_autocast_enabled("cpu")


def _sum(paths: Paths, x: Any, after: Steps) -> Any:
    """Adds two paths that are not covered whole. The sum itself may still be."""
    shortcut_steps, steps = paths.open()
    shortcut = _in_turn(shortcut_steps, x)
    branch = _in_turn(steps, x, until=("channel_scale", "drop_path"))
    ending = pop_ending(steps)
    if not steps.peek() and _alike(shortcut, branch):
        maps = is_channels_last(branch)
        if covers_ending(ending, maps, branch.shape[1]):
            relu = bool(after.pop("relu"))
            if ending or relu:
                link = join_link(ending, relu, branch.shape[0], to_rows(shortcut, maps))
                return fused([link], maps, branch)
    for step in ending:
        branch = step.stock(branch)
    return shortcut + _in_turn(steps, branch)


def _alike(shortcut: Any, branch: Any) -> bool:
    """Returns whether two tensors have the same shape and the same dense layout."""
    if not (covers_input(shortcut) and covers_input(branch) and shortcut.shape == branch.shape):
        return False
    if is_channels_last(branch):
        return is_channels_last(shortcut)
    return branch.ndim > 1 and branch.is_contiguous() and shortcut.is_contiguous()

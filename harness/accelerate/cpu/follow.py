"""Carries out a module's wiring, with kernels for the runs of layers that they cover just now."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from harness.accelerate.cpu.coverage import covers_input, is_channels_last, is_vector, output_width
from harness.accelerate.cpu.fused import fused
from harness.accelerate.cpu.links import links_of
from harness.accelerate.cpu.residual import join
from harness.accelerate.cpu.roles import Role, can_bypass, role_of
from harness.accelerate.cpu.wiring import Sum, read

_TAKES_MAPS: dict[Role | None, bool] = {
    "conv": True,
    "batch_norm": True,
    "channel_norm": True,
    "linear": False,
    "layer_norm": False,
}


class _Step(NamedTuple):
    role: Role | None
    layer: Any  # a module, or for a sum or with no role any function

    def stock(self, x: Any) -> Any:
        return type(self.layer).forward(self.layer, x) if self.role else self.layer(x)


class _Steps:
    """A queue that looks at each layer only when its turn comes: the one before may change it."""

    def __init__(self, steps: Iterable[_Step]) -> None:
        self._rest = iter(steps)
        self._next: _Step | None = None

    def peek(self) -> _Step | None:
        self._next = self._next or next(self._rest, None)
        return self._next

    def pop(self, role: Role | None) -> list[_Step]:
        """Takes the next step if it has this role."""
        if (step := self.peek()) is None or step.role != role:
            return []
        self._next = None
        return [step]


def follow(role: Role, module: Any, x: Tensor) -> Any:
    """Returns what the module's `forward` would."""
    if role == "block":
        return _in_turn(_Steps(_wired(read(type(module).forward), module)), x)
    steps = _flattened(module) if role == "sequential" else [_Step(role, module)]
    return _in_turn(_Steps(steps), x)


def _wired(wiring: Any, block: nn.Module) -> Iterator[_Step]:
    for operation in wiring:
        if type(operation) is Sum:
            yield _Step("sum", partial(_sum, operation, block))
        else:
            yield from _flattened([getattr(block, operation.name)])


def _flattened(layers: Iterable[Any]) -> Iterator[_Step]:
    """Yields a step for each layer, with `Sequential`s opened and idle layers left out."""
    for layer in layers:
        role = role_of(layer) if isinstance(layer, nn.Module) and can_bypass(layer) else None
        if role == "sequential":
            yield from _flattened(layer)
        elif not _is_idle(role, layer):
            yield _Step(None if role == "block" else role, layer)


def _is_idle(role: Role | None, layer: Any) -> bool:
    if role == "drop_path":
        return layer.drop_prob == 0
    return role == "identity" or (role == "dropout" and layer.p == 0)


def _in_turn(steps: _Steps, x: Any, until: tuple[Role, ...] = ()) -> Any:
    while (step := steps.peek()) and step.role not in until:
        run = _pop_run(steps, step, x)
        if not run:
            steps.pop(step.role)
        if step.role == "sum":
            x = step.layer(x, steps)
        elif not run or (len(run) == 1 and step.role == "linear"):  # which alone is no faster
            x = step.stock(x)
        else:
            x = fused(list(links_of(run)), _TAKES_MAPS[step.role], x)
    return x


def _pop_run(steps: _Steps, first: _Step, x: Any) -> list[_Step]:
    """Takes as many steps as can make one node."""
    maps = _TAKES_MAPS.get(first.role)
    if maps is None or not covers_input(x) or (maps and not is_channels_last(x)):
        return []
    run: list[_Step] = []
    width: int | None = x.shape[1 if maps else -1]
    while width and (step := steps.peek()) and _TAKES_MAPS.get(step.role, maps) == maps:
        if width := output_width(step.role, step.layer, width):
            run += steps.pop(step.role)
            if step.role == "batch_norm":
                run += steps.pop("relu")
    return run


def _sum(operation: Sum, block: nn.Module, x: Any, after: _Steps) -> Any:
    """Adds two paths, in one pass with any layer scale and drop path before, and ReLU after."""
    shortcut = _in_turn(_Steps(_wired(operation.shortcut, block)), x)
    steps = _Steps(_wired(operation.branch, block))
    branch = _in_turn(steps, x, until=("channel_scale", "drop_path"))
    scale, drop = steps.pop("channel_scale"), steps.pop("drop_path")
    if not steps.peek() and _alike(shortcut, branch):
        maps = is_channels_last(branch)
        gamma = _factors(scale[0].layer) if scale else None
        if not scale or (maps and is_vector(gamma, branch.shape[1])):
            kept = drop[0].stock(torch.ones(len(branch))) if drop else None
            relu = bool(after.pop("relu"))
            if scale or drop or relu:
                return join(shortcut, branch, gamma, kept, relu, maps)
    for step in scale + drop:
        branch = step.stock(branch)
    return shortcut + _in_turn(steps, branch)


def _alike(shortcut: Any, branch: Any) -> bool:
    """Returns whether two tensors have the same shape and the same dense layout."""
    if not (covers_input(shortcut) and covers_input(branch) and shortcut.shape == branch.shape):
        return False
    if is_channels_last(branch):
        return is_channels_last(shortcut)
    return branch.ndim > 1 and branch.is_contiguous() and shortcut.is_contiguous()


def _factors(scale: nn.Module) -> Any:
    wiring: Any = read(type(scale).forward)
    return getattr(scale, wiring[0].name)

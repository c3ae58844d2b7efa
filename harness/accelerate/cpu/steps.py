"""A module's `forward` as a queue of steps, with the `Sequential`s and blocks inside it opened."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from torch import nn

from harness.accelerate.cpu.roles import Role, can_bypass, role_of
from harness.accelerate.cpu.wiring import Sum, read


class Step(NamedTuple):
    """One thing that a `forward` does to its tensor."""

    role: Role | None
    layer: Any  # a module, the two paths of a sum, or with no role any function

    def stock(self, x: Any) -> Any:
        """Applies the layer on stock kernels."""
        return type(self.layer).forward(self.layer, x) if self.role else self.layer(x)


class Steps:
    """A queue that looks at each layer only when its turn comes: the one before may change it."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._rest = iter(steps)
        self._next: Step | None = None

    def peek(self) -> Step | None:
        """Returns the next step, if there is one."""
        self._next = self._next or next(self._rest, None)
        return self._next

    def pop(self, role: Role | None) -> list[Step]:
        """Takes the next step if it has this role."""
        if (step := self.peek()) is None or step.role != role:
            return []
        self._next = None
        return [step]


class Paths(NamedTuple):
    """The two paths of a block's sum."""

    wiring: Sum
    block: nn.Module

    def open(self) -> tuple[Steps, Steps]:
        """Returns new queues for the shortcut and the branch."""
        shortcut, branch = self.wiring.shortcut, self.wiring.branch
        return Steps(_wired(shortcut, self.block)), Steps(_wired(branch, self.block))


def steps_of(role: Role | None, layer: Any) -> Iterator[Step]:
    """Yields the steps of a layer that has this role. An idle layer has none."""
    if role == "sequential":
        for child in layer:
            yield from _called(child)
    elif role == "block":
        yield from _wired(read(type(layer).forward), layer)
    elif not _is_idle(role, layer):
        yield Step(role, layer)


def factors(scale: nn.Module) -> Any:
    """Returns what a layer with the role `channel_scale` multiplies by."""
    wiring: Any = read(type(scale).forward)
    return getattr(scale, wiring[0].name)


def _wired(wiring: Any, block: nn.Module) -> Iterator[Step]:
    for operation in wiring:
        if type(operation) is Sum:
            yield Step("sum", Paths(operation, block))
        else:
            yield from _called(getattr(block, operation.name))


def _called(layer: Any) -> Iterator[Step]:
    role = role_of(layer) if isinstance(layer, nn.Module) and can_bypass(layer) else None
    return steps_of(role, layer)


def _is_idle(role: Role | None, layer: Any) -> bool:
    if role == "drop_path":
        return layer.drop_prob == 0
    return role == "identity" or (role == "dropout" and layer.p == 0)

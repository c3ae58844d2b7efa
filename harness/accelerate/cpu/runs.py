"""Finds the runs of steps that the kernels cover just now. Finding them changes nothing."""

from typing import Any, NamedTuple

from harness.accelerate.cpu.coverage import (
    Shape,
    covers_input,
    is_channels_last,
    is_vector,
    output_shape,
)
from harness.accelerate.cpu.roles import Role
from harness.accelerate.cpu.steps import Paths, Step, Steps, factors

_TAKES_MAPS: dict[Role | None, bool] = {
    "conv": True,
    "batch_norm": True,
    "channel_norm": True,
    "linear": False,
    "layer_norm": False,
}


class Residual(NamedTuple):
    """A sum that is covered whole. In a run it stands in place of the sum's `Paths`."""

    shortcut: list[Step]
    branch: list[Step]
    ending: list[Step]


def pop_run(steps: Steps, first: Step, x: Any) -> tuple[list[Step], bool]:
    """Takes as many steps as can make one node, and returns them and whether `x` is maps."""
    if not ((first.role in _TAKES_MAPS or first.role == "sum") and covers_input(x)):
        return [], False
    channels_last = is_channels_last(x)
    maps = _TAKES_MAPS.get(first.role, channels_last)
    if not (channels_last if maps else first.role != "sum" or x.is_contiguous()):
        return [], False
    shape = (x.shape[0], *x.shape[2:], x.shape[1]) if maps else tuple(x.shape)
    # Frozen blocks get a node each, which autograd then leaves out of the backward pass.
    return _pop_covered(steps, maps, shape, many_sums=x.requires_grad)[0], maps


def pop_ending(branch: Steps) -> list[Step]:
    """Takes a layer scale and a drop path, if they come next."""
    return branch.pop("channel_scale") + branch.pop("drop_path")


def covers_ending(ending: list[Step], maps: bool, width: int) -> bool:
    """Returns whether a branch's ending can be applied in one pass with its sum."""
    if ending and ending[0].role == "channel_scale":
        return maps and is_vector(factors(ending[0].layer), width)
    return True


def _pop_covered(
    steps: Steps, maps: bool, shape: Shape, many_sums: bool = True
) -> tuple[list[Step], Shape]:
    """Takes steps up to the first that is not covered, and returns them and their final shape."""
    run: list[Step] = []
    while step := steps.peek():
        role, layer = step
        if role == "sum" and (many_sums or not run) and (found := _residual(layer, maps, shape)):
            step, shape = Step(role, found[0]), found[1]
        elif _TAKES_MAPS.get(role, maps) == maps and (output := output_shape(role, layer, shape)):
            shape = output
        else:
            break
        steps.pop(role)
        run.append(step)
        if role in ("batch_norm", "sum"):
            run += steps.pop("relu")
    return run, shape


def _residual(paths: Paths, maps: bool, shape: Shape) -> tuple[Residual, Shape] | None:
    """Returns a sum's runs and its output's shape, or None unless all of it is covered."""
    shortcut_steps, branch_steps = paths.open()
    shortcut, shortcut_shape = _pop_covered(shortcut_steps, maps, shape)
    branch, shape = _pop_covered(branch_steps, maps, shape)
    ending = pop_ending(branch_steps)
    if shortcut_steps.peek() or branch_steps.peek() or shortcut_shape != shape or len(shape) < 2:
        return None
    if not covers_ending(ending, maps, shape[-1]):
        return None
    return Residual(shortcut, branch, ending), shape

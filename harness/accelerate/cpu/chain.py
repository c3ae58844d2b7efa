"""Links, and how they make larger ones: one after another, or as the two paths of a sum."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from harness.accelerate.cpu.jit import Backward
from harness.accelerate.cpu.residual import add


class Link(NamedTuple):
    """One operator. Both functions take the input, with its channels last, and the parameters."""

    kernel: Callable[..., tuple[Tensor, Backward]]
    stock: Callable[..., Tensor]
    parameters: tuple[Tensor | None, ...]
    lowers: bool = False  # whether autocast would lower its input's precision


def chained(links: Sequence[Link]) -> Link:
    """Returns the link that applies these in turn. Its backward pass can run only once."""
    parameters = tuple([parameter for link in links for parameter in link.parameters])
    return Link(partial(_chain, links), partial(_stock_chain, links), parameters)


def summed(shortcut: Link, branch: Link, join: Link) -> Link:
    """Returns the link that joins two paths. The shortcut's output is `join`'s first parameter."""
    parameters = shortcut.parameters + branch.parameters + join.parameters[1:]
    parts = shortcut, branch, join
    return Link(partial(_sum, *parts), partial(_stock_sum, *parts), parameters)


def _chain(links: Sequence[Link], x: Tensor, *_: Tensor | None) -> tuple[Tensor, Backward]:
    steps, autocast = [], torch.is_autocast_enabled("cpu")
    for kernel, _stock, parameters, lowers in links:
        x, step = kernel(x.bfloat16() if autocast and lowers else x, *parameters)
        steps.append((step, x.dtype))

    def backward(grad: Tensor) -> tuple[Tensor, ...]:
        found: list[Tensor] = []
        while steps:  # each lets go of what it kept as soon as it is done
            step, dtype = steps.pop()
            grad, *grad_parameters = step(grad if grad.dtype == dtype else grad.to(dtype))
            found[:0] = grad_parameters
        return grad, *found

    return x, backward


def _sum(
    shortcut: Link, branch: Link, join: Link, x: Tensor, *_: Tensor | None
) -> tuple[Tensor, Backward]:
    (passed, shortcut_step), (changed, branch_step) = shortcut.kernel(x), branch.kernel(x)
    (out, join_step), dtype = join.kernel(changed, passed, *join.parameters[1:]), x.dtype

    def backward(grad: Tensor) -> tuple[Tensor, ...]:
        grad_changed, grad_passed, *grad_join = join_step(grad)
        by_branch, *grad_branch = branch_step(grad_changed)
        by_shortcut, *grad_shortcut = shortcut_step(grad_passed)
        return add(by_shortcut, by_branch, dtype), *grad_shortcut, *grad_branch, *grad_join

    return out, backward


def _stock_chain(links: Sequence[Link], x: Tensor, *parameters: Tensor | None) -> Tensor:
    remaining = iter(parameters)
    for link in links:
        x = link.stock(x, *islice(remaining, len(link.parameters)))
    return x


def _stock_sum(
    shortcut: Link, branch: Link, join: Link, x: Tensor, *parameters: Tensor | None
) -> Tensor:
    remaining = iter(parameters)
    passed = shortcut.stock(x, *islice(remaining, len(shortcut.parameters)))
    changed = branch.stock(x, *islice(remaining, len(branch.parameters)))
    return join.stock(changed, passed, *remaining)

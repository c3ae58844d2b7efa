"""A run of links as one node for autograd."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from harness.accelerate import tally
from harness.accelerate.cpu.links import Link
from harness.accelerate.cpu.replay import needs_replay, replayed_gradients


def fused(links: Sequence[Link], maps: bool, x: Tensor) -> Tensor:
    """Applies the links in turn. `maps` says that the channels of `x` are second, and not last."""
    tally.count()
    if links[0].lowers and torch.is_autocast_enabled("cpu"):
        x = x.bfloat16()  # out here, so that the node saves the smaller copy alone
    return _Fused.apply(links, maps, x, *[p for link in links for p in link.parameters])


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, links: Sequence[Link], maps: bool, x: Tensor, *parameters: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(x, *parameters)
        ctx.links, ctx.maps, ctx.steps = links, maps, []
        x, autocast = _to_rows(x, maps).contiguous(), torch.is_autocast_enabled("cpu")
        for link in links:
            x, step = link.kernel(x.bfloat16() if autocast and link.lowers else x, *link.parameters)
            ctx.steps.append((step, x.dtype))
        return _from_rows(x, maps).detach()  # as a view, it could not be changed in place

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad[2:]
        if needs_replay() or not ctx.steps:  # the steps use up what they kept
            stock = partial(_stock, ctx.links, ctx.maps)
            return None, None, *replayed_gradients(stock, ctx.saved_tensors, needed, grad)
        grad = _to_rows(grad, ctx.maps).contiguous()
        found: list[Tensor] = []
        while ctx.steps:
            step, dtype = ctx.steps.pop()
            grad, *grad_parameters = step(grad if grad.dtype == dtype else grad.to(dtype))
            found[:0] = grad_parameters
        gradients = zip([_from_rows(grad, ctx.maps), *found], needed, strict=True)
        return None, None, *[gradient if needs else None for gradient, needs in gradients]


def _stock(links: Sequence[Link], maps: bool, x: Tensor, *parameters: Tensor | None) -> Tensor:
    x, remaining = _to_rows(x, maps), iter(parameters)
    for link in links:
        x = link.stock(x, *islice(remaining, len(link.parameters)))
    return _from_rows(x, maps)


def _to_rows(x: Tensor, maps: bool) -> Tensor:
    return x.permute(0, 2, 3, 1) if maps else x


def _from_rows(x: Tensor, maps: bool) -> Tensor:
    return x.permute(0, 3, 1, 2) if maps else x

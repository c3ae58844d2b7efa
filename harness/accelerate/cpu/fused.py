"""A run of links as one node for autograd."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from harness.accelerate import tally
from harness.accelerate.cpu.chain import Link, chained
from harness.accelerate.cpu.replay import needs_replay, replayed_gradients


def fused(links: Sequence[Link], maps: bool, x: Tensor) -> Tensor:
    """Applies the links in turn. `maps` says that the channels of `x` are second, and not last."""
    tally.count()
    if links[0].lowers and torch.is_autocast_enabled("cpu"):
        x = x.bfloat16()  # out here, so that the node saves the smaller copy alone
    chain = chained(links)
    return _Fused.apply(chain, maps, x, *chain.parameters)


def to_rows(x: Tensor, maps: bool) -> Tensor:
    """Returns a view with the channels last, as links take them."""
    return x.permute(0, 2, 3, 1) if maps else x


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, chain: Link, maps: bool, x: Tensor, *parameters: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, *parameters)
        ctx.stock, ctx.maps = chain.stock, maps
        out, ctx.step = chain.kernel(to_rows(x, maps).contiguous())
        return _from_rows(out, maps).detach()  # as a view, it could not be changed in place

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad[2:]
        if needs_replay() or ctx.step is None:
            stock = partial(_stock, ctx.stock, ctx.maps)
            return None, None, *replayed_gradients(stock, ctx.saved_tensors, needed, grad)
        step, ctx.step = ctx.step, None  # it uses up what it kept
        grad, *found = step(to_rows(grad, ctx.maps).contiguous())
        gradients = zip([_from_rows(grad, ctx.maps), *found], needed, strict=True)
        return None, None, *[gradient if needs else None for gradient, needs in gradients]


def _stock(stock: Any, maps: bool, x: Tensor, *parameters: Tensor | None) -> Tensor:
    return _from_rows(stock(to_rows(x, maps), *parameters), maps)


def _from_rows(x: Tensor, maps: bool) -> Tensor:
    return x.permute(0, 3, 1, 2) if maps else x

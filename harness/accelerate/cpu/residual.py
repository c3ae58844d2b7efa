"""The end of a residual branch: layer scale, drop path and the sum, in one pass."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from harness.accelerate import tally
from harness.accelerate.cpu.jit import Array, added_up, kernel, matrix, partial_sums, rows_of
from harness.accelerate.cpu.vector import LANES, filled, load, store, stream


def join(
    shortcut: Tensor, branch: Tensor, gamma: Tensor | None, kept: Tensor | None, maps: bool
) -> Tensor:
    """Adds `branch`, times `gamma` for each channel and `kept` for each image, to `shortcut`."""
    tally.count()
    if gamma is not None or branch.dtype == torch.float32:
        shortcut = shortcut.float()
    return _Join.apply(shortcut, branch, gamma, kept, maps)


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, shortcut: Tensor, branch: Tensor, gamma: Any, kept: Any, maps: bool
    ) -> Tensor:
        rows, out = _rows(branch, maps), torch.empty_like(shortcut)
        scale = np.ones((1, rows.shape[1]), np.float32) if gamma is None else matrix(gamma)
        each = np.ones(len(branch), np.float32) if kept is None else kept.numpy()
        factors = each.repeat(len(rows) // len(each))
        _forward(_rows(shortcut, maps), rows, scale, factors, _rows(out, maps))
        ctx.save_for_backward(None if gamma is None else branch, gamma, kept)
        ctx.maps, ctx.dtype, ctx.scale, ctx.factors = maps, branch.dtype, scale, factors
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        branch, gamma, kept = ctx.saved_tensors
        if torch.is_grad_enabled():  # for `create_graph`, in operators that autograd can follow
            passed = grad if kept is None else grad * kept.view(-1, *[1] * (grad.ndim - 1))
            if gamma is None:
                return grad, passed, None, None, None
            return grad, passed * gamma[:, None, None], (passed * branch).sum((0, 2, 3)), None, None
        layout = torch.channels_last if ctx.maps else torch.contiguous_format
        grad = grad.contiguous(memory_format=layout)
        grad_branch = torch.empty_like(grad, dtype=ctx.dtype)
        out = _rows(grad_branch, ctx.maps)
        sums, scaled = partial_sums(out, 1), out if gamma is None else _rows(branch, ctx.maps)
        _backward(_rows(grad, ctx.maps), scaled, ctx.scale, ctx.factors, out, sums[0])
        return grad, grad_branch, None if gamma is None else added_up(sums)[0], None, None


def _rows(x: Tensor, maps: bool) -> Array:
    return matrix(x.permute(0, 2, 3, 1) if maps else x)


@kernel
def _forward(shortcut: Array, branch: Array, scale: Array, factors: Array, out: Array) -> None:
    for row in prange(len(out)):
        for column in range(0, out.shape[1], LANES):
            scaled = load(branch, row, column) * load(scale, 0, column) * factors[row]
            store(out, row, column, load(shortcut, row, column) + scaled)


@kernel
def _backward(
    grad: Array, branch: Array, scale: Array, factors: Array, out: Array, sums: Array
) -> None:
    for piece in prange(len(sums)):
        first, end = rows_of(piece, grad)
        for column in range(0, grad.shape[1], LANES):
            gamma, grad_gamma = load(scale, 0, column), filled(0)
            for row in range(first, end):
                value = load(grad, row, column) * factors[row]
                store(out, row, column, value * gamma)
                grad_gamma += value * stream(branch, row, column)
            store(sums, piece, column, grad_gamma)

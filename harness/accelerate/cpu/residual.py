"""The end of a residual branch: layer scale, drop path, the sum and a ReLU, in one pass."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from harness.accelerate import tally
from harness.accelerate.cpu.jit import Array, added_up, kernel, matrix, partial_sums, rows_of
from harness.accelerate.cpu.vector import LANES, filled, if_above, load, store, stream


def join(
    shortcut: Tensor,
    branch: Tensor,
    gamma: Tensor | None,
    kept: Tensor | None,
    relu: bool,
    maps: bool,
) -> Tensor:
    """Adds `branch`, times `gamma` for each channel and `kept` for each image, to `shortcut`."""
    tally.count()
    if shortcut.dtype != torch.float32 and (gamma is not None or branch.dtype == torch.float32):
        shortcut = shortcut.float()
    return _Join.apply(shortcut, branch, gamma, kept, relu, maps)


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, shortcut: Tensor, branch: Tensor, gamma: Any, kept: Any, relu: bool, maps: bool
    ) -> Tensor:
        rows, out = matrix(branch, maps), torch.empty_like(shortcut)
        scale = np.ones((1, rows.shape[1]), np.float32) if gamma is None else matrix(gamma)
        each = np.ones(branch.shape[0], np.float32) if kept is None else kept.numpy()
        factors, floor = each.repeat(len(rows) // len(each)), np.float32(0 if relu else -np.inf)
        _forward(matrix(shortcut, maps), rows, scale, factors, floor, matrix(out, maps))
        ctx.save_for_backward(None if gamma is None else branch, gamma, kept, out if relu else None)
        ctx.maps, ctx.dtype, ctx.scale, ctx.factors = maps, branch.dtype, scale, factors
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved, maps = ctx.saved_tensors, ctx.maps
        if torch.is_grad_enabled():
            return *_differentiable_backward(grad, *saved), None, None, None
        branch, gamma, kept, out = saved
        if out is not None:
            grad = torch.ops.aten.threshold_backward.default(grad, out, 0)
        if gamma is None and kept is None:
            return grad, grad, None, None, None, None
        grad = grad.contiguous(
            memory_format=torch.channels_last if maps else torch.contiguous_format
        )
        grad_branch = torch.empty_like(grad, dtype=ctx.dtype)
        rows = matrix(grad_branch, maps)
        sums, scaled = partial_sums(rows, 1), rows if gamma is None else matrix(branch, maps)
        _backward(matrix(grad, maps), scaled, ctx.scale, ctx.factors, rows, sums[0])
        return grad, grad_branch, None if gamma is None else added_up(sums)[0], None, None, None


def _differentiable_backward(
    grad: Tensor, branch: Tensor, gamma: Tensor | None, kept: Tensor | None, out: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Returns the gradients for `create_graph`, by operators that autograd can follow."""
    grad = grad if out is None else grad * (out > 0)
    passed = grad if kept is None else grad * kept.view(-1, *[1] * (grad.ndim - 1))
    if gamma is None:
        return grad, passed, None
    return grad, passed * gamma[:, None, None], (passed * branch).sum((0, 2, 3))


@kernel
def _forward(
    shortcut: Array, branch: Array, scale: Array, factors: Array, floor: float, out: Array
) -> None:
    for row in prange(len(out)):
        for column in range(0, out.shape[1], LANES):
            scaled = load(branch, row, column) * load(scale, 0, column) * factors[row]
            value = load(shortcut, row, column) + scaled
            store(out, row, column, if_above(value, floor, value, floor))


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

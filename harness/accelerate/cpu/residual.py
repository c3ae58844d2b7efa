"""The end of a residual block: layer scale, drop path, the sum and a ReLU, in one pass."""

from collections.abc import Callable

import numpy as np
import torch
from numba import prange
from torch import Tensor

from harness.accelerate.cpu.jit import Array, added_up, kernel, matrix, partial_sums, rows_of
from harness.accelerate.cpu.vector import LANES, filled, if_above, load, store, stream


def join(
    shortcut: Tensor, branch: Tensor, gamma: Tensor | None, kept: Tensor | None, relu: bool
) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, ...]]]:
    """`kept` is a factor for each image. The gradients are those of the first three arguments."""
    rows, floor = matrix(branch), np.float32(0 if relu else -np.inf)
    shortcut = shortcut.to(torch.result_type(shortcut, branch if gamma is None else gamma))
    scale = matrix(
        torch.ones(rows.shape[1]) if gamma is None else gamma.expand(rows.shape[1]).contiguous()
    )
    ones = np.ones(len(rows), np.float32)
    factors = ones if kept is None else kept.numpy().repeat(len(rows) // len(kept))
    out = torch.empty_like(shortcut)
    _forward(matrix(shortcut), rows, scale, factors, floor, matrix(out))
    result = out.detach() if relu else None
    scaled, dtype = None if gamma is None else rows, branch.dtype  # kept only for gamma's sake

    def backward(grad: Tensor) -> tuple[Tensor, ...]:
        if result is not None:
            grad = torch.ops.aten.threshold_backward(grad, result, 0)
        grad_branch = torch.empty_like(grad, dtype=dtype)
        out = matrix(grad_branch)
        sums = partial_sums(out, 1)
        _backward(matrix(grad), out if scaled is None else scaled, scale, factors, out, sums[0])
        return grad, grad_branch, *added_up(sums)

    return out, backward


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

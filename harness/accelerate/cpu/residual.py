"""The end of a residual branch: bias, layer scale, drop path, the sum and a ReLU, in one pass."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from harness.accelerate.cpu.jit import (
    Array,
    Backward,
    added_up,
    kernel,
    matrix,
    partial_sums,
    rows_of,
)
from harness.accelerate.cpu.vector import LANES, filled, if_above, load, store, stream


def join(
    kept: Tensor | None,
    relu: bool,
    branch: Tensor,
    shortcut: Tensor,
    bias: Tensor | None,
    gamma: Tensor | None,
) -> tuple[Tensor, Backward]:
    """Returns `shortcut + (branch + bias) * gamma * kept`. `kept` has a value for each image."""
    if shortcut.dtype != torch.float32 and (gamma is not None or branch.dtype == torch.float32):
        shortcut = shortcut.float()
    rows, out, dtype = matrix(branch), torch.empty_like(shortcut), branch.dtype
    shifts = _full(0, 1, rows.shape[1]) if bias is None else matrix(bias)
    scale = _full(1, 1, rows.shape[1]) if gamma is None else matrix(gamma)
    factors = _full(1, len(rows)) if kept is None else kept.numpy().repeat(len(rows) // len(kept))
    floor = np.float32(0 if relu else -np.inf)
    _forward(matrix(shortcut), rows, shifts, scale, factors, floor, matrix(out))
    # The backward pass holds on to these only if it needs them.
    for_gamma, for_relu = None if gamma is None else rows, out if relu else None

    def backward(grad: Tensor) -> tuple[Any, ...]:
        if for_relu is not None:
            grad = torch.ops.aten.threshold_backward.default(grad, for_relu, 0)
        if bias is None and gamma is None and kept is None:
            return grad, grad, None, None
        grad_branch = torch.empty_like(grad, dtype=dtype)
        grads = matrix(grad_branch)
        sums, values = partial_sums(grads, 2), grads if for_gamma is None else for_gamma
        _backward(matrix(grad), values, shifts, scale, factors, grads, *sums)
        return grad_branch, grad, *added_up(sums)

    return out, backward


def add(one: Tensor, other: Tensor, dtype: torch.dtype) -> Tensor:
    """Adds the gradients of two paths, without the copies that torch makes of mixed types."""
    out = torch.empty_like(one, dtype=dtype)
    _add(matrix(one), matrix(other), matrix(out))
    return out


@lru_cache(maxsize=64)
def _full(value: int, *shape: int) -> Array:
    return np.full(shape, value, np.float32)


@kernel
def _forward(
    shortcut: Array,
    branch: Array,
    bias: Array,
    scale: Array,
    factors: Array,
    floor: float,
    out: Array,
) -> None:
    for row in prange(len(out)):
        for column in range(0, out.shape[1], LANES):
            shifted = load(branch, row, column) + load(bias, 0, column)
            value = load(shortcut, row, column) + shifted * load(scale, 0, column) * factors[row]
            store(out, row, column, if_above(value, floor, value, floor))


@kernel
def _backward(
    grad: Array,
    branch: Array,
    bias: Array,
    scale: Array,
    factors: Array,
    out: Array,
    grad_bias: Array,
    grad_gamma: Array,
) -> None:
    for piece in prange(len(grad_bias)):
        first, end = rows_of(piece, grad)
        for column in range(0, grad.shape[1], LANES):
            shift, gamma = load(bias, 0, column), load(scale, 0, column)
            weighted = unweighted = filled(0)
            for row in range(first, end):
                value = load(grad, row, column) * factors[row]
                store(out, row, column, value * gamma)
                weighted += value * (stream(branch, row, column) + shift)
                unweighted += value
            store(grad_bias, piece, column, unweighted * gamma)
            store(grad_gamma, piece, column, weighted)


@kernel
def _add(one: Array, other: Array, out: Array) -> None:
    for row in prange(len(out)):
        for column in range(0, out.shape[1], LANES):
            store(out, row, column, load(one, row, column) + load(other, row, column))

"""What acts on each value alone: a bias, GELU, or both in one pass."""

import math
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
    serial,
)
from harness.accelerate.cpu.vector import LANES, filled, if_above, load, store, stream


def shift(x: Tensor, bias: Tensor) -> tuple[Tensor, Backward]:
    """Adds a layer's bias to its product, in place."""
    rows = matrix(x)
    _shift(rows, matrix(bias))

    def backward(grad: Tensor) -> tuple[Tensor, ...]:
        grads = matrix(grad)
        sums = partial_sums(grads, 1)
        _column_sums(grads, sums[0])
        return grad, *added_up(sums)

    return x, backward


def gelu(x: Tensor, bias: Tensor | None) -> tuple[Tensor, Backward]:
    """Applies GELU to `x` plus any bias. It keeps the slope and not the input."""
    out, slope = torch.empty_like(x), torch.empty_like(x)
    shifts = np.zeros((1, x.shape[-1]), np.float32) if bias is None else matrix(bias)
    slopes = matrix(slope)
    _gelu(matrix(x), shifts, matrix(out), slopes)

    def backward(grad: Tensor) -> tuple[Tensor, ...]:
        sums = partial_sums(slopes, 1)
        _times_slope(matrix(grad), slopes, sums[0])
        return slope, *added_up(sums)

    return out, backward


@kernel
def _shift(x: Array, bias: Array) -> None:
    for row in prange(len(x)):
        for column in range(0, x.shape[1], LANES):
            store(x, row, column, load(x, row, column) + load(bias, 0, column))


@kernel
def _column_sums(x: Array, sums: Array) -> None:
    for piece in prange(len(sums)):
        first, end = rows_of(piece, x)
        for column in range(0, x.shape[1], LANES):
            found = filled(0)
            for row in range(first, end):
                found += load(x, row, column)
            store(sums, piece, column, found)


@serial
def decay(x: Any) -> Any:
    """Returns exp(-x) for x >= 0 to within 1e-6, as a Taylor series to the power of -8."""
    u = x * (1 / 8)
    root = 1 + u * (1 + u * (1 / 2 + u * (1 / 6 + u * (1 / 24 + u * (1 / 120 + u * (1 / 720))))))
    root *= root
    root *= root
    return 1 / (root * root)


@serial
def _normal(x: Any) -> tuple[Any, Any]:
    """Returns the standard normal's CDF and density (Abramowitz and Stegun, 26.2.17)."""
    density = decay(x * x * 0.5) * (1 / math.sqrt(2 * math.pi))
    t = 1 / (1 + x * if_above(x, 0, 0.2316419, -0.2316419))
    series = 0.31938153 + t * (
        -0.356563782 + t * (1.781477937 + t * (t * 1.330274429 - 1.821255978))
    )
    tail = density * t * series
    return if_above(x, 0, 1 - tail, tail), density


@kernel
def _gelu(x: Array, bias: Array, out: Array, slope: Array) -> None:
    for row in prange(len(x)):
        for column in range(0, x.shape[1], LANES):
            value = load(x, row, column) + load(bias, 0, column)
            below, density = _normal(value)
            store(out, row, column, value * below)
            store(slope, row, column, below + value * density)


@kernel
def _times_slope(grad: Array, slope: Array, sums: Array) -> None:
    """Multiplies the gradient by the slope, in the slope's place."""
    for piece in prange(len(sums)):
        first, end = rows_of(piece, grad)
        for column in range(0, grad.shape[1], LANES):
            grad_bias = filled(0)
            for row in range(first, end):
                value = stream(grad, row, column) * stream(slope, row, column)
                store(slope, row, column, value)
                grad_bias += value
            store(sums, piece, column, grad_bias)

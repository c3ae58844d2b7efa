"""LayerNorm over the last dimension."""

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
from harness.accelerate.cpu.vector import LANES, filled, inside, load, store, stream, total


def layer_norm(
    eps: float, fp32: bool, x: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Backward]:
    """Normalises each row. With `fp32` the output is fp32, whatever the input is."""
    x = x.float() if fp32 else x
    rows, scale, out = matrix(x), matrix(weight), torch.empty_like(x)
    moments = np.empty((len(rows), 2), np.float32)  # each row's mean and inverse deviation
    _forward(rows, scale, matrix(bias), np.float32(eps), moments, matrix(out))

    def backward(grad: Tensor) -> tuple[Tensor, ...]:
        sums, grad_input = partial_sums(rows, 2), torch.empty_like(x)
        _backward(matrix(grad), rows, scale, moments, matrix(grad_input), *sums)
        return grad_input, *added_up(sums)

    return out, backward


@kernel
def _forward(x: Array, weight: Array, bias: Array, eps: float, moments: Array, out: Array) -> None:
    width = x.shape[1]
    for row in prange(len(x)):
        values = squares = filled(0)
        for column in range(0, width, LANES):
            values += load(x, row, column)
        mean = total(values) / np.float32(width)
        for column in range(0, width, LANES):
            centred = load(x, row, column) - mean * inside(x, row, column)
            squares += centred * centred
        factor = np.float32(1) / np.sqrt(total(squares) / np.float32(width) + eps)
        moments[row, 0], moments[row, 1] = mean, factor
        for column in range(0, width, LANES):
            normal = (load(x, row, column) - mean) * factor
            store(out, row, column, normal * load(weight, 0, column) + load(bias, 0, column))


@kernel
def _backward(
    grad: Array,
    x: Array,
    weight: Array,
    moments: Array,
    out: Array,
    grad_weight: Array,
    grad_bias: Array,
) -> None:
    width = x.shape[1]
    for piece in prange(len(grad_bias)):
        first, end = rows_of(piece, x)
        for column in range(0, width, LANES):
            weighted = unweighted = filled(0)
            for row in range(first, end):
                value = load(grad, row, column)
                weighted += value * ((stream(x, row, column) - moments[row, 0]) * moments[row, 1])
                unweighted += value
            store(grad_weight, piece, column, weighted)
            store(grad_bias, piece, column, unweighted)
        for row in range(first, end):
            mean, factor = moments[row, 0], moments[row, 1]
            plain = along = filled(0)
            for column in range(0, width, LANES):
                value = load(grad, row, column) * load(weight, 0, column)
                plain += value
                along += value * ((load(x, row, column) - mean) * factor)
            offset, tilt = total(plain) / np.float32(width), total(along) / np.float32(width)
            for column in range(0, width, LANES):
                value = load(grad, row, column) * load(weight, 0, column)
                normal = (load(x, row, column) - mean) * factor
                store(out, row, column, (value - offset - normal * tilt) * factor)

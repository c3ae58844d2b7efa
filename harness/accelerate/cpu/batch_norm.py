"""BatchNorm in training, alone or with the ReLU after it."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from harness.accelerate.cpu.jit import (
    Array,
    Backward,
    kernel,
    matrix,
    partial_sums,
    pieces,
    rows_of,
    serial,
)
from harness.accelerate.cpu.vector import LANES, filled, if_above, load, root, store, stream


def batch_norm(
    norm: Any, relu: bool, x: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Backward]:
    """Normalises by the batch's statistics, and updates the layer's running ones."""
    rows, out, floor = matrix(x), torch.empty_like(x), np.float32(0 if relu else -np.inf)
    count, sums = len(rows), partial_sums(rows, 2)
    if count == 1:
        raise ValueError("BatchNorm needs more than one value for each channel")
    _moments(rows, *sums)
    line = np.empty((4, x.shape[-1]), np.float32)
    state = (weight, bias, norm.running_mean, norm.running_var)
    _combine(rows, *sums, norm.eps, norm.momentum, *map(matrix, state), line)
    norm.num_batches_tracked.numpy()[...] += 1
    _normalise(rows, line, floor, matrix(out))

    def backward(grad: Tensor) -> tuple[Tensor, ...]:
        grads, sums, grad_input = matrix(grad), partial_sums(rows, 2), torch.empty_like(x)
        _gradient_sums(grads, rows, line, floor, *sums)
        totals = sums.sum(axis=1)
        _input_gradient(grads, rows, line, floor, totals / count, matrix(grad_input))
        return grad_input, *map(torch.from_numpy, totals)

    return out, backward


_MEAN, _FACTOR, _WEIGHT, _BIAS = range(4)  # the rows of `line`


@kernel
def _moments(x: Array, means: Array, squares: Array) -> None:
    """Finds each piece's mean, and its squared distances from that, which cannot cancel."""
    for piece in prange(len(means)):
        first, end = rows_of(piece, x)
        for column in range(0, x.shape[1], LANES):
            mean = spread = filled(0)
            for row in range(first, end):
                mean += stream(x, row, column)
            mean /= end - first
            for row in range(first, end):
                distance = load(x, row, column) - mean
                spread += distance * distance
            store(means, piece, column, mean)
            store(squares, piece, column, spread)


@serial
def _combine(
    x: Array,
    means: Array,
    squares: Array,
    eps: float,
    momentum: float,
    weight: Array,
    bias: Array,
    running_mean: Array,
    running_var: Array,
    line: Array,
) -> None:
    count = len(x)
    for column in range(0, line.shape[1], LANES):
        mean = variance = filled(0)
        for piece in range(len(means)):
            first, end = rows_of(piece, x)
            mean += load(means, piece, column) * ((end - first) / count)
        for piece in range(len(means)):
            first, end = rows_of(piece, x)
            move = load(means, piece, column) - mean
            variance += (load(squares, piece, column) + move * move * (end - first)) / count
        store(line, _MEAN, column, mean)
        store(line, _FACTOR, column, 1 / root(variance + eps))
        store(line, _WEIGHT, column, load(weight, 0, column))
        store(line, _BIAS, column, load(bias, 0, column))
        kept = 1 - momentum
        unbiased = variance * (count / (count - 1))
        store(running_mean, 0, column, load(running_mean, 0, column) * kept + mean * momentum)
        store(running_var, 0, column, load(running_var, 0, column) * kept + unbiased * momentum)


@serial
def _read(line: Array, column: int) -> tuple[Any, Any, Any, Any]:
    return (
        load(line, _MEAN, column),
        load(line, _FACTOR, column),
        load(line, _WEIGHT, column),
        load(line, _BIAS, column),
    )


@kernel
def _normalise(x: Array, line: Array, floor: float, out: Array) -> None:
    for piece in prange(pieces(x)):
        first, end = rows_of(piece, x)
        for column in range(0, x.shape[1], LANES):
            mean, factor, weight, bias = _read(line, column)
            for row in range(first, end):
                value = (load(x, row, column) - mean) * factor * weight + bias
                store(out, row, column, if_above(value, floor, value, floor))


@kernel
def _gradient_sums(
    grad: Array, x: Array, line: Array, floor: float, grad_weight: Array, grad_bias: Array
) -> None:
    for piece in prange(len(grad_bias)):
        first, end = rows_of(piece, x)
        for column in range(0, x.shape[1], LANES):
            mean, factor, weight, bias = _read(line, column)
            weighted = unweighted = filled(0)
            for row in range(first, end):
                normal = (stream(x, row, column) - mean) * factor
                passed = if_above(normal * weight + bias, floor, stream(grad, row, column), 0)
                weighted += passed * normal
                unweighted += passed
            store(grad_weight, piece, column, weighted)
            store(grad_bias, piece, column, unweighted)


@kernel
def _input_gradient(
    grad: Array, x: Array, line: Array, floor: float, means: Array, out: Array
) -> None:
    for piece in prange(pieces(x)):
        first, end = rows_of(piece, x)
        for column in range(0, x.shape[1], LANES):
            mean, factor, weight, bias = _read(line, column)
            tilt, offset = load(means, 0, column), load(means, 1, column)
            for row in range(first, end):
                normal = (load(x, row, column) - mean) * factor
                passed = if_above(normal * weight + bias, floor, load(grad, row, column), 0)
                store(out, row, column, (passed - offset - normal * tilt) * (factor * weight))

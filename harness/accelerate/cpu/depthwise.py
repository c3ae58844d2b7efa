"""Depthwise convolution. Its output and both gradients are sums over the same terms."""

from functools import cache
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from harness.accelerate.cpu.jit import Array, Backward, kernel, matrix
from harness.accelerate.cpu.taps import Groups, TapTable, grouped, tap_table
from harness.accelerate.cpu.vector import LANES, filled, load, store, stream

_BAND = 64  # output positions, which with their inputs stay in the cache from tap to tap
_MOST_PIECES = 64


def depthwise(
    conv: nn.Conv2d, x: Tensor, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, Backward]:
    """Convolves each channel with its own filter, at the layer's present stride and padding."""
    images, channels, table = len(x), x.shape[3], tap_table(conv, x)
    by_output, by_source, by_tap = _terms(table)
    filters = weight.numpy()
    taps = np.ascontiguousarray(filters[:, 0, *table.used].reshape(channels, -1).T)
    zeros = np.zeros((1, channels), np.float32)
    shifts = zeros if bias is None else matrix(bias)
    rows, out = matrix(x), x.new_empty(images, *table.sides, channels)
    _convolve(rows, taps, shifts, *by_output, matrix(out), images)

    def backward(grad: Tensor) -> tuple[Tensor, ...]:
        grad_input, grads = torch.empty_like(x), matrix(grad)
        _convolve(grads, taps, zeros, *by_source, matrix(grad_input), images)
        pieces = min((images + 1) // 2, _MOST_PIECES, 2 + x.numel() // 2**16 * 2)
        sums = np.zeros((pieces, len(taps) + 1, channels), np.float32)
        _correlate(rows, grads, *by_tap, sums.reshape(-1, channels), images, len(taps))
        totals, grad_weight = sums.sum(axis=0), np.zeros_like(filters)
        grad_weight[:, 0, *table.used] = totals[:-1].T.reshape(channels, *table.size)
        return grad_input, torch.from_numpy(grad_weight), torch.from_numpy(totals[-1])

    return out, backward


@cache
def _terms(table: TapTable) -> tuple[Groups, Groups, Groups]:
    output, source, tap = table.output, table.source, table.tap
    bands = -(-table.outputs // _BAND)
    return (
        grouped(output, table.outputs, source, tap),
        grouped(source, table.inputs, output, tap),
        grouped(output // _BAND * table.taps + tap, bands * table.taps, source, output),
    )


@kernel
def _convolve(
    x: Array, taps: Array, bias: Array, starts: Array, terms: Array, out: Array, images: int
) -> None:
    """Convolves four images at once, which share each tap. The last image fills up a group."""
    inputs, outputs = len(x) // images, len(out) // images
    for four in prange((images + 3) // 4):
        a: Any = np.int64(four) * 4
        b, c, d = min(a + 1, images - 1), min(a + 2, images - 1), min(a + 3, images - 1)
        for at in range(outputs):
            for column in range(0, out.shape[1], LANES):
                sum_a = sum_b = sum_c = sum_d = load(bias, 0, column)
                for term in range(starts[at], starts[at + 1]):
                    source, tap = terms[term, 0], load(taps, terms[term, 1], column)
                    sum_a += tap * load(x, a * inputs + source, column)
                    sum_b += tap * load(x, b * inputs + source, column)
                    sum_c += tap * load(x, c * inputs + source, column)
                    sum_d += tap * load(x, d * inputs + source, column)
                store(out, a * outputs + at, column, sum_a)
                store(out, b * outputs + at, column, sum_b)
                store(out, c * outputs + at, column, sum_c)
                store(out, d * outputs + at, column, sum_d)


@kernel
def _correlate(
    x: Array, grad: Array, starts: Array, terms: Array, sums: Array, images: int, taps: int
) -> None:
    """Sums grad_weight over pairs of images: in each piece, a row a tap and one for the bias."""
    inputs, outputs, pieces = len(x) // images, len(grad) // images, len(sums) // (taps + 1)
    for piece in prange(pieces):
        first, pairs = np.int64(piece) * (taps + 1), (images + 1) // 2
        for pair in range(
            np.int64(piece) * pairs // pieces, (np.int64(piece) + 1) * pairs // pieces
        ):
            a = 2 * pair
            b = min(a + 1, images - 1)
            for group in range(len(starts) - 1):
                row = first + group % taps
                for column in range(0, x.shape[1], LANES):
                    sum_a = sum_b = filled(0)
                    for term in range(starts[group], starts[group + 1]):
                        source, at = terms[term, 0], terms[term, 1]
                        grad_a = load(grad, a * outputs + at, column)
                        grad_b = load(grad, b * outputs + at, column)
                        sum_a += grad_a * stream(x, a * inputs + source, column)
                        sum_b += grad_b * stream(x, b * inputs + source, column)
                    store(sums, row, column, load(sums, row, column) + sum_a + sum_b * (b - a))
            for column in range(0, x.shape[1], LANES):
                grad_bias = load(sums, first + taps, column)
                for at in range(a * outputs, (b + 1) * outputs):
                    grad_bias += load(grad, at, column)
                store(sums, first + taps, column, grad_bias)

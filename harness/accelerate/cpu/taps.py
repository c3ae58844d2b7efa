"""Which input positions a convolution's taps meet, as tables for the kernels.

Taps that meet only padding, which on a small map are most, are in none of them.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from harness.accelerate.cpu.jit import Array


class Groups(NamedTuple):
    """Group `n` is the rows of `members` from `starts[n]` up to `starts[n + 1]`."""

    starts: Array
    members: Array


class TapTable:
    """One term for each output position, and each tap that meets the input there."""

    def __init__(self, sides: tuple[int, ...], *geometry: tuple[int, ...]) -> None:
        size, stride, padding = geometry
        positions = np.arange(math.prod(sides)).reshape(sides)
        padded = np.pad(positions, [(edge, edge) for edge in padding], constant_values=-1)
        table = np.lib.stride_tricks.sliding_window_view(padded, size)[:: stride[0], :: stride[1]]
        rows, columns = np.nonzero((table >= 0).any(axis=(0, 1)))
        self.used = slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)
        table = table[:, :, *self.used]
        self.sides, self.size = table.shape[:2], table.shape[2:]
        self.inputs, self.outputs, self.taps = map(math.prod, (sides, self.sides, self.size))
        table = table.reshape(self.outputs, self.taps)
        self.output, self.tap = np.nonzero(table >= 0)
        self.source = table[self.output, self.tap]


def tap_table(conv: nn.Conv2d, x: Tensor) -> TapTable:
    return _remembered(x.shape[1:3], conv.kernel_size, conv.stride, conv.padding)


_remembered = cache(TapTable)


def grouped(key: Array, count: int, *columns: Array) -> Groups:
    order = key.argsort(kind="stable")
    starts = np.searchsorted(key[order], np.arange(count + 1))
    return Groups(starts.astype(np.uint32), np.stack(columns, axis=1)[order].astype(np.uint32))

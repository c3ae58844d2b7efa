"""Linear layers and dense convolutions, as matrix products. `activation` adds their biases."""

from functools import cache
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn
from torch.backends import cpu, mkldnn

from harness.accelerate.cpu.jit import Array, Backward, kernel, matrix
from harness.accelerate.cpu.taps import Groups, TapTable, grouped, tap_table
from harness.accelerate.cpu.vector import LANES, filled, load, store

_MANY_ROWS = 4096
_MOST_POSITIONS = 16  # beyond which oneDNN's convolution repays reordering its weights
ONEDNN_FOR_FP32 = mkldnn.is_available() and cpu.get_cpu_capability() == "AVX512"


def linear(x: Tensor, parameter: Tensor) -> tuple[Tensor, Backward]:
    """Multiplies by the weight of a linear layer or of a 1 x 1 convolution."""
    shape, rows = parameter.shape, x.view(-1, x.shape[-1])
    weight = parameter.to(x.dtype).view(shape[:2])

    def backward(grad: Tensor) -> tuple[Tensor, ...]:
        grads = grad.view(-1, shape[0])
        # Over many rows, the product is faster with the narrower matrix transposed.
        swap = shape[0] > shape[1] and rows.shape[0] >= _MANY_ROWS
        grad_weight = rows.t().mm(grads).t() if swap else grads.t().mm(rows)
        # Autograd would convert it only after the whole node, when it has left the cache.
        grad_weight = grad_weight.to(torch.float32, memory_format=torch.contiguous_format)
        return _times(grads, weight).view(x.shape), grad_weight.view(shape)

    return _times(rows, weight.t()).view(*x.shape[:-1], -1), backward


def convolution(conv: nn.Conv2d, x: Tensor, parameter: Tensor) -> tuple[Tensor, Backward]:
    """Convolves at the layer's present stride and padding."""
    table = tap_table(conv, x)
    if table.outputs > _MOST_POSITIONS:
        return _by_onednn(conv, x, parameter)
    to_patches, to_map = _copies(table)
    images, channels, outputs = len(x), x.shape[3], len(parameter)
    used = parameter[:, :, *table.used].permute(0, 2, 3, 1)
    weight = used.to(x.dtype).reshape(outputs, -1)

    def patches() -> Tensor:
        """Gathers the patches. They are many times the input's size, so they are not kept."""
        out = x.new_empty(images * table.outputs * table.taps, channels)
        _add_rows(matrix(x), *to_patches, matrix(out), images)
        return out.view(-1, weight.shape[1])

    def backward(grad: Tensor) -> tuple[Tensor, ...]:
        grads = grad.view(-1, outputs)
        grad_input, grad_weight = torch.empty_like(x), torch.zeros_like(parameter)
        _add_rows(
            matrix(_times(grads, weight).view(-1, channels)), *to_map, matrix(grad_input), images
        )
        grad_used = grads.t().mm(patches()).view(used.shape)
        grad_weight[:, :, *table.used] = grad_used.permute(0, 3, 1, 2)
        return grad_input, grad_weight

    return _times(patches(), weight.t()).view(images, *table.sides, outputs), backward


def _times(rows: Tensor, weight: Tensor) -> Tensor:
    """Multiplies matrices. torch gives fp32 to MKL, which leaves AMD's AVX-512 unused."""
    if rows.dtype == torch.float32 and ONEDNN_FOR_FP32:
        if not (weight.is_contiguous() or weight.t().is_contiguous()):
            weight = weight.contiguous()  # with gaps in it, oneDNN is hundreds of times slower
        return torch.ops.mkldnn._linear_pointwise.default(rows, weight.t(), None, "none", [], "")
    return rows.mm(weight)


def _by_onednn(conv: nn.Conv2d, x: Tensor, parameter: Tensor) -> tuple[Tensor, Backward]:
    maps, weight = x.permute(0, 3, 1, 2), parameter.to(x.dtype)
    geometry: Any = conv.stride, conv.padding, (1, 1), False, (0, 0), 1

    def backward(grad: Tensor) -> tuple[Tensor, ...]:
        grad_input, grad_weight, _ = torch.ops.aten.convolution_backward(
            grad.permute(0, 3, 1, 2), maps, weight, None, *geometry, (True, True, False)
        )
        return grad_input.permute(0, 2, 3, 1).contiguous(), grad_weight

    out = torch.convolution(maps, weight, None, *geometry)
    return out.permute(0, 2, 3, 1).contiguous(), backward


@cache
def _copies(table: TapTable) -> tuple[Groups, Groups]:
    place = table.output * table.taps + table.tap
    return (
        grouped(place, table.outputs * table.taps, table.source),
        grouped(table.source, table.inputs, place),
    )


@kernel
def _add_rows(x: Array, starts: Array, sources: Array, out: Array, images: int) -> None:
    inputs, outputs = len(x) // images, len(out) // images
    for number in prange(images):
        image = np.int64(number)
        for at in range(outputs):
            for column in range(0, x.shape[1], LANES):
                value = filled(0)
                for term in range(starts[at], starts[at + 1]):
                    value += load(x, image * inputs + sources[term, 0], column)
                store(out, image * outputs + at, column, value)

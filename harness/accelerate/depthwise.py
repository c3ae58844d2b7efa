"""Depthwise convolution for the CPU, with both gradients routed through fast kernels.

oneDNN's forward kernel is fast for every shape. Its backward kernels drop to a slow general path
for kernels wider than 3, for maps smaller than the kernel, and for strides in bf16.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_input, conv2d_weight

Pair = tuple[int, int]

# Beyond this many positions, the transposes of `_correlate` cost more than they save in fp32.
_LARGE_MAP = 32 * 32


class DepthwiseConv2d(nn.Conv2d):
    """One filter for each channel, an odd kernel, and zero padding of half the kernel."""

    @staticmethod
    def covers(conv: nn.Conv2d) -> bool:
        return (
            conv.groups == conv.in_channels == conv.out_channels > 1
            and all(size % 2 == 1 for size in conv.kernel_size)
            and conv.padding == tuple(size // 2 for size in conv.kernel_size)
            and conv.dilation == (1, 1)
            and conv.padding_mode == "zeros"
        )

    def forward(self, x: Tensor) -> Tensor:
        # Taps farther out than the map is wide meet only padding, and have no gradient.
        rows, columns = (
            slice(max(0, size // 2 - side + 1), size // 2 + side)
            for size, side in zip(self.kernel_size, x.shape[2:], strict=True)
        )
        weight, bias = self.weight[:, :, rows, columns], self.bias
        if torch.is_autocast_enabled("cpu"):
            dtype = torch.get_autocast_dtype("cpu")
            x, weight, bias = (
                x.to(dtype),
                weight.to(dtype),
                None if bias is None else bias.to(dtype),
            )
        return _Depthwise.apply(x, weight, bias, self.stride)


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: Pair) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return functional.conv2d(x, weight, bias, stride, _radius(weight), groups=len(weight))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_input, for_weight, for_bias, _ = ctx.needs_input_grad
        return (
            _input_gradient(x, weight, grad, ctx.stride) if for_input else None,
            _weight_gradient(x, weight, grad, ctx.stride) if for_weight else None,
            grad.sum((0, 2, 3)) if for_bias else None,
            None,
        )


def _radius(weight: Tensor) -> Pair:
    return weight.shape[2] // 2, weight.shape[3] // 2


def _input_gradient(x: Tensor, weight: Tensor, grad: Tensor, stride: Pair) -> Tensor:
    """A forward convolution with the kernel flipped, of the gradient spread by the stride."""
    radius, channels = _radius(weight), len(weight)
    if stride != (1, 1):
        if x.dtype == torch.float32:
            return conv2d_input(x.shape, weight, grad, stride, radius, groups=channels)
        spread = torch.zeros_like(x)
        spread[:, :, :: stride[0], :: stride[1]] = grad
        grad = spread
    return functional.conv2d(grad, weight.flip(2, 3), padding=radius, groups=channels)


def _weight_gradient(x: Tensor, weight: Tensor, grad: Tensor, stride: Pair) -> Tensor:
    rows, columns = radius = _radius(weight)
    large = x.dtype == torch.float32 and x.shape[2] * x.shape[3] > _LARGE_MAP
    if columns > 1 and not large:
        return _correlate(x, grad, stride, radius)
    if x.shape[2] < weight.shape[2] or x.shape[3] < weight.shape[3]:
        # Padded by hand, a tiny map is large enough for the fast kernel.
        x, radius = functional.pad(x, (columns, columns, rows, rows)), (0, 0)
    return conv2d_weight(x, weight.shape, grad, stride, radius, groups=len(weight))


def _correlate(x: Tensor, grad: Tensor, stride: Pair, radius: Pair) -> Tensor:
    """Slides each output gradient over its own input map, then sums over the images.

    That is one forward depthwise convolution, with a channel for each pair of image and channel.
    """
    images, channels, height, width = x.shape
    pairs = images * channels
    maps = x.permute(2, 3, 0, 1).reshape(1, height, width, pairs).permute(0, 3, 1, 2)
    filters = grad.reshape(pairs, 1, *grad.shape[2:])
    taps = functional.conv2d(maps, filters, padding=radius, dilation=stride, groups=pairs)
    # A stride that does not divide the map leaves room for shifts beyond the kernel.
    taps = taps[0, :, : 2 * radius[0] + 1, : 2 * radius[1] + 1]
    summed = taps.permute(1, 2, 0).unflatten(2, (images, channels)).sum(2)
    return summed.permute(2, 0, 1).unsqueeze(1)

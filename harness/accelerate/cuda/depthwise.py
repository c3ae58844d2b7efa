"""The Triton kernels as a layer, through operators that the compiler can put in its graphs."""

from typing import Any

import torch
import triton
from torch import Tensor, nn

from harness.accelerate.cuda import kernels

# Fixed, not autotuned, so that a seed gives the same sums each time.
BLOCK = {"ROWS": 16, "CHANNELS": 32}


def covers(conv: nn.Module) -> bool:
    """One filter for each channel, a square odd kernel padded by half, and a stride of 1 or 2."""
    if type(conv) is not nn.Conv2d or not conv.groups == conv.in_channels == conv.out_channels > 1:
        return False
    size = conv.kernel_size[0]
    centred = size % 2 == 1 and conv.kernel_size[1] == size and conv.padding == (size // 2,) * 2
    plain = conv.dilation == (1, 1) and conv.padding_mode == "zeros"
    return centred and plain and conv.stride in ((1, 1), (2, 2))


class DepthwiseConv2d(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        last = x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last)
        if not (self.training and last and x.dtype in (torch.float32, torch.bfloat16)):
            return super().forward(x)
        if torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        # Taps farther out than the map is wide meet only padding.
        size = self.kernel_size[0]
        edge = max(0, size // 2 + 1 - max(x.shape[2:]))
        taps = self.weight[:, 0, edge : size - edge, edge : size - edge].permute(1, 2, 0)
        bias = taps.new_zeros(self.out_channels) if self.bias is None else self.bias
        height, width = (-(-side // self.stride[0]) for side in x.shape[2:])
        out = _convolve(x.permute(0, 2, 3, 1), taps, bias, height, width, self.stride[0], 1)
        return out.permute(0, 3, 1, 2)


def strip(width: int, spread: int = 1) -> int:
    """Seven columns for the maps of 224 px, and otherwise up to eight."""
    return 7 if width % 7 == 0 and spread == 1 else min(8, width + width % spread)


@torch.library.custom_op("harness::depthwise", mutates_args=())
def _convolve(
    x: Tensor, taps: Tensor, bias: Tensor, height: int, width: int, stride: int, spread: int
) -> Tensor:
    """`taps` is (row, column, channel). `height` and `width` are the output's."""
    out = _output(x, taps, bias, height, width, stride, spread)
    rows, channels, columns = len(x) * height, x.shape[3], strip(width, spread)
    blocks = triton.cdiv(rows, BLOCK["ROWS"]) * triton.cdiv(width, columns)
    kernels.convolve[blocks, triton.cdiv(channels, BLOCK["CHANNELS"])](
        *(x.contiguous(), taps.contiguous(), bias, out),
        *(rows, *x.shape[1:3], height, width, channels),
        *(len(taps), stride, spread, columns),
        **BLOCK,
    )
    return out


@torch.library.custom_op("harness::depthwise_taps_gradient", mutates_args=())
def _correlate(x: Tensor, grad: Tensor, size: int, stride: int) -> Tensor:
    images, height, width, channels = grad.shape
    blocks = triton.cdiv(images * height, BLOCK["ROWS"])
    sums = x.new_empty(blocks, size, size, channels, dtype=torch.float32)
    kernels.correlate[blocks * size, triton.cdiv(channels, BLOCK["CHANNELS"])](
        *(x.contiguous(), grad.contiguous(), sums),
        *(images * height, *x.shape[1:3], height, width, channels),
        *(size, stride, strip(width)),
        **BLOCK,
    )
    return sums.sum(0)


def _output(x: Tensor, taps: Tensor, bias: Tensor, height: int, width: int, *_: int) -> Tensor:
    return x.new_empty(len(x), height, width, x.shape[3])


def _taps_gradient(x: Tensor, grad: Tensor, size: int, stride: int) -> Tensor:
    return x.new_empty(size, size, x.shape[3], dtype=torch.float32)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, taps, _, _, _, ctx.stride, _ = inputs
    ctx.save_for_backward(x, taps)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """The input's gradient is the same convolution, with the kernel flipped."""
    x, taps = ctx.saved_tensors
    no_bias = taps.new_zeros(x.shape[3])
    return (
        _convolve(grad, taps.flip(0, 1), no_bias, x.shape[1], x.shape[2], 1, ctx.stride),
        _correlate(x, grad, len(taps), ctx.stride),
        grad.sum((0, 1, 2), dtype=torch.float32) if ctx.needs_input_grad[2] else None,
        *[None] * 4,
    )


_convolve.register_fake(_output)
_convolve.register_autograd(_backward, setup_context=_remember)
_correlate.register_fake(_taps_gradient)

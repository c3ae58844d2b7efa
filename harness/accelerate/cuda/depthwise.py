"""The Triton kernels as a layer, through operators that the compiler can put in its graphs."""

from typing import Any

import torch
import triton
from torch import Tensor, nn

from harness.accelerate import tally
from harness.accelerate.cuda import kernels

# Fixed, not autotuned, so that a seed gives the same sums each time.
BLOCK = {"ROWS": 16, "CHANNELS": 32}


def covers(conv: nn.Module) -> bool:
    """Returns whether `conv` is torch's own convolution, in a form that the kernels compute."""
    return type(conv) is nn.Conv2d and _fits(conv)


def _fits(conv: nn.Conv2d) -> bool:
    """Asks for one square odd filter a channel, padding by half, and a stride of 1 or 2."""
    weight = getattr(conv, "weight", None)  # a computed one is missing before the first call
    if weight is None or weight.dtype != torch.float32 or conv.groups == 1:
        return False
    size = weight.shape[-1]
    if weight.shape != (conv.groups, 1, size, size):
        return False
    if conv.bias is not None and not (
        conv.bias.shape == (conv.groups,) and conv.bias.is_contiguous()
    ):
        return False
    centred = size % 2 == 1 and conv.padding == (size // 2,) * 2
    plain = conv.dilation == (1, 1) and conv.padding_mode == "zeros"
    return centred and plain and conv.stride in ((1, 1), (2, 2))


class DepthwiseConv2d(nn.Conv2d):
    """A convolution that runs on the Triton kernels at each call where it fits them."""

    def forward(self, x: Tensor) -> Tensor:
        last = x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last)
        usual = last and x.shape[1] == self.groups and x.dtype in (torch.float32, torch.bfloat16)
        if not (self.training and usual and _fits(self)):
            return super().forward(x)
        if not torch.compiler.is_compiling():
            tally.count()
        if torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        # Taps farther out than the map is wide meet only padding.
        size = self.weight.shape[-1]
        edge = max(0, size // 2 + 1 - max(x.shape[2:]))
        taps = self.weight[:, 0, edge : size - edge, edge : size - edge].permute(1, 2, 0)
        bias = taps.new_zeros(self.groups) if self.bias is None else self.bias
        height, width = (-(-side // self.stride[0]) for side in x.shape[2:])
        out = _convolve(x.permute(0, 2, 3, 1), taps, bias, height, width, self.stride[0], 1)
        return out.permute(0, 3, 1, 2)


def strip(width: int, spread: int = 1) -> int:
    """Returns the columns of a strip: seven for the maps of 224 px, and otherwise up to eight."""
    return 7 if width % 7 == 0 and spread == 1 else min(8, width + width % spread)


@torch.library.custom_op("harness::depthwise", mutates_args=())
def _convolve(
    x: Tensor, taps: Tensor, bias: Tensor, height: int, width: int, stride: int, spread: int
) -> Tensor:
    """Convolves. `taps` is (row, column, channel). `height` and `width` are the output's."""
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
    """Returns the gradients. grad_input is the same convolution, with the kernel flipped."""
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

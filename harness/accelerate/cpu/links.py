"""Pairs each covered layer with its kernel, and with the stock operator that this stands for."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import functional

from harness.accelerate.cpu import activation, dense
from harness.accelerate.cpu.batch_norm import batch_norm
from harness.accelerate.cpu.depthwise import depthwise
from harness.accelerate.cpu.jit import Backward
from harness.accelerate.cpu.layer_norm import layer_norm
from harness.accelerate.cpu.roles import Role


class Link(NamedTuple):
    """One operator. Both functions take the input, with its channels last, and the parameters."""

    kernel: Callable[..., tuple[Tensor, Backward]]
    stock: Callable[..., Tensor]
    parameters: tuple[Tensor | None, ...]
    lowers: bool = False  # whether autocast would lower its input's precision


def links_of(run: Sequence[tuple[Role | None, Any]]) -> Iterator[Link]:
    """Yields the links of consecutive layers, with the values that their attributes have now."""
    bias = None  # of the product before, which a GELU adds on its way
    for index, (role, layer) in enumerate(run, start=1):
        last = index == len(run)
        following = None if last else run[index][0]
        match role:
            case "gelu":
                yield Link(activation.gelu, _gelu, (bias,))
                bias = None
            case "batch_norm":
                relu = following == "relu"
                stock = partial(_batch_norm, layer.eps, relu)
                yield Link(partial(batch_norm, layer, relu), stock, (layer.weight, layer.bias))
            case "layer_norm" | "channel_norm":
                # At the end it may start a residual stream, which on CUDA is fp32 too.
                kernel = partial(layer_norm, layer.eps, last)
                yield Link(kernel, partial(_layer_norm, layer.eps), (layer.weight, layer.bias))
            case "conv" if layer.groups > 1:
                stock = partial(_convolution, layer.stride, layer.padding, layer.groups)
                yield Link(partial(depthwise, layer), stock, (layer.weight, layer.bias), True)
            case "conv" | "linear":
                if role == "linear" or layer.kernel_size == layer.stride == (1, 1):
                    yield Link(dense.linear, _linear, (layer.weight,), True)
                else:
                    stock = partial(_convolution, layer.stride, layer.padding, 1)
                    yield Link(partial(dense.convolution, layer), stock, (layer.weight,), True)
                if following == "gelu":
                    bias = layer.bias
                elif (shift := layer.bias) is not None:
                    yield Link(activation.shift, Tensor.add, (shift,))


def _gelu(x: Tensor, bias: Tensor | None) -> Tensor:
    return functional.gelu(x if bias is None else x + bias)


def _batch_norm(eps: float, relu: bool, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    out = functional.batch_norm(x.flatten(0, -2), None, None, weight, bias, True, eps=eps)
    return (out.relu() if relu else out).view_as(x)


def _layer_norm(eps: float, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias, eps)


def _linear(x: Tensor, weight: Tensor) -> Tensor:
    return functional.linear(x, weight.flatten(1))


def _convolution(
    stride: Any, padding: Any, groups: int, x: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    out = functional.conv2d(x.permute(0, 3, 1, 2), weight, bias, stride, padding, 1, groups)
    return out.permute(0, 2, 3, 1)

"""Pairs each covered layer with its kernel, and with the stock operator that this stands for."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from harness.accelerate.cpu import activation, dense
from harness.accelerate.cpu.batch_norm import batch_norm
from harness.accelerate.cpu.chain import Link, chained, summed
from harness.accelerate.cpu.depthwise import depthwise
from harness.accelerate.cpu.layer_norm import layer_norm
from harness.accelerate.cpu.residual import join
from harness.accelerate.cpu.runs import Residual
from harness.accelerate.cpu.steps import Step, factors


def links_of(run: Sequence[Step], images: int) -> list[Link]:
    """Returns a run's links, with the values that attributes have now, and draws any drop path."""
    return list(_links(run, images))


def join_link(
    ending: Sequence[Step],
    relu: bool,
    images: int,
    shortcut: Tensor | None,
    bias: Tensor | None = None,
) -> Link:
    """Returns the link that ends a branch and adds the shortcut, which `summed` may supply."""
    gamma = kept = None
    for step in ending:
        if step.role == "channel_scale":
            gamma = factors(step.layer)
        else:
            kept = step.stock(torch.ones(images))
    return Link(partial(join, kept, relu), partial(_join, kept, relu), (shortcut, bias, gamma))


def _links(run: Sequence[Step], images: int) -> Iterator[Link]:
    bias = None  # of the product before, which a GELU adds on its way
    for index, (role, layer) in enumerate(run, start=1):
        following = run[index].role if index < len(run) else None
        match role:
            case "sum":
                yield _residual_link(layer, following == "relu", images)
            case "gelu":
                yield Link(activation.gelu, _gelu, (bias,))
                bias = None
            case "batch_norm":
                relu = following == "relu"
                stock = partial(_batch_norm, layer.eps, relu)
                yield Link(partial(batch_norm, layer, relu), stock, (layer.weight, layer.bias))
            case "layer_norm" | "channel_norm":
                # It may start a residual stream, which on CUDA is fp32 too.
                kernel = partial(layer_norm, layer.eps, following in (None, "sum"))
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


def _residual_link(residual: Residual, relu: bool, images: int) -> Link:
    shortcut, branch = links_of(residual.shortcut, images), links_of(residual.branch, images)
    # The join adds the last product's bias on its way.
    bias = branch.pop().parameters[0] if branch and branch[-1].kernel is activation.shift else None
    end = join_link(residual.ending, relu, images, None, bias)
    return summed(chained(shortcut), chained(branch), end)


def _join(
    kept: Tensor | None,
    relu: bool,
    branch: Tensor,
    shortcut: Tensor,
    bias: Tensor | None,
    gamma: Tensor | None,
) -> Tensor:
    branch = branch if bias is None else branch + bias
    branch = branch if gamma is None else branch * gamma
    branch = branch if kept is None else branch * kept.view(-1, *[1] * (branch.ndim - 1))
    return (shortcut + branch).relu() if relu else shortcut + branch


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

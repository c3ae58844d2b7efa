"""Layers as links: functions that return their output together with their backward pass."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ablations.models.convnet import Block
from harness.accelerate.cpu import activation, dense
from harness.accelerate.cpu.batch_norm import batch_norm
from harness.accelerate.cpu.depthwise import depthwise
from harness.accelerate.cpu.jit import Backward
from harness.accelerate.cpu.layer_norm import layer_norm
from harness.accelerate.cpu.residual import join


class Link(NamedTuple):
    """Tensors have their channels last. A gradient comes in the type of the output."""

    function: Callable[[Tensor], tuple[Tensor, Backward]]
    parameters: Sequence[Tensor | None]
    lowers: bool = False  # whether autocast would lower its input's precision


def linked(layers: Sequence[nn.Module]) -> Link:
    links = list(_links(_unnested(layers)))
    return Link(partial(_in_turn, links), [p for link in links for p in link.parameters])


def residual(
    shortcut: Link, branch: Link, gamma: Tensor | None, drop: nn.Module, relu: bool
) -> Link:
    function = partial(_residual, shortcut, branch, gamma, drop, relu)
    return Link(function, [*shortcut.parameters, *branch.parameters, gamma])


def is_idle(layer: nn.Module) -> bool:
    return type(layer) is nn.Identity or (type(layer) is nn.Dropout and layer.p == 0)


def _unnested(layers: Sequence[nn.Module]) -> list[Any]:
    found: list[nn.Module] = []
    for layer in layers:
        if isinstance(layer, nn.Sequential):
            found += _unnested(list(layer))
        elif not is_idle(layer):
            found.append(layer)
    return found


def _links(layers: list[Any]) -> Iterator[Link]:
    bias = None  # of the product before, which a GELU adds on its way
    for layer, following in zip(layers, [*layers[1:], None], strict=False):
        if isinstance(layer, nn.GELU):
            yield Link(partial(activation.gelu, bias), [bias])
            bias = None
        elif isinstance(layer, nn.BatchNorm2d):
            relu = isinstance(following, nn.ReLU)
            yield Link(partial(batch_norm, layer, relu), [layer.weight, layer.bias])
        elif isinstance(layer, nn.LayerNorm):
            # At the end it may start a residual stream, which on CUDA is fp32 too.
            yield Link(partial(layer_norm, layer, following is None), [layer.weight, layer.bias])
        elif isinstance(layer, nn.Conv2d) and layer.groups > 1:
            yield Link(partial(depthwise, layer), [layer.weight, layer.bias], lowers=True)
        elif isinstance(layer, nn.Conv2d | nn.Linear):
            pointwise = isinstance(layer, nn.Linear) or layer.kernel_size == layer.stride == (1, 1)
            product: Any = dense.linear if pointwise else dense.convolution
            yield Link(partial(product, layer), [layer.weight], lowers=True)
            if isinstance(following, nn.GELU):
                bias = layer.bias
            elif layer.bias is not None:
                yield Link(partial(activation.shift, layer.bias), [layer.bias])
        elif isinstance(layer, Block):
            shortcut, branch = linked([layer.shortcut]), linked([layer.branch])
            gamma, relu = getattr(layer.scale, "gamma", None), isinstance(layer.act, nn.ReLU)
            yield residual(shortcut, branch, gamma, layer.drop_path, relu)
            yield from _links([layer.act])


def _in_turn(links: list[Link], x: Tensor) -> tuple[Tensor, Backward]:
    steps, lowering = [], torch.is_autocast_enabled("cpu")
    for link in links:
        x, step = link.function(x.bfloat16() if lowering and link.lowers else x)
        steps.append((step, x.dtype))

    def backward(grad: Any) -> tuple[Tensor, ...]:
        found: list[Tensor] = []
        while steps:  # each lets go of what it kept as soon as it is done
            step, dtype = steps.pop()
            grad, *grad_parameters = step(grad if grad.dtype == dtype else grad.to(dtype))
            found[:0] = grad_parameters
        return grad, *found

    return x, backward


def _residual(
    shortcut: Link, branch: Link, gamma: Tensor | None, drop: Any, relu: bool, x: Tensor
) -> tuple[Tensor, Backward]:
    (passed, shortcut_step), (changed, branch_step) = shortcut.function(x), branch.function(x)
    kept = drop(torch.ones(len(x))) if drop.drop_prob else None
    out, join_step = join(passed, changed, gamma, kept, relu)

    def backward(grad: Tensor) -> tuple[Tensor, ...]:
        grad_passed, grad_changed, grad_gamma = join_step(grad)
        one, *grad_shortcut = shortcut_step(grad_passed)
        other, *grad_branch = branch_step(grad_changed)
        return one + other, *grad_shortcut, *grad_branch, grad_gamma

    return out, backward

"""Which layers the links compute exactly. A subclass may differ, so types have to match."""

from collections.abc import Sequence
from typing import Any

import torch
from timm.layers import DropPath
from torch import nn

from ablations.models.convnet import Block
from ablations.models.layers import ChannelNorm, LayerScale
from ablations.models.transformer import TransformerBlock
from harness.accelerate.cpu.links import is_idle

_ON_MAPS = (nn.Conv2d, nn.BatchNorm2d, ChannelNorm)
_FEWEST_CHANNELS = 8  # a stem's three would leave most lanes empty


def takes_maps(layers: Sequence[nn.Module]) -> bool:
    """Whether they have the channels second, and not last."""
    return any(isinstance(part, _ON_MAPS) for layer in layers for part in layer.modules())


def continues(run: Sequence[nn.Module], layer: nn.Module) -> bool:
    """Whether `layer` can follow `run` in one node, or start one if `run` is empty."""
    if not is_untouched(layer):
        return False
    if type(layer) is nn.ReLU:
        return bool(run) and type(run[-1]) is nn.BatchNorm2d
    if is_idle(layer) or _is_exact_gelu(layer):
        return bool(run)
    return _covers(layer) and (not run or takes_maps([layer]) == takes_maps(run))


def covers_second_half(block: TransformerBlock) -> bool:
    drops = [type(layer) for layer in block.drop.modules() if is_untouched(layer)]
    if drops != [nn.Sequential, nn.Dropout, DropPath] or not is_idle(block.drop[0]):
        return False
    return continues([], block.norm2) and continues([block.norm2], block.mlp)


def is_untouched(layer: nn.Module) -> bool:
    """A link would pass by the layer's hooks, and a `forward` that the model has given it."""
    return not _has_hooks(layer) and "forward" not in vars(layer)


def still_covered(modules: Sequence[nn.Module]) -> bool:
    """While it runs, a model may stop training a layer, hook it, or turn a dropout on."""
    return all(m.training and not _has_hooks(m) and not vars(m).get("p") for m in modules)


def _has_hooks(layer: nn.Module) -> bool:
    forward = layer._forward_hooks or layer._forward_pre_hooks
    return bool(forward or layer._backward_hooks or layer._backward_pre_hooks)


def _covers(layer: Any) -> bool:
    kind = type(layer)
    if kind is nn.Sequential:
        layers = list(layer)
        return bool(layers) and all(continues(layers[:n], part) for n, part in enumerate(layers))
    if kind is Block:
        return _covers_block(layer)
    if any(parameter.dtype != torch.float32 for parameter in layer.parameters()):
        return False
    if (
        kind in (nn.Conv2d, nn.Linear)
        and layer.bias is not None
        and len(layer.bias) != len(layer.weight)
    ):
        return False
    if kind is nn.Conv2d:
        return _covers_convolution(layer)
    if kind is nn.BatchNorm2d:
        return layer.bias is not None and layer.track_running_stats and layer.momentum is not None
    if kind in (nn.LayerNorm, ChannelNorm):
        return layer.bias is not None and len(layer.normalized_shape) == 1
    return kind is nn.Linear


def _covers_block(block: Block) -> bool:
    """A user's function may have replaced any part of a built-in block."""
    return (
        all(map(is_untouched, block.children()))
        and _covers(block.branch)
        and (is_idle(block.shortcut) or _covers(block.shortcut))
        and type(block.scale) in (LayerScale, nn.Identity)
        and type(block.drop_path) is DropPath
        and (type(block.act) in (nn.ReLU, nn.Identity) or _is_exact_gelu(block.act))
    )


def _is_exact_gelu(layer: nn.Module) -> bool:
    return type(layer) is nn.GELU and layer.approximate == "none"


def _covers_convolution(conv: Any) -> bool:
    """Its attributes may have been edited since it was made, as in `conv.stride = 1`."""
    if not all(type(pair) is tuple and len(pair) == 2 for pair in (conv.stride, conv.padding)):
        return False
    size = conv.kernel_size if type(conv.kernel_size) is tuple else ()
    if conv.weight.shape != (conv.out_channels, conv.in_channels // conv.groups, *size):
        return False
    if conv.dilation != (1, 1) or conv.padding_mode != "zeros":
        return False
    if any(2 * edge >= side for edge, side in zip(conv.padding, size, strict=True)):
        return False
    if conv.groups == 1:
        return conv.in_channels >= _FEWEST_CHANNELS
    return conv.groups == conv.in_channels == conv.out_channels

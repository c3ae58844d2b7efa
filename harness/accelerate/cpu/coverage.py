"""Which calls the kernels compute exactly. This is asked anew at every call."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.modules.module import _has_any_global_hook

from harness.accelerate.cpu.roles import Role

type Shape = tuple[int, ...]
"""A tensor's shape, with its channels last."""

_FEWEST_CHANNELS = 8  # a stem's three would leave most lanes empty


def plain_autograd() -> bool:
    """Returns whether torch runs as usual, with nothing that has to see each operator.

    Activation checkpointing is such a thing: it hooks the tensors that operators save.
    """
    return not (
        torch.compiler.is_compiling()
        or torch._C._autograd._top_saved_tensors_default_hooks(False)
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_torch_function_mode_enabled()
        or forward_ad._current_level >= 0
        or _has_any_global_hook()
        or (torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") != torch.bfloat16)
    )


def covers_input(x: Any) -> bool:
    """Returns whether the kernels can read `x`."""
    if type(x) is not Tensor or x.dtype not in (torch.float32, torch.bfloat16):
        return False
    return x.is_cpu and x.layout == torch.strided and not x.is_nested and x.numel() > 1


def is_channels_last(x: Tensor) -> bool:
    """Returns whether `x` is maps in channels-last. With one channel, the layouts look alike."""
    return x.is_contiguous(memory_format=torch.channels_last) and x.shape[1] > 1


def is_vector(tensor: Any, width: int) -> bool:
    """Returns whether `tensor` has one fp32 value for each channel, side by side."""
    return _is_fp32(tensor) and tensor.shape == (width,) and tensor.is_contiguous()


def output_shape(role: Role | None, layer: Any, shape: Shape) -> Shape | None:
    """Returns the shape that `layer` makes of `shape`, or None if no kernel covers it now."""
    width = shape[-1]
    match role:
        case "conv" | "linear":
            weight, bias = layer.weight, layer.bias
            if not (_is_fp32(weight) and weight.numel()):
                return None
            sizes = weight.shape
            if not (bias is None or is_vector(bias, sizes[0])):
                return None
            if role == "conv":
                return (
                    _convolved(layer, shape, sizes[0])
                    if _covers_conv(layer, sizes, width)
                    else None
                )
            return (*shape[:-1], sizes[0]) if sizes[1:] == (width,) else None
        case "batch_norm":
            state = (layer.weight, layer.bias, layer.running_mean, layer.running_var)
            fits = layer.track_running_stats and layer.momentum is not None
            fits = fits and layer.num_batches_tracked is not None
            return shape if fits and all(is_vector(part, width) for part in state) else None
        case "layer_norm" | "channel_norm":
            fits = is_vector(layer.weight, width) and is_vector(layer.bias, width)
            return shape if fits and layer.normalized_shape == (width,) else None
        case "gelu":
            return shape if layer.approximate == "none" else None
    return None


def _is_fp32(tensor: Any) -> bool:
    return type(tensor) in (nn.Parameter, Tensor) and tensor.dtype == torch.float32


def _convolved(conv: Any, shape: Shape, outputs: int) -> Shape | None:
    size, stride, padding = conv.kernel_size, conv.stride, conv.padding
    rows = (shape[1] + 2 * padding[0] - size[0]) // stride[0] + 1
    columns = (shape[2] + 2 * padding[1] - size[1]) // stride[1] + 1
    return (shape[0], rows, columns, outputs) if rows > 0 and columns > 0 else None


def _covers_conv(conv: Any, shape: torch.Size, width: int) -> bool:
    """Checks attributes that may have been edited since, as in `conv.stride = 1`."""
    size, stride, padding = conv.kernel_size, conv.stride, conv.padding
    if not (type(stride) is type(padding) is tuple and len(stride) == len(padding) == 2):
        return False
    if shape[2:] != size or conv.dilation != (1, 1) or conv.padding_mode != "zeros":
        return False
    if 2 * padding[0] >= size[0] or 2 * padding[1] >= size[1]:
        return False
    if conv.groups == 1:
        return shape[1] == width >= _FEWEST_CHANNELS
    return conv.groups == width == shape[0] and shape[1] == 1

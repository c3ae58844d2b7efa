"""Adapts saved tensors to a network that is built for another image size."""

import math

from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from ablations.models.swin import WindowAttention
from ablations.models.transformer import POSITION_TABLE, Embedding
from ablations.models.vit import Stem


def depends_on_image_size(name: str) -> bool:
    """Returns whether a tensor of this name is a table of positions."""
    return bool(POSITION_TABLE.search(name.rpartition(".")[2]))


def resized(model: nn.Module, name: str, tensor: Tensor, slot: Tensor) -> Tensor:
    """Returns the tensor in its slot's shape where that keeps its meaning, or else as it is."""
    if tensor.shape == slot.shape:
        return tensor
    if (*tensor.shape, 1, 1) == slot.shape:  # a linear layer that is a 1x1 convolution here
        return tensor[..., None, None]
    path, _, leaf = name.rpartition(".")
    if leaf not in ("position", "bias_table"):
        return tensor
    match model.get_submodule(path):
        case Embedding() | Stem() if tensor.shape[2:] == slot.shape[2:]:
            side = math.isqrt(slot.shape[1])
            return resample_abs_pos_embed(tensor, [side, side], None, slot.shape[1] - side * side)
        case WindowAttention(windows=(side, size, _)) if side == size and len(tensor) > len(slot):
            # A window that has shrunk to its map has the offsets in the middle of the table.
            old, new = math.isqrt(len(tensor)), math.isqrt(len(slot))
            middle = slice((old - new) // 2, (old + new) // 2)
            return tensor.unflatten(0, (old, old))[middle, middle].flatten(0, 1)
    return tensor

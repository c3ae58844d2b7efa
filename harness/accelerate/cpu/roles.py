"""What a module computes, as far as the kernels know it. A subclass may differ, so types match."""

from functools import cache
from typing import Any, Literal

from timm.layers import DropPath
from torch import nn

from harness.accelerate.cpu.wiring import (
    Call,
    ChannelScale,
    Inherited,
    Permute,
    Sum,
    operations,
    read,
)
from harness.accelerate.forward import TunedForward

type Role = Literal[
    "conv",
    "linear",
    "batch_norm",
    "layer_norm",
    "channel_norm",
    "gelu",
    "relu",
    "identity",
    "dropout",
    "drop_path",
    "channel_scale",
    "sequential",
    "sum",  # of no module, but of a step in a block
    "block",  # a forward that only calls layers and adds their results
]

_LAYERS: dict[type[nn.Module], Role] = {
    nn.Conv2d: "conv",
    nn.Linear: "linear",
    nn.BatchNorm2d: "batch_norm",
    nn.LayerNorm: "layer_norm",
    nn.GELU: "gelu",
    nn.ReLU: "relu",
    nn.Identity: "identity",
    nn.Dropout: "dropout",
    DropPath: "drop_path",
}
# As they were on import, so that a later patch shows.
_FORWARDS = {kind: kind.forward for kind in _LAYERS} | {nn.Sequential: nn.Sequential.forward}
_OVER_CHANNELS = (Permute((0, 2, 3, 1)), Inherited(), Permute((0, 3, 1, 2)))


def role_of(module: nn.Module) -> Role | None:
    """Returns the role of the `forward` that the module's class has at present."""
    kind = type(module)
    forward = kind.forward
    if kind in _LAYERS:
        return _LAYERS[kind] if forward is _FORWARDS[kind] else None
    if forward is _FORWARDS[nn.Sequential]:
        return "sequential"
    role = _role_by_wiring(forward, getattr(forward, "__code__", None))
    parent: Any = kind.__mro__[1]
    if role == "channel_norm" and getattr(parent, "forward", None) is not _FORWARDS[nn.LayerNorm]:
        return None
    return role


def can_bypass(module: nn.Module) -> bool:
    """Returns whether the module is training, and a call to it would only run its `forward`."""
    state = vars(module)
    return (
        state["training"]
        and not (state["_forward_hooks"] or state["_forward_pre_hooks"])
        and not (state["_backward_hooks"] or state["_backward_pre_hooks"])
        and ("forward" not in state or type(state["forward"]) is TunedForward)
        and type(module).__call__ is nn.Module.__call__
    )


@cache
def _role_by_wiring(forward: object, code: object) -> Role | None:
    """Classifies a `forward`. `code` is in the key since a notebook's autoreload swaps it."""
    match wiring := read(forward):
        case None:
            return None
        case (ChannelScale(),):
            return "channel_scale"
        case _ if wiring == _OVER_CHANNELS:
            return "channel_norm"
    return "block" if all(isinstance(step, Call | Sum) for step in operations(wiring)) else None

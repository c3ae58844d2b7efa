"""Gives a model's modules a `forward` that decides at each call whether the kernels apply."""

from typing import Any

from torch import nn

from ablations.models.transformer import DotProduct
from harness.accelerate.cpu.attention import TunedAttention
from harness.accelerate.cpu.coverage import plain_autograd
from harness.accelerate.cpu.follow import follow
from harness.accelerate.cpu.jit import use_torchs_threads
from harness.accelerate.cpu.roles import role_of
from harness.accelerate.forward import TunedForward

_TUNED = ("block", "sequential", "conv", "linear", "batch_norm", "layer_norm", "channel_norm")


def tune(model: nn.Module) -> None:
    """Tunes the model in place. A module that has been given its own `forward` keeps it."""
    use_torchs_threads()
    for module in model.modules():
        if "forward" in vars(module):
            continue
        if isinstance(module, DotProduct):
            module.forward = TunedForward(_attention_forward, module)  # type: ignore[method-assign]
        elif role_of(module) in _TUNED:
            module.forward = TunedForward(_forward, module)


def fuses_with_neighbours(module: nn.Module) -> bool:
    """Returns whether a hook on the module could split a kernel. A block's splits only a node."""
    return role_of(module) not in (None, "block")


def _forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if _applies(module) and len(args) == 1 and not kwargs and (role := role_of(module)):
        return follow(role, module, args[0])
    return type(module).forward(module, *args, **kwargs)


def _attention_forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if not _applies(module):
        return type(module).forward(module, *args, **kwargs)
    with TunedAttention():
        return type(module).forward(module, *args, **kwargs)


def _applies(module: nn.Module) -> bool:
    """Scoring stays on stock kernels. The older backward hooks expose the last operator."""
    return module.training and not module._backward_hooks and plain_autograd()

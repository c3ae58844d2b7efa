"""Compiles each shape of block once, for every block, seed and variant that has it."""

import os
from collections.abc import Callable
from functools import partial

import torch
from timm.layers import DropPath
from torch import Tensor, nn
from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir

from ablations.models.convnet import Block
from ablations.models.transformer import TransformerBlock
from harness.accelerate.forward import TunedForward
from harness.core.files import cache_folder

_MOST_SHAPES = 4096  # in one process; past its limit, the compiler quietly stops compiling


class _DropPath(nn.Module):
    """Drop path with its rate as a tensor, so that one compilation serves every rate."""

    kept: Tensor

    def __init__(self, rate: float, device: torch.device) -> None:
        super().__init__()
        self.register_buffer("kept", torch.tensor(1 - rate, device=device), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        draws = torch.rand(len(x), *[1] * (x.ndim - 1), device=x.device)
        return x * ((draws < self.kept) / self.kept).to(x.dtype)


def compile_blocks(model: nn.Module, backend: str | Callable[..., object] = "inductor") -> None:
    """Compiles the blocks for training. Scoring has other shapes, and is too brief to repay it."""
    if cache_dir() == default_cache_dir():  # which is temporary
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache_folder("compiled"))
    if any(getattr(module, "drop_prob", 0) for module in model.modules()):
        device = next(model.parameters()).device
        for name, module in list(model.named_modules()):
            if type(module) is DropPath:
                model.set_submodule(
                    name, _DropPath(module.drop_prob, device).train(module.training)
                )
    for module in model.modules():
        if type(module) in (Block, TransformerBlock) and "forward" not in vars(module):
            fast = torch.compile(
                type(module).forward, backend=backend, dynamic=False, fullgraph=True
            )
            module.forward = TunedForward(partial(_forward, fast), module)


def _forward(
    compiled: Callable[[nn.Module, Tensor], Tensor], block: nn.Module, x: Tensor
) -> Tensor:
    if not block.training:
        return type(block).forward(block, x)
    limits = dict.fromkeys(("recompile_limit", "accumulated_recompile_limit"), _MOST_SHAPES)
    with torch._dynamo.config.patch(limits):
        return compiled(block, x)

"""Layers whose bf16 kernels for the CPU are slower than their fp32 ones."""

import torch
from torch import Tensor, nn

from ablations.models.transformer import Attend

_FEW_KEYS = 64  # up to here, packing the operands for bf16 costs more than the products


class FewKeysAttend(Attend):
    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if key.shape[1] > _FEW_KEYS or not torch.is_autocast_enabled("cpu"):
            return super().forward(query, key, value)
        with torch.autocast("cpu", enabled=False):
            return super().forward(query.float(), key.float(), value.float())


def normalise_in_fp32(norm: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """A hook for LayerNorm. It does what autocast does by itself on CUDA."""
    return tuple(x.float() if x.dtype == torch.bfloat16 else x for x in inputs)

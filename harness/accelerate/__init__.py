"""Speed, applied to a plain model from outside. Parameters and results stay what they were."""

from typing import Literal

import torch
from torch import nn

from ablations.models.layers import ChannelNorm
from ablations.models.transformer import Attend
from harness.accelerate.depthwise import DepthwiseConv2d
from harness.accelerate.pointwise import PointwiseConv2d
from harness.accelerate.precision import FewKeysAttend, normalise_in_fp32


def accelerate(model: nn.Module, device: torch.device) -> Literal["stock", "tuned"]:
    """Swaps in the tuned layers where they apply, and says which kernels the model now runs."""
    if device.type != "cpu":
        return "stock"
    return "tuned" if sum(map(_tune, model.modules())) else "stock"


def _tune(module: nn.Module) -> bool:
    # A subclass may compute something else, so types have to match exactly.
    if type(module) in (nn.LayerNorm, ChannelNorm):
        module.register_forward_pre_hook(normalise_in_fp32)
    elif type(module) is Attend:
        module.__class__ = FewKeysAttend
    elif type(module) is nn.Conv2d and DepthwiseConv2d.covers(module):
        module.__class__ = DepthwiseConv2d
    elif type(module) is nn.Conv2d and PointwiseConv2d.covers(module):
        module.__class__ = PointwiseConv2d
    else:
        return False
    return True

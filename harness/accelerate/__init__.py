"""Speed, applied to a plain model from outside. Parameters and results stay what they were."""

from typing import Literal

import torch
from torch import nn

from harness.accelerate.depthwise import DepthwiseConv2d
from harness.accelerate.pointwise import PointwiseConv2d


def accelerate(model: nn.Module, device: torch.device) -> Literal["stock", "tuned"]:
    """Swaps in the tuned layers where they apply, and says which kernels the model now runs."""
    kernels: Literal["stock", "tuned"] = "stock"
    if device.type != "cpu":
        return kernels
    for module in model.modules():
        # A subclass may compute something else, so only plain convolutions are touched.
        if type(module) is nn.Conv2d:
            for tuned in (DepthwiseConv2d, PointwiseConv2d):
                if tuned.covers(module):
                    module.__class__ = tuned
                    kernels = "tuned"
                    break
    return kernels

"""The one normalisation of pixels, for training, scoring and predicting."""

from collections.abc import Callable

import torch
from torch import Tensor

from harness.core.preprocessing import Preprocessing


def normaliser(view: Preprocessing, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Returns what normalises pixels of 0 to 255 (..., channel, row, column), floats in place."""
    mean, std = 255 * torch.tensor([view.mean, view.std], device=device)[..., None, None]
    return lambda pixels: pixels.float().sub_(mean).div_(std)

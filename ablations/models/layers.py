"""Small parts that the families share."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ablations.models.user_layer import UserLayer
from ablations.specs.family import ACTIVATIONS


def drop_path_rates(highest: float, blocks: int) -> Iterator[float]:
    """Rising linearly over the blocks (arXiv:1603.09382)."""
    return (highest * index / max(1, blocks - 1) for index in range(blocks))


def activation(name: str, channels: int) -> nn.Module:
    """One of torch's by name, or a user's."""
    return getattr(nn, ACTIVATIONS[name])() if name in ACTIVATIONS else UserLayer(name, channels)


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels at each position. The permutes are free in channels-last."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, eps=1e-6)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class LayerScale(nn.Module):
    """A learned factor for each channel of a residual branch (arXiv:2103.17239)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gamma[:, None, None]

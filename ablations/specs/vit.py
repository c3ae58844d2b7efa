"""The Vision Transformer (arXiv:2010.11929)."""

from typing import Literal, Self

from pydantic import model_validator

from ablations.specs.architecture import (
    Depth,
    Heads,
    Kernel,
    Ratio,
    Width,
    channels,
    require_divisible,
)
from ablations.specs.family import TransformerFamily


class ViTSpec(TransformerFamily):
    SPATIAL_FIELDS = ("heads",)
    HIDDEN_RATIO = "mlp_ratio"

    family: Literal["vit"]
    width: Width
    depth: Depth
    heads: Heads
    patch_size: Kernel
    mlp_ratio: Ratio
    position_embedding: bool
    head: Literal["linear", "mlp"]  # "mlp" is linear, tanh, linear, as for pre-training

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        require_divisible([self.width], [self.heads])
        return self

    def scaled(self, width_multiplier: float, window: int = 7) -> Self:
        return self.model_copy(
            update={"width": channels(self.width * width_multiplier, self.heads)}
        )

"""The Swin Transformer (arXiv:2103.14030)."""

import math
from collections.abc import Hashable
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from ablations.specs.architecture import (
    Depth,
    Heads,
    Kernel,
    Ratio,
    Width,
    channels,
    require_divisible,
)
from ablations.specs.base import Items
from ablations.specs.family import TransformerFamily


class Windows(NamedTuple):
    """How one block cuts up its map."""

    side: int
    size: int
    shift: int


class SwinSpec(TransformerFamily):
    """Stage i has the width `width * 2**i`."""

    SIZE_BOUND = ("window", "shift", "relative_bias", "query_key")
    SPATIAL_FIELDS = (*SIZE_BOUND, "heads")
    HIDDEN_RATIO = "mlp_ratio"

    family: Literal["swin"]
    width: Width
    depths: Annotated[Items[Depth], Field(min_length=1, max_length=6)]
    heads: Items[Heads]
    patch_size: Kernel
    mlp_ratio: Ratio
    window: Kernel | Literal["protocol", "global"]
    shift: bool
    relative_bias: bool
    absolute_position: bool
    query_key: bool

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.heads) != len(self.depths):
            raise ValueError(f"heads: needs one entry for each of the {len(self.depths)} depths")
        require_divisible([self.width * 2**i for i in range(len(self.heads))], list(self.heads))
        return self

    def scaled(self, width_multiplier: float, window: int = 7) -> Self:
        unit = math.lcm(*(count // math.gcd(count, 2**i) for i, count in enumerate(self.heads)))
        return self.model_copy(
            update={
                "width": channels(self.width * width_multiplier, unit),
                "window": window if self.window == "protocol" else self.window,
            }
        )

    def windows(self, image_size: int) -> list[list[Windows]]:
        """For each block of each stage. A window that covers the map shrinks, and never shifts."""
        window = self.scaled(1).window
        side, stages = image_size // self.patch_size, []
        for depth in self.depths:
            size = min(window, side) if isinstance(window, int) else side
            shift = size // 2 if self.shift and size < side else 0
            stages.append([Windows(side, size, shift * (block % 2)) for block in range(depth)])
            side = -(-side // 2)
        return stages

    def reach(self, image_size: int) -> list[Hashable]:
        # A lone token attends to itself, whatever its score.
        return [
            (block, block.size > 1 and (self.relative_bias, self.query_key))
            for stage in self.windows(image_size)
            for block in stage
        ]

"""The Convolutional vision Transformer (arXiv:2103.15808)."""

from collections.abc import Hashable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ablations.specs.architecture import (
    Depth,
    Heads,
    Kernel,
    Ratio,
    Width,
    channels,
    require_divisible,
    require_odd,
)
from ablations.specs.base import Items, Share
from ablations.specs.family import TransformerFamily


class CvTSpec(TransformerFamily):
    """Every list has one entry for each stage."""

    SIZE_BOUND = ("projection_kernels", "kv_strides")
    SPATIAL_FIELDS = (
        *SIZE_BOUND,
        *("heads", "conv_projection", "shared_kv_convolution", "qkv_bias", "attention_scale"),
    )
    HIDDEN_RATIO = "mlp_ratios"

    family: Literal["cvt"]
    widths: Annotated[Items[Width], Field(min_length=1, max_length=6)]
    depths: Items[Depth]
    heads: Items[Heads]
    mlp_ratios: Items[Ratio]
    embedding_kernels: Items[Kernel]
    embedding_strides: Items[Kernel]
    embedding_paddings: Items[Annotated[int, Field(ge=0, le=50)]]
    position_embedding: Items[bool]
    conv_projection: Items[bool]  # where false, the stage has no projection kernel and no stride
    projection_kernels: Items[Annotated[Kernel, AfterValidator(require_odd)]]
    kv_strides: Items[Kernel]
    embedding_norm: bool
    shared_kv_convolution: bool
    qkv_bias: bool
    attention_scale: Literal["stage_width", "head_width"]
    class_token: bool
    final_norm: bool
    dropout: Share

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name, value in self:
            if isinstance(value, tuple) and name != "layers" and len(value) != len(self.widths):
                raise ValueError(
                    f"{name}: needs one entry for each of the {len(self.widths)} widths"
                )
        require_divisible(list(self.widths), list(self.heads))
        return self

    def scaled(self, width_multiplier: float, window: int = 7) -> Self:
        stages = zip(self.widths, self.heads, strict=True)
        widths = tuple(channels(width * width_multiplier, heads) for width, heads in stages)
        return self.model_copy(update={"widths": widths})

    def map_sizes(self, image_size: int) -> list[int]:
        """The side of each stage's map."""
        sides = [image_size]
        for kernel, stride, padding in zip(
            self.embedding_kernels, self.embedding_strides, self.embedding_paddings, strict=True
        ):
            sides.append((sides[-1] + 2 * padding - kernel) // stride + 1)
        return sides[1:]

    def reach(self, image_size: int) -> list[Hashable]:
        return [
            self.conv_projection[stage]
            and (
                min(self.projection_kernels[stage] // 2, side - 1),
                min(self.kv_strides[stage], side),
            )
            for stage, side in enumerate(self.map_sizes(image_size))
            for _ in range(self.depths[stage])
        ]

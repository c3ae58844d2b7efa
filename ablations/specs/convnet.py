"""One spec for every network between ResNet and ConvNeXt."""

from collections.abc import Hashable
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, field_validator

from ablations.specs.architecture import (
    Depth,
    Kernel,
    Ratio,
    Width,
    channels,
    require_odd,
)
from ablations.specs.base import Items
from ablations.specs.family import Activation, Family, one_of, require_projections

Layer = Annotated[str, one_of("to_hidden", "spatial", "to_output", "norm", "act")]


class BlockShape(NamedTuple):
    """The channels and stride of one residual block."""

    inputs: int
    hidden: int
    outputs: int
    stride: int


class ConvNetSpec(Family):
    """A stem, stages of one residual block, and a pooled linear head.

    Stage i has the base width `width * 2**i`; the two ratios multiply that.
    """

    SIZE_BOUND = ("kernel_size",)
    SPATIAL_FIELDS = ("kernel_size", "depthwise")
    HIDDEN_RATIO = "hidden_ratio"

    family: Literal["convnet"]
    width: Width
    depths: Annotated[Items[Depth], Field(min_length=1, max_length=6)]
    stem: Literal["resnet", "patchify"]
    patch_size: Kernel = 4  # of the patchify stem
    stem_norm: bool
    layers: Annotated[Items[Layer], Field(max_length=32)]
    act_after_sum: bool
    hidden_ratio: Ratio
    output_ratio: Ratio
    kernel_size: Annotated[Kernel, AfterValidator(require_odd)]
    depthwise: bool
    activation: Activation
    norm: Annotated[str, one_of("batch", "layer")]
    spatial: Annotated[str, one_of("conv")] = "conv"
    downsampling: Literal["in_block", "separate"]
    head_norm: bool
    layer_scale: bool

    @field_validator("layers")
    @classmethod
    def _whole_block(cls, layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
        return require_projections(layers, "spatial")

    def scaled(self, width_multiplier: float, window: int = 7) -> Self:
        return self.model_copy(update={"width": channels(self.width * width_multiplier)})

    def stages(self) -> list[list[BlockShape]]:
        """The blocks of each stage, in order."""
        stages = []
        inputs = self.width
        for index, depth in enumerate(self.depths):
            base = self.width * 2**index
            hidden = channels(base * self.hidden_ratio)
            outputs = channels(base * self.output_ratio)
            inner = BlockShape(outputs, hidden, outputs, stride=1)
            if index == 0:
                first = inner._replace(inputs=inputs)
            elif self.downsampling == "in_block":
                first = inner._replace(inputs=inputs, stride=2)
            else:
                first = inner
            stages.append([first] + [inner] * (depth - 1))
            inputs = outputs
        return stages

    def map_sizes(self, image_size: int) -> list[int]:
        """The side of the map that each block's spatial convolution reads."""
        # Padded layers round the size up; patch layers drop the remainder.
        side = -(-image_size // 4) if self.stem == "resnet" else image_size // self.patch_size
        sizes = []
        for index, blocks in enumerate(self.stages()):
            if index > 0 and self.downsampling == "separate":
                side //= 2
            for block in blocks:
                sizes.append(side)
                side = -(-side // block.stride)
        return sizes

    def reach(self, image_size: int) -> list[Hashable]:
        # Taps farther out than the map is wide meet only padding.
        return [min(self.kernel_size // 2, side - 1) for side in self.map_sizes(image_size)]

"""One spec for every network between ResNet and ConvNeXt."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, field_validator

from ablations.specs.base import Frozen, Items

Layer = Literal["to_hidden", "spatial", "to_output", "norm", "act"]
Ratio = Annotated[float, Field(gt=0, le=64)]


class BlockShape(NamedTuple):
    """The channels and stride of one residual block."""

    inputs: int
    hidden: int
    outputs: int
    stride: int


class ConvNetSpec(Frozen):
    """A stem, stages of one residual block, and a pooled linear head.

    Stage i has the base width `width * 2**i`; the two ratios multiply that.
    """

    family: Literal["convnet"]
    width: Annotated[int, Field(gt=0, le=4096)]
    depths: Annotated[Items[Annotated[int, Field(gt=0, le=256)]], Field(min_length=1, max_length=4)]
    stem: Literal["resnet", "patchify"]
    stem_norm: bool
    layers: Annotated[Items[Layer], Field(max_length=32)]
    act_after_sum: bool
    hidden_ratio: Ratio
    output_ratio: Ratio
    kernel_size: Annotated[int, Field(gt=0, le=101)]
    depthwise: bool
    activation: Literal["relu", "gelu"]
    norm: Literal["batch", "layer"]
    downsampling: Literal["in_block", "separate"]
    head_norm: bool
    layer_scale: bool

    @field_validator("kernel_size")
    @classmethod
    def _odd(cls, size: int) -> int:
        if size % 2 == 0:
            raise ValueError("must be odd, so that padding keeps the map's size")
        return size

    @field_validator("layers")
    @classmethod
    def _whole_block(cls, layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
        if any(layers.count(name) != 1 for name in ("to_hidden", "spatial", "to_output")):
            raise ValueError("needs to_hidden, spatial and to_output exactly once each")
        if layers.index("to_hidden") > layers.index("to_output"):
            raise ValueError("to_hidden must come before to_output")
        return layers

    def scaled(self, width_multiplier: float) -> Self:
        """The same topology with every width multiplied."""
        return self.model_copy(update={"width": _channels(self.width * width_multiplier)})

    def stages(self) -> list[list[BlockShape]]:
        """The blocks of each stage, in order."""
        stages = []
        inputs = self.width
        for index, depth in enumerate(self.depths):
            base = self.width * 2**index
            hidden = _channels(base * self.hidden_ratio)
            outputs = _channels(base * self.output_ratio)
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
        side = -(-image_size // 4) if self.stem == "resnet" else image_size // 4
        sizes = []
        for index, blocks in enumerate(self.stages()):
            if index > 0 and self.downsampling == "separate":
                side //= 2
            for block in blocks:
                sizes.append(side)
                side = -(-side // block.stride)
        return sizes


def _channels(width: float) -> int:
    return max(1, round(width))

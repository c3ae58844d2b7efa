"""ResNet, ConvNeXt and every step between them (arXiv:2201.03545, section 2)."""

from collections import OrderedDict
from collections.abc import Iterator

from timm.layers import DropPath
from torch import Tensor, nn

from ablations.models.layers import ChannelNorm, LayerScale, activation, drop_path_rates
from ablations.models.user_layer import UserLayer
from ablations.specs.convnet import BlockShape, ConvNetSpec


class Block(nn.Module):
    """A residual block whose branch is the spec's list of layers."""

    def __init__(self, spec: ConvNetSpec, shape: BlockShape, drop_path: float) -> None:
        super().__init__()
        self.shortcut = _shortcut(spec, shape)
        self.branch = nn.Sequential(OrderedDict(_branch(spec, shape)))
        self.scale = LayerScale(shape.outputs) if spec.layer_scale else nn.Identity()
        self.drop_path = DropPath(drop_path)
        self.act = activation(spec.activation if spec.act_after_sum else "identity", shape.outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.shortcut(x) + self.drop_path(self.scale(self.branch(x))))


class ConvNet(nn.Sequential):
    """`stem`, `stage1` and so on, `head`."""

    def __init__(self, spec: ConvNetSpec, classes: int, drop_path: float = 0.0) -> None:
        super().__init__()
        self.add_module("stem", _stem(spec))
        rates = drop_path_rates(drop_path, sum(spec.depths))
        channels = spec.width
        for index, shapes in enumerate(spec.stages()):
            stage = nn.Sequential()
            if index > 0 and spec.downsampling == "separate":
                reduce = nn.Conv2d(channels, shapes[0].inputs, kernel_size=2, stride=2)
                stage.add_module("downsample", nn.Sequential(_norm(spec, channels), reduce))
            for number, shape in enumerate(shapes, start=1):
                stage.add_module(f"block{number}", Block(spec, shape, next(rates)))
            self.add_module(f"stage{index + 1}", stage)
            channels = shapes[-1].outputs
        self.add_module("head", _head(spec, channels, classes))


def _stem(spec: ConvNetSpec) -> nn.Module:
    bias = _needs_bias(spec, before_norm=spec.stem_norm)
    norm = [_norm(spec, spec.width)] if spec.stem_norm else []
    if spec.stem == "patchify":
        return nn.Sequential(
            nn.Conv2d(3, spec.width, spec.patch_size, spec.patch_size, bias=bias), *norm
        )
    conv = nn.Conv2d(3, spec.width, kernel_size=7, stride=2, padding=3, bias=bias)
    act = activation(spec.activation, spec.width)
    return nn.Sequential(conv, *norm, act, nn.MaxPool2d(3, stride=2, padding=1))


def _branch(spec: ConvNetSpec, shape: BlockShape) -> Iterator[tuple[str, nn.Module]]:
    channels = shape.inputs
    for index, layer in enumerate(spec.layers):
        bias = _needs_bias(spec, before_norm=spec.layers[index + 1 : index + 2] == ("norm",))
        match layer:
            case "to_hidden" | "to_output":
                outputs = shape.hidden if layer == "to_hidden" else shape.outputs
                yield layer, nn.Conv2d(channels, outputs, kernel_size=1, bias=bias)
                channels = outputs
            case "spatial" if spec.spatial != "conv":
                yield layer, UserLayer(spec.spatial, channels, shape.stride)
            case "spatial":
                size, groups = spec.kernel_size, channels if spec.depthwise else 1
                conv = nn.Conv2d(
                    channels, channels, size, shape.stride, size // 2, groups=groups, bias=bias
                )
                yield layer, conv
            case "norm":
                yield f"norm{index}", _norm(spec, channels)
            case "act":
                yield f"act{index}", activation(spec.activation, channels)
            case _:
                yield f"user{index}", UserLayer(layer, channels)


def _shortcut(spec: ConvNetSpec, shape: BlockShape) -> nn.Module:
    if shape.stride == 1 and shape.inputs == shape.outputs:
        return nn.Identity()
    bias = _needs_bias(spec, before_norm=True)
    project = nn.Conv2d(shape.inputs, shape.outputs, kernel_size=1, stride=shape.stride, bias=bias)
    return nn.Sequential(project, _norm(spec, shape.outputs))


def _head(spec: ConvNetSpec, channels: int, classes: int) -> nn.Module:
    norm = [_norm(spec, channels)] if spec.head_norm else []
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), *norm, nn.Flatten(), nn.Linear(channels, classes))


def _needs_bias(spec: ConvNetSpec, before_norm: bool) -> bool:
    # BatchNorm cancels a bias just before it; LayerNorm does not.
    return not (before_norm and spec.norm == "batch")


def _norm(spec: ConvNetSpec, channels: int) -> nn.Module:
    if spec.norm == "batch":
        return nn.BatchNorm2d(channels)
    return ChannelNorm(channels) if spec.norm == "layer" else UserLayer(spec.norm, channels)

"""The parts that CvT, Swin and ViT share. Tokens have their channels last."""

import re
from collections import OrderedDict
from collections.abc import Callable, Iterator

import torch
from timm.layers import DropPath
from torch import Tensor, nn
from torch.nn import functional

from ablations.models.layers import activation
from ablations.models.user_layer import UserLayer
from ablations.specs.architecture import channels
from ablations.specs.family import TransformerFamily

# What a table of absolute or relative positions is called here, in timm and in transformers.
POSITION_TABLE = re.compile(
    r"(^|_)(pe|pos|positions?|positional)(_?(emb[a-z]*|enc[a-z]*|table|bias(es)?))?(_?\d|_[hwxy])?$"
    r"|bias_table$|attention_biases$"
)


class TransformerBlock(nn.Module):
    """A pre-norm block that is told how to make its family's attention."""

    def __init__(
        self,
        spec: TransformerFamily,
        attention: Callable[[], nn.Module],
        width: int,
        mlp_ratio: float,
        drop_path: float,
        eps: float = 1e-5,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.norm1 = token_norm(spec, width, eps)
        built_in = spec.spatial == "attention"
        self.attention = attention() if built_in else UserLayer(spec.spatial, width)
        self.norm2 = token_norm(spec, width, eps)
        self.mlp = named(**dict(_mlp(spec, width, channels(width * mlp_ratio), eps, dropout)))
        self.drop = nn.Sequential(nn.Dropout(dropout), DropPath(drop_path))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop(self.attention(self.norm1(x)))
        return x + self.drop(self.mlp(self.norm2(x)))


def _mlp(
    spec: TransformerFamily, width: int, hidden: int, eps: float, dropout: float
) -> Iterator[tuple[str, nn.Module]]:
    current = width
    for index, layer in enumerate(spec.layers):
        name = f"{layer}{index}" if layer in spec.layers[:index] else layer
        match layer:
            case "to_hidden":
                yield name, nn.Linear(width, current := hidden)
            case "to_output":
                yield "dropout", nn.Dropout(dropout)
                yield name, nn.Linear(hidden, current := width)
            case "norm":
                yield name, token_norm(spec, current, eps)
            case "act":
                yield name, activation(spec.activation, current)
            case _:
                yield f"user{index}", UserLayer(layer, current)


def token_norm(spec: TransformerFamily, width: int, eps: float = 1e-5) -> nn.Module:
    return nn.LayerNorm(width, eps) if spec.norm == "layer" else UserLayer(spec.norm, width)


class Embedding(nn.Module):
    """A map (batch, channels, side, side) to tokens (batch, side * side, width)."""

    def __init__(self, conv: nn.Conv2d, side: int, norm: nn.Module | None, position: bool) -> None:
        super().__init__()
        self.conv = conv
        self.norm = norm or nn.Identity()
        self.position = learned(1, side * side, conv.out_channels) if position else None

    def forward(self, x: Tensor) -> Tensor:
        tokens: Tensor = self.norm(to_tokens(self.conv(x)))
        return tokens if self.position is None else tokens + self.position


class ClassToken(nn.Module):
    """Puts a learned token first."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.token = learned(1, 1, width)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.token.expand(x.shape[0], -1, -1), x], dim=1)


class Pool(nn.Module):
    """The class token, or else the mean of all tokens."""

    def __init__(self, class_token: bool) -> None:
        super().__init__()
        self.class_token = class_token

    def forward(self, x: Tensor) -> Tensor:
        return x[:, 0] if self.class_token else x.mean(dim=1)


class DotProduct(nn.Module):
    """Fused attention over (batch, head, token, channel). A bias serves the whole batch."""

    def __init__(self, scale: float | None = None) -> None:
        super().__init__()
        self.scale = scale

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        return functional.scaled_dot_product_attention(query, key, value, bias, scale=self.scale)


class Attend(nn.Module):
    """Multi-head attention over (batch, tokens, width)."""

    def __init__(self, heads: int, scale: float | None = None) -> None:
        super().__init__()
        self.heads, self.product = heads, DotProduct(scale)

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        q, k, v = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in (query, key, value))
        return self.product(q, k, v).transpose(1, 2).flatten(2)


def to_tokens(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(1, 2)


def to_map(tokens: Tensor, side: int) -> Tensor:
    return tokens.unflatten(1, (side, side)).permute(0, 3, 1, 2)


def learned(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(shape))


def named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))

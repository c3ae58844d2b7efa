"""The Convolutional vision Transformer (arXiv:2103.15808)."""

from functools import partial

import torch
from torch import Tensor, nn

from ablations.models.layers import drop_path_rates
from ablations.models.transformer import (
    Attend,
    ClassToken,
    Embedding,
    Pool,
    TransformerBlock,
    named,
    to_map,
    to_tokens,
    token_norm,
)
from ablations.specs.cvt import CvTSpec


class ConvProjection(nn.Module):
    """A depthwise convolution and BatchNorm over the map's tokens. A class token passes by."""

    def __init__(self, width: int, side: int, kernel: int, stride: int, class_token: bool) -> None:
        super().__init__()
        self.side, self.class_token = side, class_token
        self.conv = nn.Conv2d(width, width, kernel, stride, kernel // 2, groups=width, bias=False)
        self.norm = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        grid = to_map(x[:, 1:].contiguous() if self.class_token else x, self.side)
        tokens = to_tokens(self.norm(self.conv(grid)))
        return torch.cat([x[:, :1].to(tokens.dtype), tokens], dim=1) if self.class_token else tokens


class ConvAttention(nn.Module):
    def __init__(self, spec: CvTSpec, stage: int, side: int, class_token: bool) -> None:
        super().__init__()
        width = spec.widths[stage]
        scale = width**-0.5 if spec.attention_scale == "stage_width" else None

        def projection(stride: int) -> nn.Module:
            if not spec.conv_projection[stage]:
                return nn.Identity()
            return ConvProjection(width, side, spec.projection_kernels[stage], stride, class_token)

        self.mix_query = projection(stride=1)
        self.mix_key = projection(spec.kv_strides[stage])
        self.mix_value = None if spec.shared_kv_convolution else projection(spec.kv_strides[stage])
        self.query = nn.Linear(width, width, spec.qkv_bias)
        self.key = nn.Linear(width, width, spec.qkv_bias)
        self.value = nn.Linear(width, width, spec.qkv_bias)
        self.attend = Attend(spec.heads[stage], scale)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        for_query, for_key = self.mix_query(x), self.mix_key(x)
        for_value = for_key if self.mix_value is None else self.mix_value(x)
        query, key, value = self.query(for_query), self.key(for_key), self.value(for_value)
        return self.output(self.attend(query, key, value))


class ToMap(nn.Module):
    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, tokens: Tensor) -> Tensor:
        return to_map(tokens, self.side)


class CvT(nn.Sequential):
    """Each stage embeds the map before it anew. The class token joins in the last."""

    def __init__(self, spec: CvTSpec, classes: int, image_size: int, drop_path: float) -> None:
        super().__init__()
        rates = drop_path_rates(drop_path, sum(spec.depths))
        sides, inputs = spec.map_sizes(image_size), 3
        for index, (side, width) in enumerate(zip(sides, spec.widths, strict=True)):
            last = index == len(sides) - 1
            conv = nn.Conv2d(
                inputs,
                width,
                spec.embedding_kernels[index],
                spec.embedding_strides[index],
                spec.embedding_paddings[index],
            )
            norm = token_norm(spec, width) if spec.embedding_norm else None
            stage = named(embedding=Embedding(conv, side, norm, spec.position_embedding[index]))
            if class_token := last and spec.class_token:
                stage.class_token = ClassToken(width)
            attention = partial(ConvAttention, spec, index, side, class_token)
            for number in range(1, spec.depths[index] + 1):
                block = TransformerBlock(
                    spec,
                    attention,
                    width,
                    spec.mlp_ratios[index],
                    next(rates),
                    dropout=spec.dropout,
                )
                stage.add_module(f"block{number}", block)
            if not last:
                stage.to_map = ToMap(side)
            self.add_module(f"stage{index + 1}", stage)
            inputs = width
        self.head = named(
            norm=token_norm(spec, inputs) if spec.final_norm else nn.Identity(),
            pool=Pool(spec.class_token),
            classifier=nn.Linear(inputs, classes),
        )

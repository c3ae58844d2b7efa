"""The Swin Transformer (arXiv:2103.14030). Tokens are (batch, side * side, width)."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from ablations.models.layers import drop_path_rates
from ablations.models.transformer import (
    DotProduct,
    Embedding,
    Pool,
    TransformerBlock,
    learned,
    named,
    token_norm,
)
from ablations.specs.swin import SwinSpec, Windows


def partition(grid: Tensor, windows: Windows, fill: int = 0) -> Tensor:
    """(batch, side, side, width) to (batch, window, token, width): pad, shift, cut."""
    side, size, shift = windows
    if padding := -side % size:
        grid = functional.pad(grid, (0, 0, 0, padding, 0, padding), value=fill)
    if shift:
        grid = grid.roll((-shift, -shift), dims=(1, 2))
    cut = grid.unflatten(2, (-1, size)).unflatten(1, (-1, size))
    return cut.transpose(2, 3).flatten(3, 4).flatten(1, 2)


def reassemble(tokens: Tensor, windows: Windows) -> Tensor:
    """The inverse of `partition`."""
    side, size, shift = windows
    count = -(-side // size)
    cut = tokens.unflatten(2, (size, size)).unflatten(1, (count, count))
    grid = cut.transpose(2, 3).flatten(3, 4).flatten(1, 2)
    if shift:
        grid = grid.roll((shift, shift), dims=(1, 2))
    return grid[:, :side, :side]


def _mask(windows: Windows) -> Tensor | None:
    """Keeps apart the tokens that share a window only by wrapping around or by padding."""
    side, size, shift = windows
    if not shift and side % size == 0:
        return None
    band = (torch.arange(side) + size - shift) // size
    region = (band[:, None] * (side + 1) + band)[None, :, :, None]
    labels = partition(region, windows, fill=-1)[0]  # (window, token, 1)
    return torch.where(labels == labels.mT, 0.0, -torch.inf)[:, None]


def _offset_index(size: int) -> Tensor:
    """For each pair of a window's tokens, the row of their offset in the bias table."""
    place = (torch.arange(size)[:, None] * (2 * size - 1) + torch.arange(size)).flatten()
    return place[:, None] - place + 2 * size * (size - 1)


class WindowAttention(nn.Module):
    mask: Tensor | None  # (window, 1, token, token)
    offset_index: Tensor | None

    def __init__(self, spec: SwinSpec, width: int, heads: int, windows: Windows) -> None:
        super().__init__()
        self.heads, self.windows, self.query_key = heads, windows, spec.query_key
        self.qkv = nn.Linear(width, 3 * width if spec.query_key else width)
        self.product = DotProduct()
        self.output = nn.Linear(width, width)
        relative = spec.relative_bias
        self.bias_table = learned((2 * windows.size - 1) ** 2, heads) if relative else None
        index = _offset_index(windows.size) if relative else None
        self.register_buffer("offset_index", index, persistent=False)
        self.register_buffer("mask", _mask(windows), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        side, size, _ = self.windows
        grid = x.unflatten(1, (side, side))
        if side % size:  # so that no padding is projected
            tokens = partition(self.qkv(grid), self.windows)
        else:  # a third as much to move
            tokens = self.qkv(partition(grid, self.windows))
        count, area = tokens.shape[1:3]
        # Windows count as further heads, so that one bias serves the whole batch of a fused kernel.
        split = tokens.unflatten(-1, (3 if self.query_key else 1, self.heads, -1))
        parts = split.permute(3, 0, 1, 4, 2, 5).flatten(2, 3)  # (part, batch, head, token, channel)
        bias = self._bias(count, parts.dtype)
        if self.query_key:
            mixed = self.product(*parts.unbind(), bias)
        else:
            scores = parts.new_zeros(area, area) if bias is None else bias
            mixed = scores.softmax(dim=-1) @ parts[0]
        tokens = mixed.unflatten(1, (count, self.heads)).transpose(2, 3).flatten(3)
        return self.output(reassemble(tokens, self.windows).flatten(1, 2))

    def _bias(self, count: int, dtype: torch.dtype) -> Tensor | None:
        bias = self.mask
        if self.bias_table is not None:
            relative = self.bias_table[self.offset_index].permute(2, 0, 1)
            bias = relative if bias is None else bias + relative
        if bias is None:
            return None
        return bias.to(dtype).expand(count, self.heads, -1, -1).flatten(0, 1)[None].contiguous()


class PatchMerging(nn.Module):
    """Halves the side, padding an odd one, and doubles the width."""

    def __init__(self, spec: SwinSpec, width: int, side: int) -> None:
        super().__init__()
        self.side = side
        self.norm = token_norm(spec, 4 * width)
        self.reduction = nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        quads = partition(x.unflatten(1, (self.side, self.side)), Windows(self.side, 2, 0))
        # The released weights expect the four neighbours column by column.
        merged = quads.unflatten(2, (2, 2)).transpose(2, 3).flatten(2)
        return self.reduction(self.norm(merged))


class Swin(nn.Sequential):
    def __init__(self, spec: SwinSpec, classes: int, image_size: int, drop_path: float) -> None:
        super().__init__()
        rates = drop_path_rates(drop_path, sum(spec.depths))
        stages = spec.windows(image_size)
        conv = nn.Conv2d(3, spec.width, spec.patch_size, spec.patch_size)
        norm = token_norm(spec, spec.width)
        self.stem = Embedding(conv, stages[0][0].side, norm, spec.absolute_position)
        for index, blocks in enumerate(stages):
            width, stage = spec.width * 2**index, nn.Sequential()
            if index > 0:
                stage.downsample = PatchMerging(spec, width // 2, stages[index - 1][0].side)
            for number, windows in enumerate(blocks, start=1):
                attention = partial(WindowAttention, spec, width, spec.heads[index], windows)
                block = TransformerBlock(spec, attention, width, spec.mlp_ratio, next(rates))
                stage.add_module(f"block{number}", block)
            self.add_module(f"stage{index + 1}", stage)
        self.head = named(
            norm=token_norm(spec, width),
            pool=Pool(class_token=False),
            classifier=nn.Linear(width, classes),
        )

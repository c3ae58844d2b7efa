"""The Vision Transformer (arXiv:2010.11929), as DeiT trains it."""

from functools import partial

from torch import Tensor, nn

from ablations.models.layers import drop_path_rates
from ablations.models.transformer import (
    Attend,
    ClassToken,
    Embedding,
    Pool,
    TransformerBlock,
    learned,
    named,
    token_norm,
)
from ablations.specs.vit import ViTSpec

_EPS = 1e-6


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.attend = Attend(heads)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.attend(*self.qkv(x).chunk(3, dim=-1)))


class Stem(nn.Module):
    """Unlike in CvT and Swin, the class token has a position too."""

    def __init__(self, spec: ViTSpec, image_size: int) -> None:
        super().__init__()
        side = image_size // spec.patch_size
        conv = nn.Conv2d(3, spec.width, spec.patch_size, spec.patch_size)
        self.embedding = Embedding(conv, side, norm=None, position=False)
        self.class_token = ClassToken(spec.width)
        self.position = learned(1, 1 + side * side, spec.width) if spec.position_embedding else None

    def forward(self, images: Tensor) -> Tensor:
        tokens: Tensor = self.class_token(self.embedding(images))
        return tokens if self.position is None else tokens + self.position


class ViT(nn.Sequential):
    def __init__(self, spec: ViTSpec, classes: int, image_size: int, drop_path: float) -> None:
        super().__init__()
        width = spec.width
        blocks = {
            f"block{number}": TransformerBlock(
                spec, partial(Attention, width, spec.heads), width, spec.mlp_ratio, rate, _EPS
            )
            for number, rate in enumerate(drop_path_rates(drop_path, spec.depth), start=1)
        }
        hidden = {"hidden": nn.Linear(width, width), "act": nn.Tanh()} if spec.head == "mlp" else {}
        self.stem = Stem(spec, image_size)
        self.stage1 = named(**blocks)
        pool, norm = Pool(class_token=True), token_norm(spec, width, _EPS)
        # LayerNorm needs only the class token. A user's norm is promised all tokens.
        ends = (
            {"pool": pool, "norm": norm} if spec.norm == "layer" else {"norm": norm, "pool": pool}
        )
        self.head = named(**ends, **hidden, classifier=nn.Linear(width, classes))

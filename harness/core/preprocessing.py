"""How a held-out image becomes a model's input."""

import math
from typing import Annotated

from PIL import Image
from pydantic import Field

from ablations.specs.base import Frozen, Items
from ablations.specs.protocol import Conditions, ImageSize, Interpolation
from harness.core.inputs import DataInfo


def squeezes(conditions: Conditions, data: DataInfo) -> bool:
    """Whether images are resized to a square before any crop. `paper` keeps to the papers' way."""
    return data.squeezed and conditions.base != "paper"


class Preprocessing(Frozen):
    """A resize, a centre crop and a normalisation. The defaults are ImageNet's usual ones."""

    image_size: ImageSize = 224
    crop: Annotated[float, Field(gt=0, le=1)] = 0.875
    squash: bool = False  # resize both sides alike, rather than keep the aspect ratio
    floor_margin: bool = False  # split an odd margin as transformers does, and not as torchvision
    interpolation: Interpolation = "bicubic"
    mean: Items[float] = (0.485, 0.456, 0.406)
    std: Items[float] = (0.229, 0.224, 0.225)

    def under(self, conditions: Conditions, data: DataInfo) -> Preprocessing:
        """Returns a protocol's geometry for this data, with this normalisation."""
        return Preprocessing(
            image_size=conditions.image_size,
            crop=conditions.test_crop,
            squash=squeezes(conditions, data),
            interpolation=conditions.interpolation,
            mean=self.mean,
            std=self.std,
        )

    @property
    def resampling(self) -> Image.Resampling:
        return Image.Resampling[self.interpolation.upper()]

    def fit(self, image: Image.Image) -> Image.Image:
        """Resizes the short side and crops the centre in one step."""
        size, short = self.image_size, math.floor(self.image_size / self.crop)
        edges = []
        for side in image.size:
            resized = short if self.squash else int(short * side / min(image.size))
            start = (math.floor if self.floor_margin else round)((resized - size) / 2)
            edges.append((start * side / resized, (start + size) * side / resized))
        (left, right), (top, bottom) = edges
        return image.resize((size, size), self.resampling, box=(left, top, right, bottom))

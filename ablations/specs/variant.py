"""A resolved variant, and the figures that papers give for it."""

from collections.abc import Iterable
from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from ablations.specs.base import Change, Frozen, Items, Percent, changes
from ablations.specs.convnet import ConvNetSpec

ModelSpec = ConvNetSpec


class Published(Frozen):
    """A paper's ImageNet-1k figure, as printed."""

    top1: Percent
    std: NonNegativeFloat | None = None
    gflops: PositiveFloat | None = None
    source: str
    image_size: PositiveInt = 224
    pretraining: str | None = None
    ema: bool = False
    note: str | None = None


def plain_figure(figures: Iterable[Published]) -> Published | None:
    """The figure at 224 px with no pre-training and no EMA, which is the one that tables show."""
    return next((f for f in figures if f.image_size == 224 and not (f.pretraining or f.ema)), None)


class Variant(Frozen):
    """One row of a study, with all that it inherits filled in."""

    name: str
    study: str
    position: int
    title: str
    parent: str | None
    aliases: Items[str]
    model: ModelSpec
    recipe: dict[str, Any]  # `base` names the protocol's recipe; other keys override its fields
    published: Items[Published]

    def changes_from(self, other: "Variant") -> list[Change]:
        """What this variant does differently."""
        model = changes(
            other.model.model_dump(mode="json"), self.model.model_dump(mode="json"), "model."
        )
        return model + changes(other.recipe, self.recipe, "recipe.")

"""A resolved variant, and the figures that papers give for it."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from ablations.specs.base import Change, Frozen, Items, Percent, changes, merged
from ablations.specs.convnet import ConvNetSpec
from ablations.specs.cvt import CvTSpec
from ablations.specs.external import PythonSpec, TimmSpec
from ablations.specs.recipe import check_overrides
from ablations.specs.swin import SwinSpec
from ablations.specs.vit import ViTSpec

ModelSpec = Annotated[
    ConvNetSpec | CvTSpec | SwinSpec | ViTSpec | TimmSpec | PythonSpec,
    Field(discriminator="family"),
]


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
    """Picks the figure that tables show: at 224 px, with no pre-training and no EMA."""
    return next((f for f in figures if f.image_size == 224 and not (f.pretraining or f.ema)), None)


class Variant(Frozen):
    """One row of a study, with all that it inherits filled in."""

    name: str
    study: str
    position: int = 0
    title: str
    target: Items[str]  # the words that name it on a command line, with no folder in them
    parent: Variant | None = Field(default=None, repr=False)
    aliases: Items[str] = ()
    model: ModelSpec
    recipe: dict[str, Any]  # `base` names the protocol's recipe; other keys override its fields
    published: Items[Published] = ()
    pretrained: str | None = None  # a Hugging Face repository, or a folder laid out like one
    origin: Variant | None = Field(default=None, repr=False)  # before any --set or --match
    factors: Items[tuple[str, str]] = ()  # each field that --set changed, and its value as text
    width_factor: PositiveFloat = 1.0  # on top of the protocol's multiplier, to match a cost
    unmatched: ModelSpec | None = Field(default=None, repr=False)  # its model before that

    _valid_recipe = field_validator("recipe")(check_overrides)

    def changes(self) -> list[Change]:
        """Returns what this variant does differently from its parent."""
        if self.parent is None:
            return []
        before, after = self.parent.model, self.model
        if before.family == after.family:
            model = changes(before.settings(), after.settings(), "model.")
        else:
            model = [Change("model.family", before.family, after.family)]
        return model + changes(self.parent.recipe, self.recipe, "recipe.")

    def child(self, model: dict[str, Any], recipe: dict[str, Any], **fields: Any) -> Variant:
        """Applies a diff: tables merge, lists replace. Another family gets only the recipe."""
        same_family = model.get("family", self.model.family) == self.model.family
        spec = self.model.changed(model) if same_family else model
        inherited = dict(self.recipe)
        if "paper" in inherited:  # what the child sets for every protocol holds for that one too
            inherited["paper"] = {k: v for k, v in inherited["paper"].items() if k not in recipe}
        return Variant.model_validate(
            {"parent": self, "model": spec, "recipe": merged(inherited, recipe)} | fields
        )

"""A resolved variant, and the figures that papers give for it."""

import re
from collections.abc import Iterable
from pathlib import Path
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

SCRATCH, PRETRAINED = "scratch", "pretrained"
_REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+")
WEIGHTS_IN_A_FOLDER = ("model.safetensors", "pytorch_model.bin")
_WEIGHT_FILES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")


def is_repository(weights: str) -> bool:
    """Whether a value of `weights` names a Hugging Face repository, and not a file or a folder."""
    is_file = weights.endswith(_WEIGHT_FILES) or Path(weights).exists()
    return bool(_REPOSITORY.fullmatch(weights)) and not is_file


def is_path(weights: str) -> bool:
    """Whether a value of `weights` names a file or a folder."""
    return weights not in (SCRATCH, PRETRAINED) and not is_repository(weights)


def weights_file(place: Path) -> Path:
    """Returns the file itself, or a folder's as timm and transformers save one."""
    files = [place / name for name in WEIGHTS_IN_A_FOLDER] if place.is_dir() else [place]
    return next(filter(Path.exists, files), files[0])


def weights_name(weights: str | None) -> str:
    """Returns a value of `weights` as records and names show it, with no folder."""
    weights = weights or SCRATCH
    if not is_path(weights):
        return weights
    name = Path(weights).absolute().name
    return f"./{name}" if name in (SCRATCH, PRETRAINED) else name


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
    # Where training starts: "scratch", "pretrained", a file, a folder or a repository.
    weights: Annotated[str, Field(min_length=1)] | None = None
    origin: Variant | None = Field(default=None, repr=False)  # before any --set or --match
    factors: Items[tuple[str, str]] = ()  # each field that --set changed, and its value as text
    width_factor: PositiveFloat = 1.0  # on top of the protocol's multiplier, to match a cost
    unmatched: ModelSpec | None = Field(default=None, repr=False)  # its model before that

    _valid_recipe = field_validator("recipe")(check_overrides)

    @property
    def is_from_scratch(self) -> bool:
        return self.weights in (None, SCRATCH)

    @property
    def released(self) -> str | None:
        """Its own `pretrained`, or else that of its nearest ancestor of the same family."""
        source = self.origin or self.parent
        inherits = source is not None and source.model.family == self.model.family
        return self.pretrained or (source.released if source and inherits else None)

    def changes(self) -> list[Change]:
        """Returns what this variant does differently from its parent."""
        if self.parent is None:
            return []
        before, after = self.parent.model, self.model
        if before.family == after.family:
            model = changes(before.settings(), after.settings(), "model.")
        else:
            model = [Change("model.family", before.family, after.family)]
        old, new = weights_name(self.parent.weights), weights_name(self.weights)
        if old == new and not self.is_from_scratch and self.parent.weights != self.weights:
            new = f"another {new}"
        start = changes({"weights": old}, {"weights": new})
        return model + start + changes(self.parent.recipe, self.recipe, "recipe.")

    def child(self, model: dict[str, Any], recipe: dict[str, Any], **fields: Any) -> Variant:
        """Applies a diff: tables merge, lists replace. Another family gets only the recipe."""
        same_family = model.get("family", self.model.family) == self.model.family
        spec = self.model.changed(model) if same_family else model
        inherited = dict(self.recipe)
        if "paper" in inherited:  # what the child sets for every protocol holds for that one too
            inherited["paper"] = {k: v for k, v in inherited["paper"].items() if k not in recipe}
        if fields.get("weights") is None:
            fields["weights"] = self.weights
        return Variant.model_validate(
            {"parent": self, "model": spec, "recipe": merged(inherited, recipe)} | fields
        )

"""How a model is trained: optimizer, schedule, augmentation and regularisation."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from ablations.specs.base import Frozen, Items, Share

RecipeName = Literal["modern", "classic", "finetune"]
Epochs = Annotated[int, Field(ge=1, le=10_000)]
# BatchNorm cannot train on one image once the map is 1x1.
BatchSize = Annotated[int, Field(ge=2, le=65536)]
Chance = Annotated[float, Field(ge=0, le=1)]
Freeze = Literal["backbone"] | Items[str]


class Recipe(Frozen):
    """The settings of training. Every default is "off", so a recipe lists only what it does."""

    base: RecipeName
    epochs: Epochs | None = None  # where these three are not the protocol's
    batch_size: BatchSize | None = None
    device_batch: BatchSize | None = None
    optimizer: Literal["adamw", "sgd", "muon"]
    learning_rate: PositiveFloat
    momentum: Share  # AdamW's first beta
    weight_decay: NonNegativeFloat = 0.0
    decay_norms_and_biases: bool = False
    schedule: Literal["cosine", "thirds"]
    warmup_share: Share = 0.0
    final_learning_rate: NonNegativeFloat = 0.0
    init: Literal["trunc_normal", "kaiming", "fan_in"]
    layer_scale_init: NonNegativeFloat = 1.0
    head_init_scale: NonNegativeFloat = 1.0  # these two act on the new head of a fine-tuned model
    head_rate_factor: PositiveFloat = 1.0
    freeze: Freeze = ()  # all but the head, or these stages
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0  # a layer's rate over the next one's
    drop_path: Share = 0.0
    label_smoothing: Share = 0.0
    ema_decay: Share = 0.0
    crop_min_area: Annotated[float, Field(gt=0, le=1)] = 1.0
    crop_max_aspect: Annotated[float, Field(ge=1, le=10)] = 1.0
    flip: bool = False
    randaugment_layers: Annotated[int, Field(ge=0, le=10)] = 0
    randaugment_magnitude: Annotated[float, Field(ge=0, le=10)] = 0.0
    erasing: Chance = 0.0
    mixup_alpha: NonNegativeFloat = 0.0
    cutmix_alpha: NonNegativeFloat = 0.0

    @field_validator("freeze", mode="before")
    @classmethod
    def _backbone_or_stages(cls, value: Any) -> Any:
        if value == "backbone":
            return value
        if not (isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)):
            raise ValueError('must be "backbone", or a list of stages such as ["stem", "stage1"]')
        return value


def check_overrides(overrides: dict[str, Any]) -> dict[str, Any]:
    """Validates a variant's changes, before any protocol has supplied the other fields."""
    stand_in = {"optimizer": "sgd", "learning_rate": 1, "momentum": 0, "schedule": "cosine"}
    if not isinstance(overrides.get("paper", {}), dict):
        raise ValueError("paper: must be a table of the changes for that protocol")
    for paper in (False, True):
        Recipe.model_validate(stand_in | {"init": "kaiming"} | applicable(overrides, paper))
    return overrides


def applicable(overrides: dict[str, Any], paper: bool) -> dict[str, Any]:
    """Returns the changes that apply: those in the table `paper` only under that protocol."""
    general = dict(overrides)
    for_paper: dict[str, Any] = general.pop("paper", {})
    return general | for_paper if paper else general

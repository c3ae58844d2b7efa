"""How a model is trained: optimizer, schedule, augmentation and regularisation."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from ablations.specs.base import Frozen, Share

RecipeName = Literal["modern", "classic"]


class Recipe(Frozen):
    """Every default is "off", so a recipe lists only what it does."""

    base: RecipeName
    optimizer: Literal["adamw", "sgd"]
    learning_rate: PositiveFloat
    momentum: Share  # AdamW's first beta
    weight_decay: NonNegativeFloat = 0.0
    decay_norms_and_biases: bool = False
    schedule: Literal["cosine", "thirds"]
    warmup_share: Share = 0.0
    final_learning_rate: NonNegativeFloat = 0.0
    init: Literal["trunc_normal", "kaiming"]
    layer_scale_init: NonNegativeFloat = 1.0
    drop_path: Share = 0.0
    label_smoothing: Share = 0.0
    crop_min_area: Annotated[float, Field(gt=0, le=1)] = 1.0
    crop_max_aspect: Annotated[float, Field(ge=1, le=10)] = 1.0
    flip: bool = False

"""What the rows of one comparison share."""

from typing import Annotated

from pydantic import Field

from ablations.specs.base import Frozen
from ablations.specs.recipe import Recipe, RecipeName

ImageSize = Annotated[int, Field(ge=32, le=2048)]
# BatchNorm cannot train on one image once the map is 1x1.
BatchSize = Annotated[int, Field(ge=2, le=65536)]


class Conditions(Frozen):
    """The part of a protocol that no variant can change."""

    name: str
    image_size: ImageSize
    width_multiplier: Annotated[float, Field(gt=0, le=16)]
    batch_size: BatchSize
    epochs: Annotated[int, Field(ge=1, le=10_000)]


class Protocol(Frozen):
    """Conditions, and the recipes that suit them. Without recipes it only counts and times."""

    conditions: Conditions
    classes: Annotated[int, Field(ge=2)]  # the head's size where no data set decides it
    recipes: dict[RecipeName, Recipe] = Field(default_factory=dict)

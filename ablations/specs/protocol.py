"""What the rows of one comparison share."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ablations.specs.architecture import Kernel
from ablations.specs.base import Frozen, Items
from ablations.specs.recipe import BatchSize, Epochs, Recipe, RecipeName

ImageSize = Annotated[int, Field(ge=32, le=2048)]
Interpolation = Literal["bilinear", "bicubic"]


class Conditions(Frozen):
    """The part of a protocol that every row gets."""

    name: str
    base: str | None  # the built-in protocol that it is, or has as its parent
    image_size: ImageSize
    width_multiplier: Annotated[float, Field(gt=0, le=16)]
    window: Kernel  # Swin's, unless a variant sets its own
    batch_size: BatchSize  # images in one optimizer step
    device_batch: BatchSize  # images in one micro-batch, which is what BatchNorm sees
    epochs: Epochs
    interpolation: Interpolation
    test_crop: Annotated[float, Field(ge=0.25, le=1)]  # the share of the short side that is kept

    @model_validator(mode="after")
    def _whole_micro_batches(self) -> Self:
        if self.batch_size % self.device_batch:
            raise ValueError(
                f"device_batch: {self.device_batch} does not divide the batch of {self.batch_size}"
            )
        return self


class Protocol(Frozen):
    """Conditions, and the recipes that suit them."""

    conditions: Conditions
    classes: Annotated[int, Field(ge=2)]  # the head's size where no data set decides it
    recipes: dict[RecipeName, Recipe]
    overridden: Items[str]  # the conditions that the command line set
    given_rates: Items[str] = ()  # the recipes whose learning rate a user's file sets

"""A model as it is built."""

from typing import Self

from pydantic import (
    PositiveInt,
)

from ablations.specs.base import Frozen
from ablations.specs.external import PythonSpec, TimmSpec
from ablations.specs.protocol import Conditions
from ablations.specs.variant import ModelSpec, Variant


class Network(Frozen):
    """A model as it is built: widths already scaled, with its input and its head."""

    model: ModelSpec
    image_size: PositiveInt
    classes: PositiveInt

    @classmethod
    def of(cls, variant: Variant, conditions: Conditions, classes: int) -> Self:
        """Returns the variant's network at a protocol's scale."""
        model = variant.model.scaled(conditions.width_multiplier, conditions.window)
        return cls(model=model, image_size=conditions.image_size, classes=classes)

    @property
    def built_in(self) -> bool:
        """Whether its code is this project's, and not timm's or a user's."""
        return not isinstance(self.model, PythonSpec | TimmSpec)

"""A model as it is built."""

from typing import Self

from pydantic import (
    PositiveInt,
)

from ablations.specs.base import Frozen
from ablations.specs.external import PythonSpec, TimmSpec
from ablations.specs.protocol import Conditions
from ablations.specs.variant import ModelSpec, Variant
from harness.core.digest import digest


class Network(Frozen):
    """A model as it is built: widths already scaled, with its input and its head."""

    model: ModelSpec
    image_size: PositiveInt
    classes: PositiveInt

    @classmethod
    def of(cls, variant: Variant, conditions: Conditions, classes: int) -> Self:
        """Returns the variant's network at a protocol's scale."""
        model = variant.model.scaled(
            conditions.width_multiplier * variant.width_factor, conditions.window
        )
        return cls(model=model, image_size=conditions.image_size, classes=classes)

    @property
    def key(self) -> str:
        """A digest of what is built, with no name in it."""
        return digest([self.model.identity(), self.image_size, self.classes])

    def memo_key(self, what: str) -> list[str]:
        """Returns the name under which something computed from this network is remembered."""
        return [what, self.key, str(getattr(self.model, "folder", ""))]

    def is_as_stored(self, stored: Network) -> bool:
        """Whether it has a stored network's spec. Format 1 knew a user's file only by its text."""
        model = self.model
        if isinstance(model, PythonSpec) and not getattr(stored.model, "syntax", ""):
            model = model.model_copy(update={"syntax": ""})
        return self.model_copy(update={"model": model}).key == stored.key

    @property
    def built_in(self) -> bool:
        """Whether all its code is this project's, and none is timm's or a user's."""
        return not (isinstance(self.model, TimmSpec) or self.has_user_code)

    @property
    def has_user_code(self) -> bool:
        """Whether it is a user's model, or has a user's layer."""
        return bool(self.model.code_files())

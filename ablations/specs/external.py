"""Models from elsewhere: one of timm's, or a function in a user's file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from ablations.errors import unknown_name
from ablations.specs.architecture import Architecture
from ablations.specs.base import Items, merged

SUPPLIED = ("num_classes", "image_size", "width_multiplier", "drop_path")
"""The arguments that harness passes to a user's function, if it names them."""


class _External(Architecture):
    """Its settings are the keyword arguments that it is built with."""

    arguments: dict[str, JsonValue] = Field(default_factory=dict)  # those not at their defaults
    # A default may be a path or a secret, and the source's digest covers it, so it is not stored.
    defaults: dict[str, JsonValue] = Field(default_factory=dict, exclude=True)

    def scaled(self, width_multiplier: float, window: int = 7) -> Self:
        return self

    def settings(self) -> dict[str, Any]:
        return self.defaults | self.arguments

    def changed(self, diff: dict[str, Any]) -> dict[str, Any]:
        wanted = sorted(merged(self.settings(), diff).items())
        default = {name: repr(value) for name, value in self.defaults.items()}
        return dict(self) | {"arguments": {k: v for k, v in wanted if repr(v) != default.get(k)}}

    # Only what a record stores counts: a moved file is the same model.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, _External) and self.model_dump_json() == other.model_dump_json()

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


class TimmSpec(_External):
    family: Literal["timm"]
    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    version: str  # timm's, since a release may change a model

    @model_validator(mode="after")
    def _own_arguments(self) -> Self:
        for name in ("num_classes", "pretrained", "checkpoint_path", "in_chans"):
            if name in self.arguments:
                raise ValueError(f"{name}: harness sets this itself")
        return self


class PythonSpec(_External):
    family: Literal["python"]
    file: str  # its name alone
    function: str
    source: str  # a digest of the file, and of the files beside it that it imports
    parameters: Items[str]  # "**" stands for any other name
    width_multiplier: float = 1.0
    folder: Path | None = Field(default=None, exclude=True)

    @model_validator(mode="after")
    def _known_arguments(self) -> Self:
        for name in self.arguments:
            if name in SUPPLIED:
                raise ValueError(f"{name}: harness sets this itself")
            if name not in self.parameters and "**" not in self.parameters:
                own = [each for each in self.parameters if each not in SUPPLIED]
                raise ValueError(unknown_name(f"argument of {self.function}", name, own))
        return self

    def scaled(self, width_multiplier: float, window: int = 7) -> Self:
        if "width_multiplier" not in self.parameters:
            return self
        return self.model_copy(update={"width_multiplier": width_multiplier})

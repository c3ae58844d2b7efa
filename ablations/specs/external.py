"""Models from elsewhere: one of timm's, or a function in a user's file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from ablations.errors import unknown_name
from ablations.specs.architecture import Architecture
from ablations.specs.base import Items, merged

SUPPLIED = ("num_classes", "image_size", "width_multiplier", "drop_path")
"""The arguments that harness passes to a user's function, if it names them."""


_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "a table",
}


def _check_type(name: str, value: Any, default: Any) -> None:
    """Refuses a value of another type than the default's. None goes with any."""
    if default is None and isinstance(value, str) and value.lower() in ("yes", "no", "on", "off"):
        raise ValueError(f"{name}: Python takes the word {value!r} as true. Write true or false")
    if value is None or default is None or (type(value), type(default)) == (int, float):
        return
    if type(value) is not type(default):
        raise ValueError(
            f"{name}: must be {_KINDS[type(default)]}, like its default {default!r} (got {value!r})"
        )
    if isinstance(value, dict):
        for key, item in value.items():
            _check_type(f"{name}.{key}", item, default.get(key))
    elif isinstance(value, list) and len(set(map(type, default))) == 1:
        for item in value:
            _check_type(f"each of {name}", item, default[0])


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

    @model_validator(mode="after")
    def _typed_as_defaults(self) -> Self:
        for name, value in self.arguments.items():
            _check_type(name, value, self.defaults.get(name))
        return self

    # Only what a record stores counts: a moved file is the same model.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, _External) and self.model_dump_json() == other.model_dump_json()

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


class TimmSpec(_External):
    family: Literal["timm"]
    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    version: str  # timm's

    def identity(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"version"})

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
    source: str  # a digest of the text of the file, and of the files beside it that it imports
    syntax: str = ""  # a digest of the file's code alone, without comments or layout
    helpers: str = Field(
        default="", exclude=True
    )  # the same of the files beside it that it imports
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

    def code_files(self) -> dict[str, str]:
        return {self.file: self.syntax}

    def in_folder(self, folder: Path | None) -> Self:
        return self.model_copy(update={"folder": folder})

    def identity(self) -> dict[str, Any]:
        named = self.model_dump(mode="json", exclude={"file", "source"})
        return named | {"syntax": self.syntax or self.source}

    def scaled(self, width_multiplier: float, window: int = 7) -> Self:
        if "width_multiplier" not in self.parameters:
            return self
        return self.model_copy(update={"width_multiplier": width_multiplier})

"""What the built-in families share: the choice of layers, any of which may be a user's."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from ablations.specs.architecture import Architecture
from ablations.specs.base import Frozen, Items

REFERENCE = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)")
"""A user's layer. In a spec the file has no folder."""

LAYER_FIELDS = ("layers", "activation", "norm", "spatial")

ACTIVATIONS = {
    "relu": "ReLU",
    "gelu": "GELU",
    "silu": "SiLU",
    "mish": "Mish",
    "elu": "ELU",
    "selu": "SELU",
    "celu": "CELU",
    "leaky_relu": "LeakyReLU",
    "prelu": "PReLU",
    "relu6": "ReLU6",
    "hardswish": "Hardswish",
    "softplus": "Softplus",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "identity": "Identity",
}
"""Each name's class in `torch.nn`."""


def one_of(*names: str) -> AfterValidator:
    """Validates a choice among these names and a user's layers."""

    def check(value: str) -> str:
        if value not in names and not REFERENCE.fullmatch(value):
            raise ValueError(f"must be {', '.join(names)} or a layer of yours, as file.py:Name")
        return value

    return AfterValidator(check)


Activation = Annotated[str, one_of(*ACTIVATIONS)]


def require_projections(layers: tuple[str, ...], *others: str) -> tuple[str, ...]:
    """Refuses a list of layers that does not widen and then narrow again, once."""
    needed = ("to_hidden", *others, "to_output")
    if any(layers.count(name) != 1 for name in needed):
        raise ValueError(f"needs {', '.join(needed[:-1])} and to_output exactly once each")
    if layers.index("to_hidden") > layers.index("to_output"):
        raise ValueError("to_hidden must come before to_output")
    return layers


def with_files(fields: Mapping[str, Any], rename: Callable[[str, str], str]) -> dict[str, Any]:
    """Returns the fields with `rename(file, name)` as the file of each of a user's layers."""

    def renamed(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [renamed(item) for item in value]
        if isinstance(value, str) and (found := REFERENCE.fullmatch(value)):
            return f"{rename(found['file'], found['name'])}:{found['name']}"
        return value

    return {key: renamed(value) if key in LAYER_FIELDS else value for key, value in fields.items()}


class LayerCode(Frozen):
    """The files that a user's layers come from. They lie in one folder."""

    files: Items[tuple[str, str]]  # each one's name, and a digest of its syntax
    helpers: str = Field(default="", exclude=True)  # digests of the files that they import
    folder: Path | None = Field(default=None, exclude=True)

    # Only what a record stores counts: a moved file is the same layer.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, LayerCode) and self.files == other.files

    def __hash__(self) -> int:
        return hash(self.files)


class Family(Architecture):
    """A built-in architecture. Each has the `LAYER_FIELDS`."""

    SPATIAL_FIELDS: ClassVar[tuple[str, ...]] = ()
    """The fields that only the built-in spatial layer reads."""

    code: LayerCode | None = Field(default=None, exclude_if=lambda code: code is None)

    @model_validator(mode="after")
    def _files_are_known(self) -> Self:
        layers, *others = (getattr(self, field) for field in LAYER_FIELDS)
        named = {found["file"] for found in map(REFERENCE.fullmatch, (*layers, *others)) if found}
        if named != self.code_files().keys():
            raise ValueError("a layer of yours must be named in a study file or with --set")
        return self

    @property
    def folder(self) -> Path | None:
        return self.code.folder if self.code else None

    @property
    def helpers(self) -> str:
        return self.code.helpers if self.code else ""

    def code_files(self) -> dict[str, str]:
        return dict(self.code.files) if self.code else {}

    def in_folder(self, folder: Path | None) -> Self:
        code = self.code and self.code.model_copy(update={"folder": folder})
        return self.model_copy(update={"code": code})

    def settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"code"})

    def identity(self) -> dict[str, Any]:
        fields = self.model_dump(mode="json", exclude_defaults=True, exclude={"code"})
        return with_files(fields, lambda file, _: self.code_files()[file])


class TransformerFamily(Family):
    """Its block is norm, `spatial`, sum, and then norm, `layers`, sum."""

    layers: Annotated[
        Items[Annotated[str, one_of("to_hidden", "to_output", "norm", "act")]],
        Field(max_length=32),
        AfterValidator(require_projections),
    ] = ("to_hidden", "act", "to_output")
    activation: Activation = "gelu"
    norm: Annotated[str, one_of("layer")] = "layer"
    spatial: Annotated[str, one_of("attention")] = "attention"

"""What all specs share: strict validation, and the difference between two of them."""

from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, Strict

type Items[Item] = Annotated[tuple[Item, ...], Strict(False)]
"""A tuple that may be written as a list, as TOML and JSON do."""

Share = Annotated[float, Field(ge=0, lt=1)]
Percent = Annotated[float, Field(ge=0, le=100)]


class Frozen(BaseModel):
    """Immutable and hashable. Unknown keys, loose types and NaN are errors."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True
    )


class Change(NamedTuple):
    """One field that differs."""

    field: str
    before: Any
    after: Any


def merged(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    """Tables merge, and all else replaces."""
    return parent | {
        key: merged(parent[key], value)
        if isinstance(value, dict) and isinstance(parent.get(key), dict)
        else value
        for key, value in child.items()
    }


def changes(before: dict[str, Any], after: dict[str, Any], prefix: str = "") -> list[Change]:
    """The keys whose values differ. A key that one side lacks is None there."""
    return [
        Change(prefix + key, before.get(key), after.get(key))
        for key in before | after
        if before.get(key) != after.get(key)
    ]

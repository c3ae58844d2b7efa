"""The built-in protocols. Settings apply in the order protocol, variant, command line."""

import tomllib
from pathlib import Path

from pydantic import ValidationError

from ablations.errors import HarnessError, explain, unknown_name
from ablations.specs.protocol import Protocol
from ablations.specs.recipe import Recipe
from ablations.specs.variant import Variant


def protocol(name: str, **overrides: int | None) -> Protocol:
    """A protocol, with each condition that is given and not None replaced."""
    tables = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    if name not in tables:
        raise unknown_name("protocol", name, tables)
    table = tables[name]
    given = {key: value for key, value in overrides.items() if value is not None}
    table["conditions"] |= given | {"name": name}
    for base, recipe in table.get("recipes", {}).items():
        recipe["base"] = base
    try:
        return Protocol.model_validate(table)
    except ValidationError as error:
        reason = explain(error).replace("conditions.", "")
        raise HarnessError(f"Impossible setting. {reason}") from error


def recipe_for(variant: Variant, protocol: Protocol) -> Recipe:
    """The protocol's recipe that the variant picks, with the variant's own changes."""
    base = variant.recipe["base"]
    if base not in protocol.recipes:
        raise HarnessError(
            f"The protocol {protocol.conditions.name!r} has no {base!r} recipe, so it cannot train"
            f" {variant.name}. It sets a scale for `harness profile` and `harness bench`."
        )
    return Recipe.model_validate(protocol.recipes[base].model_dump() | variant.recipe)

"""Protocols, built in or a user's. Settings apply in the order protocol, variant, command line."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ablations.errors import HarnessError, explain, unknown_name
from ablations.paths import user_path
from ablations.specs.base import merged
from ablations.specs.protocol import Protocol
from ablations.specs.recipe import Recipe, applicable
from ablations.specs.variant import Variant
from ablations.toml_file import reading

BUILT_IN = ("quick", "night", "cifar", "small", "paper")


def protocol(name: str, **overrides: float | None) -> Protocol:
    """A built-in name or a TOML file, with each condition that is given and not None replaced."""
    given = {key: value for key, value in overrides.items() if value is not None}
    try:
        return _validated(_fields(name), given)
    except ValidationError as error:
        raise HarnessError(f"Impossible setting. {explain(error)}") from error


def protocol_for_images(short_side: int) -> str:
    """The built-in protocol that suits images of this size."""
    return "cifar" if short_side <= 64 else "small"


def recipe_for(variant: Variant, protocol: Protocol, finetune: bool = False) -> Recipe:
    """The protocol's recipe that the variant picks, with the variant's own changes."""
    base = "finetune" if finetune else variant.recipe["base"]
    if base not in protocol.recipes:
        raise HarnessError(
            f"The protocol {protocol.conditions.name!r} has no {base!r} recipe, which"
            f" {variant.name} needs. Give it one, or a parent that has one."
        )
    fields = dict(protocol.recipes[base]) | applicable(
        variant.recipe, protocol.conditions.base == "paper"
    )
    kept = {name: value for name, value in fields.items() if name not in protocol.overridden}
    return Recipe.model_validate(kept | {"base": base})


def has_given_rate(variant: Variant, protocol: Protocol, recipe: Recipe) -> bool:
    """Whether the user has set the recipe's learning rate, in the variant or in a protocol."""
    own = applicable(variant.recipe, protocol.conditions.base == "paper")
    return "learning_rate" in own or recipe.base in protocol.given_rates


def _fields(name: str) -> dict[str, Any]:
    if name in BUILT_IN:
        path = Path(__file__).with_name(f"{name}.toml")
    elif name.lower().endswith(".toml"):
        path = user_path(name)
    else:
        raise unknown_name(
            "protocol", name, BUILT_IN, f"Use {', '.join(BUILT_IN)} or a .toml file."
        )
    with reading(path) as own:
        parent = own.pop("parent", None)
        if parent is not None and parent not in BUILT_IN:
            raise unknown_name("parent", str(parent), BUILT_IN)
        inherited = _fields(parent) if parent else {"classes": 1000}
        fields = merged(inherited, own)
        built_in = name in BUILT_IN
        fields |= {"name": name if built_in else path.name, "base": name if built_in else parent}
        _validated(fields, {})
        if not built_in:
            recipes = own.get("recipes", {})
            fields["given_rates"] = [base for base in recipes if "learning_rate" in recipes[base]]
        return fields


def _validated(fields: dict[str, Any], overrides: dict[str, float]) -> Protocol:
    conditions = fields | overrides
    classes, recipes = conditions.pop("classes"), conditions.pop("recipes", {})
    given_rates = conditions.pop("given_rates", ())
    # A protocol's device batch is an upper limit; one that is asked for is taken as it is.
    batch, limit = conditions.get("batch_size"), conditions.get("device_batch")
    smaller = isinstance(batch, int) and isinstance(limit, int) and batch < limit
    if limit is None or (smaller and "device_batch" not in overrides):
        conditions["device_batch"] = batch
    if isinstance(recipes, dict):
        recipes = merged(recipes, {base: {"base": base} for base in recipes})
    return Protocol.model_validate(
        {
            "conditions": conditions,
            "classes": classes,
            "recipes": recipes,
            "overridden": tuple(overrides),
            "given_rates": given_rates,
        }
    )

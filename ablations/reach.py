"""What a protocol's scale does to the meaning of a row."""

from ablations.specs.base import changes
from ablations.specs.external import PythonSpec, TimmSpec
from ablations.specs.family import REFERENCE
from ablations.specs.protocol import Conditions
from ablations.specs.variant import ModelSpec, Variant

_BOUNDLESS = 2**20  # an image size at which no map is too small for anything


def limits(variant: Variant, conditions: Conditions) -> list[str]:
    """Says how the variant was resized, and which changes act in only some blocks or in none."""
    scale = conditions.width_multiplier * variant.width_factor, conditions.window
    model = variant.model.scaled(*scale)
    return _resizing(variant, model, conditions) + _hidden(variant, model, conditions)


def _resizing(variant: Variant, model: ModelSpec, conditions: Conditions) -> list[str]:
    if variant.unmatched is None:
        return []
    before = variant.unmatched.scaled(conditions.width_multiplier, conditions.window)
    fields = [
        each.settings() | each.model_dump(include={"width_multiplier"}) for each in (before, model)
    ]
    steps = [
        f"{c.field} {_short(c.before)} → {_short(c.after)}" for c in changes(fields[0], fields[1])
    ]
    return [f"Resized to match a cost: {', '.join(steps)}."] if steps else []


def _short(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _hidden(variant: Variant, model: ModelSpec, conditions: Conditions) -> list[str]:
    scale = conditions.width_multiplier, conditions.window
    if isinstance(model, TimmSpec | PythonSpec):
        scales = "width_multiplier" in getattr(model, "parameters", ())
        unscaled = conditions.width_multiplier != 1 and not scales
        return ["It runs at its own width; the protocol's multiplier does not apply."] * unscaled
    if variant.parent is None or variant.parent.model.family != model.family:
        return []
    parent, notes = variant.parent.model.scaled(*scale), []
    if REFERENCE.fullmatch(model.spatial):
        idle = [f for f in model.SPATIAL_FIELDS if getattr(parent, f) != getattr(model, f)]
        return [f"The change of {field} does not reach {model.spatial}." for field in idle]
    for field in model.SIZE_BOUND:
        before = getattr(parent, field)
        if isinstance(before, tuple) and len(before) != len(getattr(model, field)):
            continue
        undone = model.model_copy(update={field: before})
        acting = _differing_blocks(model, undone, conditions.image_size)
        intended = _differing_blocks(model, undone, _BOUNDLESS)
        if acting < intended:
            notes.append(
                f"At {conditions.image_size} px the change of {field} acts in {acting or 'none'} of"
                f" {intended} blocks; small maps hide it{' in the others' if acting else ''}."
            )
    return notes


def _differing_blocks(one: ModelSpec, other: ModelSpec, image_size: int) -> int:
    return sum(a != b for a, b in zip(one.reach(image_size), other.reach(image_size), strict=True))

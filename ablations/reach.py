"""What a protocol's scale does to the meaning of a row."""

from ablations.specs.external import PythonSpec, TimmSpec
from ablations.specs.protocol import Conditions
from ablations.specs.variant import ModelSpec, Variant

_BOUNDLESS = 2**20  # an image size at which no map is too small for anything


def limits(variant: Variant, conditions: Conditions, drop_path: float = 0.0) -> list[str]:
    """A sentence for each change that acts in only some blocks, or cannot act at all."""
    scale = conditions.width_multiplier, conditions.window
    model = variant.model.scaled(*scale)
    if isinstance(model, TimmSpec | PythonSpec):
        unscaled = conditions.width_multiplier != 1 and model == variant.model
        undropped = (
            isinstance(model, PythonSpec) and drop_path > 0 and "drop_path" not in model.parameters
        )
        return [
            *["It runs at its own width; the protocol's multiplier does not apply."] * unscaled,
            *["It takes no drop_path, so it trains without the recipe's."] * undropped,
        ]
    if variant.parent is None or variant.parent.model.family != model.family:
        return []
    parent, notes = variant.parent.model.scaled(*scale), []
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

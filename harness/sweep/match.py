"""`--match`: resizes rows to one cost, so that no change can win by being bigger."""

from collections.abc import Callable
from contextlib import suppress
from graphlib import TopologicalSorter
from typing import Any

from pydantic import ValidationError

from ablations.errors import HarnessError, unknown_name
from ablations.specs.external import PythonSpec
from ablations.specs.protocol import Conditions
from ablations.specs.variant import Variant
from harness.core.network import Network
from harness.core.progress import each
from harness.sweep.work import Work, naming

COSTS = {"flops": "macs", "params": "params"}
TOLERANCE = 0.02

_CLOSE_ENOUGH = 0.002
_MOST_FACTOR = 16.0
_MOST_COUNTS = 24

Resize = Callable[[float], Variant]


def check_cost(cost: str | None) -> None:
    if cost is not None and cost not in COSTS:
        raise unknown_name("cost to match", cost, COSTS)


def matched(
    variants: list[Variant], cost: str, conditions: Conditions, classes: int, work: Work
) -> list[Variant]:
    """Resizes each variant to its parent's cost, or else to the first variant's.

    A parent that is among the variants is resized first, so a whole study comes to one cost.
    """

    def size(variant: Variant) -> int:
        return int(getattr(work.size(Network.of(variant, conditions, classes)), COSTS[cost]))

    asked = {variant.name: variant for variant in variants}
    ancestors = set()
    ancestor: Variant | None = variants[0]
    while ancestor and ancestor.name in asked:
        ancestors.add(ancestor.name)
        first, ancestor = ancestor, ancestor.parent  # the first variant's own line starts here
    references = {
        v.name: v.parent or first for v in variants if v.parent or v.name not in ancestors
    }
    order = TopologicalSorter({name: [other.name] for name, other in references.items()})
    done: dict[str, Variant] = {}
    for name in each("Matching", list(order.static_order()), work.progress):
        if name in references:
            variant, reference = asked[name], references[name]
            reference = done.get(reference.name, reference)
            with naming(reference.name):
                goal = size(reference)
            with naming(name):
                resized = _resized(variant, size, goal, f"{reference.name}'s {COSTS[cost]}")
            done[name] = resized.model_copy(
                update={
                    "name": f"{name}[match={cost}]",
                    "parent": variant.parent and reference,
                    "origin": variant.origin or variant,
                    "unmatched": variant.model,
                    "aliases": (),
                    "published": (),
                    "pretrained": None,
                }
            )
    return [done.get(variant.name, variant) for variant in variants]


def _resized(variant: Variant, size: Callable[[Variant], int], goal: int, whose: str) -> Variant:
    """Changes the width, and then the blocks' hidden width if whole channels are too coarse."""

    def miss(candidate: Variant) -> float:
        return size(candidate) / goal - 1

    best = variant
    for knob in (_width_knob, _hidden_knob):
        if abs(miss(best)) > TOLERANCE and (resize := knob(best)):
            best = _nearest(resize, miss)
    if abs(miss(best)) <= TOLERANCE:
        return best
    if _width_knob(variant) is None:
        raise HarnessError(
            f"It is {miss(variant):+.1%} from {whose}, and has no width to change. --match needs a"
            " built-in model, or a function that takes `width_multiplier` or `width`."
        )
    raise HarnessError(
        f"No width brings it within {TOLERANCE:.0%} of {whose}; the nearest is {miss(best):+.1%}"
        " off. Try a larger --width, whose steps are finer."
    )


def _width_knob(variant: Variant) -> Resize | None:
    model = variant.model
    if model.HIDDEN_RATIO or "width_multiplier" in getattr(model, "parameters", ()):
        return lambda factor: variant.model_copy(update={"width_factor": factor})
    width = model.settings().get("width") if isinstance(model, PythonSpec) else None
    if type(width) is int:
        return lambda factor: _with(variant, "width", max(1, round(width * factor)))
    if type(width) is float:
        return lambda factor: _with(variant, "width", width * factor)
    return None


def _hidden_knob(variant: Variant) -> Resize | None:
    if (field := variant.model.HIDDEN_RATIO) is None:
        return None
    ratio = getattr(variant.model, field)
    if isinstance(ratio, tuple):
        return lambda factor: _with(variant, field, [round(r * factor, 3) for r in ratio])
    return lambda factor: _with(variant, field, round(ratio * factor, 3))


def _with(variant: Variant, field: str, value: Any) -> Variant:
    model = type(variant.model).model_validate(variant.model.changed({field: value}))
    return variant.model_copy(update={"model": model})


def _nearest(resize: Resize, miss: Callable[[Variant], float]) -> Variant:
    """Searches the factor. Cost grows with it, about as its square, but in steps."""
    low, high, factor = 1 / _MOST_FACTOR, _MOST_FACTOR, 1.0
    tried: list[tuple[float, Variant]] = []
    for count in range(_MOST_COUNTS):
        # A user's model may refuse some widths, such as those that its heads do not divide.
        off = None
        with suppress(HarnessError, ValidationError):
            off = miss(candidate := resize(factor))
            tried.append((abs(off), candidate))
        if off is None:
            factor = round(factor * 1.02, 4)
            if factor >= high:
                break
            continue
        low, high = (low, factor) if off > 0 else (factor, high)
        if abs(off) < _CLOSE_ENOUGH or high / low < 1 + _CLOSE_ENOUGH:
            break
        guess = factor / (1 + off) ** 0.5 if off > -1 else high
        bracketed = low > 1 / _MOST_FACTOR and high < _MOST_FACTOR
        trusted = low < guess < high and not (bracketed and count % 2)
        factor = round(guess if trusted else (low * high) ** 0.5, 4)
    return min(tried, key=lambda pair: pair[0])[1]

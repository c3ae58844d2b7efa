"""Where each row's training starts: from scratch, or from weights that exist."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ablations.errors import HarnessError
from ablations.specs.protocol import Conditions
from ablations.specs.variant import PRETRAINED, Variant, is_repository
from harness.core.inputs import InitialWeights
from harness.model.weights import Weights, local, released
from harness.sweep.work import naming

log = logging.getLogger(__name__)

RELEASED_SCALE = frozendict(width_multiplier=1.0, window=7)
_IMAGENET_HEADS = {1000, 1001, 10450, 11221, 11821, 21841, 21843}  # -1k, -12k and forms of -21k
_SYNSET = re.compile(r"n\d{8}")


@dataclass(frozen=True)
class Start:
    """Starting weights, and what a record says of them."""

    weights: Weights
    identity: InitialWeights


class Starts:
    """Finds starting weights, and reads each file once. `pretrained` is the flag of that name."""

    def __init__(self, pretrained: bool = False) -> None:
        self.pretrained = pretrained
        self._identities: dict[Weights, InitialWeights] = {}

    def of(self, variant: Variant) -> Start | None:
        """Returns the variant's starting weights, or None if it trains from scratch."""
        if self.pretrained:
            weights = released(variant)
        elif variant.is_from_scratch:
            return None
        else:
            weights = _named_by(variant)
        if weights not in self._identities:
            known = {"imagenet": _saw_imagenet(weights)}
            self._identities[weights] = weights.identity().model_copy(update=known)
        identity = self._identities[weights]
        return Start(replace(weights, digest=identity.digest), identity)


def _named_by(variant: Variant) -> Weights:
    assert variant.weights is not None
    if variant.weights == PRETRAINED:
        return released(variant.model_copy(update={"pretrained": variant.released}))
    with naming(variant.name):
        if is_repository(variant.weights):
            return released(variant.model_copy(update={"pretrained": variant.weights}))
        return local(Path(variant.weights)).for_variant(variant)


def _saw_imagenet(weights: Weights) -> bool:
    """Whether the file shows that it was trained on ImageNet: by its head, or by its history."""
    if saved := weights.provenance:
        return saved.saw_imagenet or all(map(_SYNSET.fullmatch, saved.classes))
    shapes = [each.shape for each in weights.tensors().values() if each.ndim >= 2]
    hidden = {shape[1] for shape in shapes}  # a width that another layer takes in is no head's
    return any(shape[0] in _IMAGENET_HEADS - hidden for shape in shapes)


def needed_scale(
    rows: Sequence[tuple[Variant, Start | None]], conditions: Conditions, given: dict[str, Any]
) -> dict[str, Any]:
    """Returns the width and window that the starting weights need, where the protocol's differ.

    All rows of the command get them, or a difference would be the width's. What is `given` stays.
    """
    changes = {}
    for name, released_value in RELEASED_SCALE.items():
        needs = {}
        for variant, start in rows:
            if start and _depends_on(name, variant):
                saved = start.weights.provenance
                needs[getattr(saved.conditions, name) if saved else released_value] = variant.name
        if len(needs) > 1:
            apart = " and ".join(f"{value:g} for {row}" for value, row in needs.items())
            raise HarnessError(f"The starting weights differ in {name}: {apart}. Run them apart.")
        for value, row in needs.items():
            if given.get(name) is None and value != getattr(conditions, name):
                log.info("The weights of %s have %s %g, so every row gets that.", row, name, value)
                changes[name] = value
    return changes


def _depends_on(condition: str, variant: Variant) -> bool:
    usual: dict[str, Any] = dict(RELEASED_SCALE)
    doubled = usual | {condition: 2 * usual[condition]}
    return variant.model.scaled(**usual) != variant.model.scaled(**doubled)

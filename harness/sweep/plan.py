"""From a variant and a protocol to the exact inputs of a row's runs."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ablations import protocols, reach
from ablations.catalogue import BUILT_IN
from ablations.errors import HarnessError
from ablations.specs.external import PythonSpec, TimmSpec
from ablations.specs.protocol import Protocol
from ablations.specs.recipe import Recipe
from ablations.specs.variant import Variant
from harness.core.digest import digest
from harness.core.inputs import InitialWeights, TrainingInputs, definition
from harness.core.machine import Precision
from harness.core.network import Network
from harness.data.dataset import Dataset
from harness.model.weights import Weights
from harness.store.rows import Label, variant_digest
from harness.sweep.starts import Starts
lazy from ablations.models.from_timm import takes_drop_path

UNUSED_WEIGHTS = (
    "Trained from scratch, as `pretrained` only names released weights. To start from them, add"
    ' weights = "pretrained".'
)


@dataclass(frozen=True)
class Plan:
    """One row as it was asked for. Its inputs are those of seed 0, before any tuning."""

    label: Label
    inputs: TrainingInputs
    start: Weights | None
    parent: TrainingInputs | None
    parent_start: Weights | None = None

    @property
    def name(self) -> str:
        return self.label.variant

    @property
    def is_tuned(self) -> bool:
        return self.label.tuned and not self.label.rate_given


def training_inputs(
    variant: Variant,
    protocol: Protocol,
    data: Dataset,
    precision: Precision,
    seed: int,
    initial_weights: InitialWeights | None = None,
) -> TrainingInputs:
    inputs = TrainingInputs(
        network=Network.of(variant, protocol.conditions, len(data.classes)),
        recipe=protocols.recipe_for(variant, protocol, finetune=initial_weights is not None),
        conditions=protocol.conditions,
        precision=precision,
        data=data.info,
        seed=seed,
        initial_weights=initial_weights,
    )
    if initial_weights is None and (inputs.recipe.freeze or inputs.recipe.layer_decay < 1):
        raise HarnessError(
            f"{variant.name} trains from scratch, and freeze and layer_decay act only in"
            ' fine-tuning. Give it `weights`, such as "pretrained", or add --pretrained.'
        )
    if inputs.batch_size > len(data.train):
        raise HarnessError(
            f"A batch of {inputs.batch_size} is more than the {len(data.train)} training images."
            " Lower --batch-size."
        )
    if inputs.batch_size % inputs.device_batch:
        raise HarnessError(
            f"{variant.name}: the device batch of {inputs.device_batch} does not divide its batch"
            f" of {inputs.batch_size}. Set --device-batch."
        )
    return inputs


def parent_inputs(
    variant: Variant, protocol: Protocol, data: Dataset, precision: Precision, starts: Starts
) -> tuple[TrainingInputs | None, Weights | None]:
    """Returns the parent's inputs and its own starting weights, if it can train here.

    Under --pretrained the weights stay unknown, since a parent need not have any.
    """
    if variant.parent:
        with suppress(HarnessError):
            start = None if starts.pretrained else starts.of(variant.parent)
            unknown = InitialWeights(source="", digest="") if starts.pretrained else None
            identity = start.identity if start else unknown
            inputs = training_inputs(variant.parent, protocol, data, precision, 0, identity)
            return inputs, start.weights if start else None
    return None, None


def label(
    variant: Variant,
    protocol: Protocol,
    data: Dataset,
    options: tuple[str, ...] = (),
    starts: Starts | None = None,
    match: tuple[str, ...] = (),
) -> Label:
    """Describes a row. A fine-tuned one gets no paper's figure, which is from scratch."""
    conditions, parent, origin = protocol.conditions, variant.parent, variant.origin or variant
    starts = starts or Starts()
    finetuned = starts.pretrained or not variant.is_from_scratch
    usual = protocol.recipes.get("finetune" if starts.pretrained else "modern")
    of_parent, its_weights = parent_inputs(variant, protocol, data, "fp32", starts)
    its_start = of_parent.initial_weights if of_parent and its_weights else None
    recipe = protocols.recipe_for(variant, protocol, finetuned)
    notes = reach.limits(variant, conditions) + _without_drop_path(variant, recipe)
    return Label(
        variant=variant.name,
        study=variant.study,
        position=variant.position,
        title=variant.title,
        target=variant.target,
        options=options,
        data=data.name,
        protocol_recipe=digest(usual and usual.model_dump(mode="json", exclude_defaults=True)),
        parent=parent.name if parent else None,
        parent_definition=definition(of_parent.network, of_parent.recipe, its_start)
        if of_parent
        else None,
        changes=tuple(variant.changes()),
        published=() if finetuned else variant.published,
        notes=tuple(notes + [UNUSED_WEIGHTS] * (not finetuned and names_unused_weights(variant))),
        origin=origin.name,
        origin_digest=variant_digest(origin),
        factors=variant.factors,
        match=match,
        rate_given=protocols.has_given_rate(variant, protocol, recipe),
        majority_top1=100 * int(np.bincount(data.test.labels).max()) / len(data.test),
        own_weights=not variant.is_from_scratch,
    )


def names_unused_weights(variant: Variant) -> bool:
    """Whether a user's variant has `pretrained` but no `weights`, which is likely a mistake."""
    return bool(variant.pretrained) and variant.weights is None and variant.study not in BUILT_IN


def _without_drop_path(variant: Variant, recipe: Recipe) -> list[str]:
    model, takes = variant.model, True
    if recipe.drop_path and isinstance(model, PythonSpec):
        takes = "drop_path" in model.parameters
    elif recipe.drop_path and isinstance(model, TimmSpec):
        with suppress(Exception):  # counting it will say what is wrong with it
            takes = takes_drop_path(model)
    return ["It takes no drop_path, so it trains without the recipe's."] * (not takes)

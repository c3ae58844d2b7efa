"""From a variant and a protocol to the exact inputs of each measurement."""

from contextlib import suppress
from dataclasses import dataclass

from ablations import protocols, reach
from ablations.errors import HarnessError
from ablations.specs.protocol import Protocol
from ablations.specs.variant import Variant
from harness.core.digest import digest
from harness.core.inputs import InitialWeights, TrainingInputs, definition
from harness.core.machine import Precision
from harness.core.network import Network
from harness.data.dataset import Dataset
from harness.model.weights import Weights
from harness.store.records import Label


@dataclass(frozen=True)
class Job:
    """One variant at one seed."""

    label: Label
    inputs: TrainingInputs
    start: Weights | None = None

    def __str__(self) -> str:
        return f"{self.label.variant}, seed {self.inputs.seed}"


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


def label(
    variant: Variant, protocol: Protocol, data: Dataset, options: tuple[str, ...] = ()
) -> Label:
    """A paper's figure is for training from scratch, so a fine-tuned run gets none."""
    conditions, parent, finetuned = protocol.conditions, variant.parent, "--pretrained" in options
    usual = protocol.recipes.get("finetune" if finetuned else "modern")
    parent_definition = None
    with suppress(HarnessError):  # a parent that this protocol has no recipe for
        if parent:
            built = Network.of(parent, conditions, len(data.classes))
            parent_definition = definition(built, protocols.recipe_for(parent, protocol, finetuned))
    drop_path = protocols.recipe_for(variant, protocol, finetuned).drop_path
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
        parent_definition=parent_definition,
        changes=tuple(variant.changes()),
        published=() if finetuned else variant.published,
        notes=tuple(reach.limits(variant, conditions, drop_path)),
    )

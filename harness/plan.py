"""From a variant and a protocol to the exact inputs of each measurement."""

from ablations import catalogue, protocols, reach
from ablations.errors import HarnessError
from ablations.specs.protocol import Protocol
from ablations.specs.variant import Variant
from harness.data.dataset import Dataset
from harness.records import Label, Network, Precision, TrainingInputs


def network(variant: Variant, protocol: Protocol, classes: int | None = None) -> Network:
    """The variant at the protocol's scale."""
    return Network(
        model=variant.model.scaled(protocol.conditions.width_multiplier),
        image_size=protocol.conditions.image_size,
        classes=classes or protocol.classes,
    )


def training_inputs(
    variant: Variant, protocol: Protocol, data: Dataset, precision: Precision, seed: int
) -> TrainingInputs:
    batch_size = protocol.conditions.batch_size
    if batch_size > len(data.train):
        raise HarnessError(
            f"A batch of {batch_size} is more than the {len(data.train)} training images."
            " Lower --batch-size."
        )
    return TrainingInputs(
        network=network(variant, protocol, len(data.classes)),
        recipe=protocols.recipe_for(variant, protocol),
        conditions=protocol.conditions,
        precision=precision,
        data=data.info,
        seed=seed,
    )


def label(variant: Variant, protocol: Protocol) -> Label:
    parent = catalogue.parent_of(variant)
    image_size = protocol.conditions.image_size
    return Label(
        variant=variant.name,
        study=variant.study,
        position=variant.position,
        title=variant.title,
        parent=variant.parent,
        changes=tuple(variant.changes_from(parent)) if parent else (),
        published=variant.published,
        notes=tuple(reach.limits(parent.model, variant.model, image_size)) if parent else (),
    )

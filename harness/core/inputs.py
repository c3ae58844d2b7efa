"""All that a measurement depends on."""

import re
from typing import Any, Self

from pydantic import (
    NonNegativeInt,
)

from ablations.specs.base import Frozen, Items
from ablations.specs.protocol import Conditions
from ablations.specs.recipe import Recipe
from harness.core.digest import digest
from harness.core.machine import Bench, Precision
from harness.core.network import Network

_FULL_DECAY_UP_TO = 10  # times the recipe's learning rate
# As in timm's tags. DINO and the masked autoencoders saw ImageNet's images without their labels.
_IMAGENET = re.compile(r"imagenet|(?<![a-z])(in\d+k|(dino(v\d)?|(fc)?mae)(?![a-z]))", re.IGNORECASE)


class DataInfo(Frozen):
    """A data set, identified by its content alone, so that it can be moved or renamed."""

    fingerprint: str
    train_images: NonNegativeInt
    test_images: NonNegativeInt
    squeezed: bool = False  # whether some images are so elongated that they are squeezed to fit


class InitialWeights(Frozen):
    """The weights that a run fine-tunes."""

    source: str
    digest: str
    mean: Items[float] = ()  # of the inputs that they expect, where their configuration says
    std: Items[float] = ()
    imagenet: bool = False  # whether their file shows that they were trained on ImageNet

    @property
    def saw_imagenet(self) -> bool:
        """Whether their file or their name says so. False means only that neither does."""
        return self.imagenet or bool(_IMAGENET.search(self.source))


def _fields(part: Frozen | None, *names: str) -> dict[str, Any] | None:
    """Leaves out `names`, and defaults, so that a new field that is off orphans no record."""
    if part is None:
        return None
    return part.model_dump(mode="json", exclude_defaults=True, exclude=set(names))


def definition(network: Network, recipe: Recipe, start: InitialWeights | None = None) -> str:
    """Digests what a variant's name stands for under one protocol."""
    return digest([network.key, _fields(recipe), *([start.digest] if start else [])])


class SpeedInputs(Frozen):
    network: Network
    bench: Bench

    @property
    def key(self) -> str:
        return digest([self.network.key, _fields(self.bench)])


class TrainingInputs(Frozen):
    network: Network
    recipe: Recipe
    conditions: Conditions
    precision: Precision
    data: DataInfo
    seed: NonNegativeInt
    initial_weights: InitialWeights | None = None

    @property
    def key(self) -> str:
        """A digest of the experiment, with no name of a protocol or a file in it."""
        start = _fields(self.initial_weights, "source", "imagenet")
        return digest([definition(self.network, self.recipe), self.shared_key, start, self.seed])

    @property
    def shared_key(self) -> str:
        """A digest of the inputs that all rows of a comparison share."""
        return digest(
            [_fields(self.conditions, "name", "base"), self.precision, _fields(self.data)]
        )

    def at_seed(self, seed: int) -> Self:
        return self.model_copy(update={"seed": seed})

    def at_rate(self, learning_rate: float, weight_decay: float | None = None) -> Self:
        decay = self.recipe.weight_decay if weight_decay is None else weight_decay
        changes = {"learning_rate": learning_rate, "weight_decay": decay}
        return self.model_copy(update={"recipe": self.recipe.model_copy(update=changes)})

    def tuned_to(self, learning_rate: float) -> Self:
        """Moves to a rate that a search tries or chose, with less weight decay if it is far higher.

        A step shrinks the weights by rate times decay, which would hold back a row of high rate.
        """
        share = _FULL_DECAY_UP_TO * self.recipe.learning_rate / learning_rate
        lowered = float(f"{self.recipe.weight_decay * share:.3g}")
        return self.at_rate(learning_rate, lowered if share < 1 else None)

    @property
    def saw_imagenet(self) -> bool:
        """Whether the run starts from weights that are known to have seen ImageNet."""
        return self.initial_weights is not None and self.initial_weights.saw_imagenet

    @property
    def epochs(self) -> int:
        return self.recipe.epochs or self.conditions.epochs

    @property
    def batch_size(self) -> int:
        return self.recipe.batch_size or self.conditions.batch_size

    @property
    def device_batch(self) -> int:
        return min(self.recipe.device_batch or self.conditions.device_batch, self.batch_size)

    @property
    def steps_per_epoch(self) -> int:
        return self.data.train_images // self.batch_size

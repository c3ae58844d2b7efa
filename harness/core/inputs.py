"""All that a measurement depends on."""

from pydantic import (
    NonNegativeInt,
)

from ablations.specs.base import Frozen, Items
from ablations.specs.protocol import Conditions
from ablations.specs.recipe import Recipe
from harness.core.digest import digest
from harness.core.machine import Bench, Precision
from harness.core.network import Network


class DataInfo(Frozen):
    """A data set, identified by its content alone, so that it can be moved or renamed."""

    fingerprint: str
    train_images: NonNegativeInt
    test_images: NonNegativeInt
    squeezed: bool = False  # whether some images are so elongated that they are squeezed to fit


class InitialWeights(Frozen):
    """Released weights that a run fine-tunes."""

    source: str
    digest: str
    mean: Items[float] = ()  # of the inputs that they expect, where their configuration says
    std: Items[float] = ()


def definition(network: Network, recipe: Recipe) -> str:
    """What a variant's name stood for, under one protocol."""
    return digest(
        [part.model_dump(mode="json", exclude_defaults=True) for part in (network, recipe)]
    )


class SpeedInputs(Frozen):
    network: Network
    bench: Bench


class TrainingInputs(Frozen):
    network: Network
    recipe: Recipe
    conditions: Conditions
    precision: Precision
    data: DataInfo
    seed: NonNegativeInt
    initial_weights: InitialWeights | None = None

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

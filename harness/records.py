"""The stored form of a measurement: all that it depends on, and what came out.

docs/records.md describes the format.
"""

import hashlib
import json
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

from pydantic import (
    AwareDatetime,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from ablations.specs.base import Change, Frozen, Items, Percent
from ablations.specs.external import PythonSpec, TimmSpec
from ablations.specs.protocol import Conditions
from ablations.specs.recipe import Recipe
from ablations.specs.variant import ModelSpec, Published

SCHEMA_VERSION = 1
ACCURACIES = ("top1", "top5", "balanced_top1", "top1_ema")

Precision = Literal["fp32", "bf16"]
Kernels = Literal["stock", "tuned"]
Speedup = Literal["numba", "triton", "compiled", "graph"]


def digest(value: Any) -> str:
    """A short, stable name for JSON data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class Network(Frozen):
    """A model as it is built: widths already scaled, with its input and its head."""

    model: ModelSpec
    image_size: PositiveInt
    classes: PositiveInt

    @property
    def built_in(self) -> bool:
        """Whether its code is this project's, and not timm's or a user's."""
        return not isinstance(self.model, PythonSpec | TimmSpec)


class Machine(Frozen):
    """The hardware and the library that set a speed. It names no host."""

    device: Literal["cpu", "cuda"]
    cpu: str
    cores: PositiveInt
    gpu: str | None = None
    torch: str


class Mode(Frozen):
    """The settings under which a speed holds."""

    precision: Precision
    layout: Literal["channels_last"]
    tf32: bool
    threads: PositiveInt
    kernels: Kernels


class Bench(Frozen):
    """Two throughputs compare only if they were timed on the same bench."""

    machine: Machine
    mode: Mode
    batch_size: PositiveInt


class DataInfo(Frozen):
    """A data set, identified by its content alone, so that it can be moved or renamed."""

    fingerprint: str
    train_images: NonNegativeInt
    test_images: NonNegativeInt


class InitialWeights(Frozen):
    """Released weights that a run fine-tunes."""

    source: str
    digest: str


class Label(Frozen):
    """What a result is called. It lets a report stand without the study file."""

    variant: str
    study: str
    position: int
    title: str
    target: Items[str]  # the words of `harness run` that name the variant
    options: Items[str]  # and those that give the setting
    data: str
    protocol_recipe: str  # a digest, which tells an edited protocol from its earlier self
    parent: str | None
    parent_definition: str | None  # see `definition`; the name may come to mean something else
    changes: Items[Change]
    published: Items[Published]
    notes: Items[str]


class Part(Frozen):
    """The share of one stage, or of one kind of operator."""

    name: str
    params: NonNegativeInt
    macs: NonNegativeInt


class Cost(Frozen):
    """Counts for one image."""

    params: NonNegativeInt
    macs: NonNegativeInt
    activations: NonNegativeInt  # values kept for the backward pass
    stages: Items[Part]
    operators: Items[Part]
    uncounted: Items[str]  # operators that may do work which `macs` leaves out
    channels_last: bool = True  # whether the network can run in that layout


class Timing(Frozen):
    """Seconds per call: the quartiles of the samples."""

    median_s: PositiveFloat
    q1_s: PositiveFloat
    q3_s: PositiveFloat
    samples: PositiveInt
    other_load: NonNegativeFloat  # the share of the CPUs that other programs took meanwhile

    @property
    def spread(self) -> float:
        """The interquartile range as a share of the median."""
        return (self.q3_s - self.q1_s) / self.median_s

    @property
    def noisy(self) -> bool:
        return self.spread > 0.1 or self.other_load > 0.1


class Speed(Frozen):
    """Timings on random inputs, and the most memory that tensors held at once."""

    inference: Timing
    step: Timing
    latency: Timing
    inference_peak_bytes: PositiveInt
    step_peak_bytes: PositiveInt

    @property
    def noisy(self) -> bool:
        return self.inference.noisy or self.step.noisy or self.latency.noisy


class Epoch(Frozen):
    """One point of the learning curves."""

    train_loss: float
    test_loss: float
    top1: Percent
    top5: Percent | None = None
    balanced_top1: Percent | None = None
    top1_ema: Percent | None = None
    learning_rate: NonNegativeFloat
    train_s: PositiveFloat


class Training(Frozen):
    """A run's curves. A diverged run keeps the epochs before its loss stopped being finite."""

    status: Literal["ok", "diverged"]
    epochs: Items[Epoch]
    train_images_per_s: PositiveFloat
    machine: Machine
    mode: Mode
    processes: PositiveInt = 1
    speedups: Items[Speedup] = ()  # what `tuned` kernels stood for

    @property
    def top1(self) -> float | None:
        return self.accuracy("top1")

    def accuracy(self, name: str) -> float | None:
        """One of `ACCURACIES`, from the last epoch and never the best."""
        return getattr(self.epochs[-1], name) if self.status == "ok" else None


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


class Record(Frozen):
    """Raise a kind's `REVISION` when a change to the code alters what its numbers mean."""

    KIND: ClassVar[str]
    REVISION: ClassVar[int]

    schema_version: Literal[1] = 1
    revision: PositiveInt
    created: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    inputs: Frozen

    @classmethod
    def key_of(cls, inputs: Frozen, revision: int) -> str:
        """Defaults are left out, so that a new field with a neutral default orphans nothing."""
        return digest([cls.KIND, revision, inputs.model_dump(mode="json", exclude_defaults=True)])

    @cached_property
    def key(self) -> str:
        return self.key_of(self.inputs, self.revision)


class CostRecord(Record):
    KIND = "cost"
    REVISION = 1

    inputs: Network
    result: Cost


class SpeedRecord(Record):
    KIND = "speed"
    REVISION = 1

    inputs: SpeedInputs
    result: Speed

    @property
    def images_per_s(self) -> float:
        return self.inputs.bench.batch_size / self.result.inference.median_s

    @property
    def step_images_per_s(self) -> float:
        return self.inputs.bench.batch_size / self.result.step.median_s


class TrainingRecord(Record):
    KIND = "training"
    REVISION = 1

    inputs: TrainingInputs
    label: Label
    result: Training
    labelled: AwareDatetime | None = None  # when it last got its label back, if it has had to

    @property
    def asked(self) -> datetime:
        """Of the definitions that one name has had, the one asked for last is the current one."""
        return self.labelled or self.created

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.result.status == "ok" and len(self.result.epochs) != self.inputs.epochs:
            raise ValueError("the result does not have one entry for each epoch")
        return self

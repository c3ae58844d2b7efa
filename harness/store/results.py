"""What measurements give: counts, timings and learning curves."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Strict,
    model_validator,
)

from ablations.specs.base import Frozen, Items, Percent
from harness.core.machine import Machine, Mode, Speedup

ACCURACIES = ("top1", "top5", "balanced_top1", "top1_ema")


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
    """Timings on random inputs, and the most memory that tensors held at once.

    Only the eager runtime has a training step and a count of memory.
    """

    inference: Timing
    step: Timing | None = None
    latency: Timing
    inference_peak_bytes: PositiveInt | None = None
    step_peak_bytes: PositiveInt | None = None

    @property
    def noisy(self) -> bool:
        return any(each.noisy for each in (self.inference, self.step, self.latency) if each)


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


type Point = dict[str, float | None]


def curves(epochs: Iterable[Epoch], shared: bool) -> list[Point]:
    """Returns each epoch's figures, with no time if other runs shared the device."""
    hidden = {"train_s": None} if shared else {}
    return [dict(epoch) | hidden for epoch in epochs]


class ByClass(Frozen):
    """The held-out images of each class after the last epoch. It grows only as the classes do."""

    names: Items[str]
    images: Items[NonNegativeInt]
    correct: Items[NonNegativeInt]
    # The commonest errors, as a true class, a predicted one and their count.
    confusions: Items[Annotated[tuple[NonNegativeInt, NonNegativeInt, PositiveInt], Strict(False)]]

    @model_validator(mode="after")
    def _of_the_same_classes(self) -> Self:
        named = all(max(true, taken) < len(self.names) for true, taken, _ in self.confusions)
        if not (named and len(self.names) == len(self.images) == len(self.correct)):
            raise ValueError("the counts by class do not fit the classes")
        return self


class Training(Frozen):
    """A run's curves. A diverged run keeps the epochs before its loss stopped being finite."""

    status: Literal["ok", "diverged"]
    epochs: Items[Epoch]
    train_images_per_s: PositiveFloat | None  # None if other runs shared the device
    machine: Machine
    mode: Mode
    processes: PositiveInt = 1
    speedups: Items[Speedup] = ()  # what `tuned` kernels stood for
    by_class: ByClass | None = None  # not for a trial, or a run that diverged

    @property
    def top1(self) -> float | None:
        return self.accuracy("top1")

    def curves(self) -> list[Point]:
        return curves(self.epochs, shared=self.train_images_per_s is None)

    def accuracy(self, name: str) -> float | None:
        """Returns one of `ACCURACIES`, from the last epoch and never the best."""
        return getattr(self.epochs[-1], name) if self.status == "ok" else None

"""A row of a table: what was asked for, with the runs that it came to."""

import math
import statistics
from dataclasses import dataclass
from functools import cached_property

from ablations.specs.recipe import Recipe
from ablations.specs.variant import Published, plain_figure
from harness.core.inputs import TrainingInputs
from harness.core.network import Network
from harness.store.records import TrainingRecord
from harness.store.rows import Label, RowRecord

type Experiment = tuple[str, int]
"""The key of a row's inputs, and which of the behaviours that were seen under that key."""

_ONE_SIDED_95 = 1.645


@dataclass(frozen=True, eq=False)
class Row:
    """Twins, two names for one experiment, are two rows with the same runs."""

    name: str
    record: RowRecord
    experiment: Experiment
    runs: tuple[TrainingRecord, ...]  # the newest of each seed, in the order of the seeds
    replaced: tuple[TrainingRecord, ...]  # older runs of the same seeds
    current: bool  # false if its name has come to mean something else

    @property
    def label(self) -> Label:
        return self.record.label

    @property
    def inputs(self) -> TrainingInputs:
        return self.record.inputs

    @property
    def network(self) -> Network:
        return self.inputs.network

    @cached_property
    def recipe(self) -> Recipe:
        """As it was asked for, before any tuning."""
        return self.record.asked.recipe

    @cached_property
    def definition(self) -> str:
        return self.record.definition

    @property
    def published(self) -> Published | None:
        return plain_figure(self.label.published)

    @cached_property
    def scores(self) -> dict[int, float]:
        """Top-1 by seed, without the runs that diverged."""
        return {r.inputs.seed: r.result.top1 for r in self.runs if r.result.top1 is not None}

    @property
    def diverged(self) -> int:
        return len(self.runs) - len(self.scores)

    @property
    def top1(self) -> float | None:
        return self.mean("top1")

    @property
    def top1_std(self) -> float | None:
        return statistics.stdev(self.scores.values()) if len(self.scores) > 1 else None

    def mean(self, accuracy: str) -> float | None:
        values = [run.result.accuracy(accuracy) for run in self.runs]
        present = [value for value in values if value is not None]
        return statistics.fmean(present) if present else None

    @cached_property
    def at_chance(self) -> bool:
        return is_chance(self.record, self.top1, self.mean("balanced_top1"))


def is_chance(row: RowRecord, top1: float | None, balanced_top1: float | None) -> bool:
    """Whether a score is no better than always guessing the commonest held-out class.

    It also is if luck on this many images could explain both its lead and its balanced accuracy.
    """
    if top1 is None:
        return False
    uniform = 100 / row.inputs.network.classes
    majority = row.label.majority_top1 or uniform  # format 1 did not record it

    def with_luck(percent: float) -> float:
        images = row.inputs.data.test_images
        return percent + _ONE_SIDED_95 * math.sqrt(percent * (100 - percent) / images)

    if balanced_top1 is None or top1 <= majority + 1e-9:
        return top1 <= with_luck(majority) + 1e-9
    near_majority = row.label.majority_top1 is None or top1 <= with_luck(majority)
    return near_majority and balanced_top1 <= with_luck(uniform)

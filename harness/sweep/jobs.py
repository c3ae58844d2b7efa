"""A run to be made, how it ended, and what makes runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from harness.core.inputs import TrainingInputs
from harness.core.probe import Probe
from harness.model.weights import Weights
from harness.store.records import TrainingRecord
from harness.store.rows import RowRecord


@dataclass(frozen=True, eq=False)
class Job:
    """One variant at one seed, or one trial of a learning rate."""

    name: str
    inputs: TrainingInputs
    probe: Probe
    network_probe: Probe
    start: Weights | None = None
    is_trial: bool = False
    replaces: frozenset[str] = frozenset()  # the ids of runs that --fresh passes over

    def __str__(self) -> str:
        if self.is_trial:
            return f"{self.name}, trial at rate {self.inputs.recipe.learning_rate:g}"
        return f"{self.name}, seed {self.inputs.seed}"

    def reusable(self, records: Iterable[TrainingRecord]) -> list[TrainingRecord]:
        """Picks, from the records of this job's inputs, those that are the same experiment."""
        return [r for r in records if self.probe.agrees(r.probe) and r.id not in self.replaces]


@dataclass(frozen=True)
class Done:
    """A job's record, or why it has none."""

    record: TrainingRecord | None = None
    reused: bool = False
    error: str | None = None


class Watcher(Protocol):
    """Follows a sweep from outside, through the results folder."""

    def follow(self, row: RowRecord, seeds: Sequence[int]) -> None:
        """Is told of a stored row whose seeds are about to train."""

    def pause(self) -> None:
        """Leaves the machine idle until the next row."""


class Executor(Protocol):
    """Runs jobs in its slots: on this machine, or on Slurm's nodes."""

    def submit(self, job: Job) -> None: ...

    def next_done(self) -> tuple[Job, Done]:
        """Waits until any submitted job has ended."""

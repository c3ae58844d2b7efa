"""The stored form of a measurement: all that it depends on, and what came out.

docs/records.md describes the format.
"""

from datetime import UTC, datetime
from functools import cached_property
from typing import ClassVar, Literal, Self

from pydantic import (
    AwareDatetime,
    Field,
    PositiveInt,
    model_validator,
)

from ablations.specs.base import Change, Frozen, Items
from ablations.specs.variant import Published
from harness.core.digest import digest
from harness.core.inputs import SpeedInputs, TrainingInputs
from harness.core.network import Network
from harness.store.results import Cost, Speed, Training

SCHEMA_VERSION = 1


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

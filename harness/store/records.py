"""The stored form of a measurement: all that it depends on, and what came out.

A measurement has no name, and never changes once written. docs/records.md describes the format.
"""

import uuid
from datetime import UTC, datetime
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from ablations.specs.base import Frozen
from harness.core.inputs import SpeedInputs, TrainingInputs
from harness.core.network import Network
from harness.core.probe import Probe
from harness.store.results import Cost, Speed, Training

SCHEMA_VERSION = 2


def new_id() -> str:
    return uuid.uuid4().hex[:12]


class Record(Frozen):
    FOLDER: ClassVar[str]

    schema_version: Literal[2] = 2
    id: Annotated[str, Field(pattern=r"^[\w-]+$")] = Field(default_factory=new_id)
    created: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    inputs: Network | SpeedInputs | TrainingInputs

    @property
    def key(self) -> str:
        return self.inputs.key

    @property
    def file_name(self) -> str:
        return f"{self.inputs.key}.{self.id}.json"


class CostRecord(Record):
    """Its id is a digest of its result, so counting again stores nothing twice."""

    FOLDER = "cost"

    inputs: Network
    result: Cost


class SpeedRecord(Record):
    FOLDER = "speed"

    inputs: SpeedInputs
    sitting: str  # shared by the networks that one command timed together
    probe: Probe | None  # of the network; format 1 had none
    result: Speed

    @property
    def images_per_s(self) -> float:
        return self.inputs.bench.batch_size / self.result.inference.median_s

    @property
    def step_images_per_s(self) -> float | None:
        step = self.result.step
        return self.inputs.bench.batch_size / step.median_s if step else None


class TrainingRecord(Record):
    FOLDER = "training"

    inputs: TrainingInputs
    probe: Probe  # of the network and of the training code
    result: Training
    was_live: bool = False  # whether its curves could be followed, under its id, as it trained

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.result.status == "ok" and len(self.result.epochs) != self.inputs.epochs:
            raise ValueError("the result does not have one entry for each epoch")
        return self

"""Each kind of measurement, taken from the store if it is there and otherwise made and stored.

torch and the models are imported only when something has to be measured.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from harness.data.dataset import Dataset
from harness.progress import task
from harness.records import (
    CostRecord,
    Label,
    Network,
    SpeedInputs,
    SpeedRecord,
    TrainingInputs,
    TrainingRecord,
)
from harness.store import Store

if TYPE_CHECKING:
    from harness.runtime import Runtime


@dataclass(frozen=True)
class Work:
    """A flag beside a record says whether it was reused."""

    store: Store
    progress: bool

    def cost(self, network: Network) -> tuple[CostRecord, bool]:
        if found := self.store.find(CostRecord, network):
            return found[0], True
        self.store.check_writable(CostRecord)
        from harness.measure.cost import count

        record = CostRecord(revision=CostRecord.REVISION, inputs=network, result=count(network))
        self.store.save(record)
        return record, False

    def costs(self, networks: list[Network]) -> list[tuple[CostRecord, bool]]:
        counted = []
        with task("Counting", self.progress) as advance:
            for network in networks:
                counted.append(self.cost(network))
                advance(len(counted) / len(networks))
        return counted

    def costs_that_fit(
        self, networks: dict[str, Network], batch_size: int, runtime: "Runtime"
    ) -> dict[str, CostRecord]:
        """Counts the networks, and refuses at once any whose training step cannot fit in memory."""
        from harness.measure.memory import require_memory, training_bytes

        counted = [record for record, _ in self.costs(list(networks.values()))]
        for name, record in zip(networks, counted, strict=True):
            size = training_bytes(record.result, batch_size, runtime.precision)
            require_memory(f"A training step of {name}", size, runtime.device)
        return dict(zip(networks, counted, strict=True))

    def speed(
        self, name: str, inputs: SpeedInputs, runtime: "Runtime", fresh: bool = False
    ) -> tuple[SpeedRecord, bool]:
        if not fresh and (found := self.store.find(SpeedRecord, inputs)):
            return found[0], True
        from harness.measure.speed import measure_speed

        with task(f"Timing {name}", self.progress) as advance:
            result = measure_speed(inputs.network, inputs.bench.batch_size, runtime, advance)
        record = SpeedRecord(revision=SpeedRecord.REVISION, inputs=inputs, result=result)
        self.store.save(record)
        return record, False

    def training(
        self, label: Label, inputs: TrainingInputs, data: Dataset, runtime: "Runtime"
    ) -> tuple[TrainingRecord, bool]:
        """A run that was made under another name is reused too, and stored under this one."""
        if found := self.store.find(TrainingRecord, inputs):
            own = [record for record in found if record.label.variant == label.variant]
            record = (own or found)[0].model_copy(update={"label": label})
            if not own or own[0].label.model_dump_json() != label.model_dump_json():
                self.store.save(record)
            return record, True
        from harness.train.loop import train

        with task(f"Training {label.variant}, seed {inputs.seed}", self.progress) as advance:
            result = train(inputs, data, runtime, advance)
        record = TrainingRecord(
            revision=TrainingRecord.REVISION, inputs=inputs, label=label, result=result
        )
        self.store.save(record)
        return record, False

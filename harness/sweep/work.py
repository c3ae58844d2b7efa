"""Costs, taken from the store if they are there and otherwise measured and stored.

torch and the models are imported only when something has to be measured.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ablations.errors import HarnessError
from harness.core.network import Network
from harness.store.folder import Store
from harness.store.records import CostRecord
lazy from harness.measure.cost import count
lazy from harness.measure.memory import require_memory, training_bytes
lazy from harness.model.runtime import Runtime


@contextmanager
def naming(variant: str) -> Iterator[None]:
    """Says which variant an error is about."""
    try:
        yield
    except HarnessError as error:
        raise type(error)(f"{variant}: {error}") from error


@dataclass(frozen=True)
class Work:
    """A flag beside a record says whether it was reused."""

    store: Store
    progress: bool

    def cost(self, name: str, network: Network) -> tuple[CostRecord, bool]:
        if found := self.store.find(CostRecord, network):
            return found[0], True
        self.store.check_writable(CostRecord)

        with naming(name):
            record = CostRecord(revision=CostRecord.REVISION, inputs=network, result=count(network))
        self.store.save(record)
        return record, False

    def cost_that_fits(
        self, name: str, network: Network, batch_size: int, runtime: Runtime
    ) -> CostRecord:
        """Refuses at once a network whose training step cannot fit in memory."""

        record, _ = self.cost(name, network)
        size = training_bytes(record.result, batch_size, runtime.precision)
        require_memory(f"A training step of {name}", size, runtime.device)
        return record

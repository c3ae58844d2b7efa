"""What one command learns about its networks before any training: costs and probes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pydantic import BaseModel

from ablations.errors import HarnessError
from harness.core.digest import digest
from harness.core.inputs import TrainingInputs, definition
from harness.core.memo import Memo
from harness.core.network import Network
from harness.core.preprocessing import Preprocessing
from harness.core.probe import Probe
from harness.store.folder import Store
from harness.store.records import CostRecord
from harness.store.results import Cost
lazy from harness.data.dataset import Dataset
lazy from harness.measure.cost import count, count_quickly
lazy from harness.measure.memory import require_memory, training_bytes
lazy from harness.measure.probe import probe_loop, probe_network, probe_start
lazy from harness.model.runtime import Runtime


@contextmanager
def naming(variant: str) -> Iterator[None]:
    """Says which variant an error is about."""
    try:
        yield
    except HarnessError as error:
        raise type(error)(f"{variant}: {error}") from error


class Size(BaseModel):
    macs: int
    params: int


class Work:
    """torch and the models are imported only when something has to be measured."""

    def __init__(self, store: Store, progress: bool, fresh: bool = False) -> None:
        self.store, self.progress, self.fresh = store, progress, fresh
        self._memo = Memo(fresh)

    def cost(self, network: Network) -> tuple[Cost, bool]:
        """Counts and stores the network's cost. Returns it, and whether it was stored already."""
        cost = self._once(Cost, network, "cost", lambda: count(network))
        record = CostRecord(id=digest(cost.model_dump())[:12], inputs=network, result=cost)
        if not self.store.holds(record):
            self.store.check_writable(CostRecord)
            self.store.save(record)
            return cost, False
        return cost, True

    def cost_that_fits(
        self, name: str, network: Network, batch_size: int, runtime: Runtime
    ) -> Cost:
        """Returns the cost, or refuses at once a training step that cannot fit in memory."""
        with naming(name):
            cost, _ = self.cost(network)
        size = training_bytes(cost, batch_size, runtime.precision)
        require_memory(f"A training step of {name}", size, runtime.device)
        return cost

    def size(self, network: Network) -> Size:
        """Counts a network that may never be trained, and stores no record."""
        return self._once(Size, network, "size", lambda: Size(**count_quickly(network)))

    def network_probe(self, network: Network) -> Probe:
        return self._once(Probe, network, "network", lambda: probe_network(network))

    def training_probe(self, inputs: TrainingInputs, data: Dataset, view: Preprocessing) -> Probe:
        """Probes all that a run's result depends on. It is the same at any seed and rate."""
        network, recipe = inputs.network, inputs.at_rate(1.0).recipe
        start = self._once(
            Probe, network, definition(network, recipe), lambda: probe_start(network, recipe)
        )
        loop = [inputs.shared_key, recipe.model_dump_json(), view.model_dump_json()]
        return (
            self.network_probe(network)
            + start
            + self._memo.get(Probe, loop, lambda: probe_loop(inputs, data, view))
        )

    def _once[Value: BaseModel](
        self, kind: type[Value], network: Network, what: str, compute: Callable[[], Value]
    ) -> Value:
        """Others' code is run by every command, since only that shows what it depends on."""
        return self._memo.get(kind, network.memo_key(what), compute, keep=network.built_in)

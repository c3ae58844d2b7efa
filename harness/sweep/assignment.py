"""What another process needs to take up a sweep's jobs."""

from dataclasses import dataclass
from pathlib import Path

from ablations.errors import HarnessError
from harness.core.inputs import DataInfo
from harness.core.machine import Precision
from harness.data.dataset import Dataset
from harness.data.inspection import inspect
from harness.model.runtime import choose_runtime
from harness.model.weights import Weights
from harness.store.folder import Store
from harness.sweep.trainer import Trainer
from harness.train.distributed import SINGLE_PROCESS, World
lazy from harness.measure.accuracy import without_seen


@dataclass(frozen=True)
class Assignment:
    results: Path
    data: str
    labels: Path | None
    starts: tuple[Weights, ...]  # what they have trained on is not scored
    expected: DataInfo
    precision: Precision
    kernels: str
    listed: Dataset | None = None  # so that a folder is not listed again, unless days may pass

    def trainer(self, device: str, progress: bool, world: World = SINGLE_PROCESS) -> Trainer:
        runtime = choose_runtime(device, self.precision, self.kernels)
        return Trainer(Store(self.results), self.listed or self._read(), runtime, progress, world)

    def _read(self) -> Dataset:
        dataset = inspect(self.data, labels=self.labels).dataset
        if self.starts:
            dataset = without_seen(dataset, self.starts)
        if dataset.info != self.expected:
            raise HarnessError(f"{self.data} has changed since the command began. Run it again.")
        return dataset

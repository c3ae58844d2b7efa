"""What another process needs to take up a sweep's jobs."""

from dataclasses import dataclass
from pathlib import Path

from ablations.errors import HarnessError
from harness.data.inspection import inspect
from harness.launch.trainer import Trainer
from harness.records import DataInfo, Precision
from harness.runtime import choose_runtime
from harness.store import Store
from harness.train.team import SOLO, Team


@dataclass(frozen=True)
class Assignment:
    results: Path
    data: str
    expected: DataInfo
    precision: Precision
    kernels: str

    def trainer(self, device: str, progress: bool, team: Team = SOLO) -> Trainer:
        dataset = inspect(self.data).dataset
        if dataset.info != self.expected:
            raise HarnessError(f"{self.data} has changed since the command began. Run it again.")
        runtime = choose_runtime(device, self.precision, self.kernels)
        return Trainer(Store(self.results), dataset, runtime, progress, team)

"""How many runs train at once, in which processes, and on how many threads."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from harness.core.inputs import TrainingInputs
from harness.data.dataset import Dataset
from harness.data.feeds import resident_bytes
from harness.measure.memory import total_bytes, training_bytes
from harness.model.runtime import Runtime
from harness.store.results import Cost

_PROCESS_BYTES = 2**30  # torch itself, on the host; a CUDA context is about as large
_OVER_LOWER_BOUND = 3  # a step's real peak, with gradients and workspaces, over `training_bytes`
_USABLE_SHARE = 0.8  # of a device's memory
_MACS_THAT_FILL_A_GPU = 2e11  # in one micro-batch
_STREAMS, _PROCESSES_FOR_A_GPU = 4, 2
_CGROUP = Path("/sys/fs/cgroup")


class Process(NamedTuple):
    device: torch.device
    slots: int  # more than one means a CUDA stream for each


@dataclass(frozen=True)
class Slots:
    processes: tuple[Process, ...]
    threads: int  # of each run

    @property
    def count(self) -> int:
        return sum(process.slots for process in self.processes)

    def is_shared(self, device: torch.device) -> bool:
        return sum(each.slots for each in self.processes if each.device == device) > 1


def data_bytes(data: Dataset, image_size: int) -> int:
    """Returns what the images of a run take on its device."""
    return resident_bytes(data.train, True, image_size) + resident_bytes(
        data.test, False, image_size
    )


def plan_slots(
    rows: Sequence[tuple[TrainingInputs, Cost]],
    seeds: int,
    data: Dataset,
    devices: Sequence[torch.device],
    runtime: Runtime,
    jobs: int | None,
) -> Slots:
    """Chooses the slots of a sweep. `jobs` sets their number, and None takes the fastest.

    Rounding depends on a run's threads. So they follow from the machine and the whole request, and
    never from `jobs`, from what is stored, or from the memory that happens to be free.
    """
    cores, device, size = usable_cores(), runtime.device, rows[0][0].network.image_size
    images = data_bytes(data, size)
    steps = (training_bytes(cost, each.device_batch, runtime.precision) for each, cost in rows)
    # Trials keep a slice of the images beside the whole.
    needed = _OVER_LOWER_BOUND * max(steps) + 2 * images + _PROCESS_BYTES
    streams, threads, distinct = 1, cores, list(dict.fromkeys(devices))
    if device.type == "cpu":
        fastest = _fitting(_host_bytes(), needed, min(cores, len(rows) * seeds))
        threads = cores // fastest
        fastest = _fitting(psutil.virtual_memory().available, needed, fastest)
    else:
        small = all(cost.macs * row.device_batch < _MACS_THAT_FILL_A_GPU for row, cost in rows)
        resident = resident_bytes(data.train, True, size)
        each = 1
        if runtime.on_gpu and small and resident:
            if runtime.kernels == "tuned" and all(row.network.built_in for row, _ in rows):
                streams = _STREAMS
            by_host = min(cores // 2, _host_bytes() // (4 * _PROCESS_BYTES)) // len(distinct)
            processes = max(1, min(_PROCESSES_FOR_A_GPU, by_host))
            each = _fitting(min(map(total_bytes, distinct)), needed, streams * processes)
        fastest = each * len(distinct)
    count = jobs or (len(devices) if len(devices) > len(distinct) else fastest)
    places = [devices[slot % len(devices)] for slot in range(count)]
    found = tuple(
        Process(device, len(range(number, slots, processes)))
        for device in distinct
        for slots in [places.count(device)]
        for processes in [math.ceil(slots / streams)]
        for number in range(processes)
    )
    return Slots(found, threads if device.type == "cpu" else max(1, cores // len(found)))


def spare_bytes(device: torch.device, step_bytes: int) -> float:
    """Returns the memory that is left beside a step whose `training_bytes` are given."""
    if device.type == "cuda":
        memory = total_bytes(device)
    else:
        memory = min(_host_bytes(), psutil.virtual_memory().available)
    return _USABLE_SHARE * memory - _OVER_LOWER_BOUND * step_bytes


def _fitting(memory: float, needed: int, most: int) -> int:
    return max(1, min(most, int(_USABLE_SHARE * memory / needed)))


def usable_cores() -> int:
    """Returns the threads that torch would use, within a container's quota."""
    cores = min(torch.get_num_threads(), os.process_cpu_count() or 1)
    with suppress(OSError, ValueError):  # no limit
        quota, period = map(int, (_CGROUP / "cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def _host_bytes() -> int:
    """Returns the machine's memory, within the limit of a container or of a Slurm job."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        own = Path("/proc/self/cgroup").read_text().splitlines()[-1].partition(":/")[2]
        for group in (Path(own), *Path(own).parents):
            with suppress(OSError, ValueError):
                limits.append(int((_CGROUP / group / "memory.max").read_text()))
    return min(limits)

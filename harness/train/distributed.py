"""The processes that train one model together. Without torchrun, a world of one."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from harness.data.batches import Shard


@dataclass(frozen=True)
class World:
    """The process of rank 0 leads: it alone times, stores and prints."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def shard(self) -> Shard:
        return Shard(self.rank, self.size)

    def broadcast(self, value: Any = None) -> Any:
        """The leader's value, for everyone."""
        if self.size == 1:
            return value
        box = [value]
        distributed.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]

    def all_reduce(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def all_gather(self, value: Any) -> list[Any]:
        """Returns the value of each process, in the order of their ranks."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def any(self, value: bool) -> bool:
        """Returns whether the value is true in any process."""
        return bool(self.all_reduce(torch.tensor(int(value))))

    def broadcast_buffers(self, model: nn.Module) -> None:
        """Each process has BatchNorm statistics of its own, and the leader's are the model's."""
        if self.size > 1:
            for buffer in model.buffers():
                distributed.broadcast(buffer, 0)

    def wrap(self, model: nn.Module) -> nn.Module:
        return DistributedDataParallel(model) if self.size > 1 else model

    def no_sync(self, wrapped: nn.Module) -> AbstractContextManager[Any]:
        """For the passes before a step's last, whose gradients need not be exchanged yet."""
        return wrapped.no_sync() if isinstance(wrapped, DistributedDataParallel) else nullcontext()


SINGLE_PROCESS = World()


@contextmanager
def process_group(device: torch.device) -> Iterator[World]:
    size = int(os.environ.get("WORLD_SIZE", 1))
    if size == 1 or not distributed.is_torchelastic_launched():
        yield SINGLE_PROCESS
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    # The others wait while the leader checks a large data set for the first time.
    distributed.init_process_group(backend, timeout=timedelta(hours=12))
    try:
        yield World(distributed.get_rank(), size)
    finally:
        distributed.destroy_process_group()

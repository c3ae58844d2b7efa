"""The most memory that a call holds, and the refusal of work that cannot fit."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import psutil
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ablations.errors import HarnessError
from harness.core.machine import Precision
from harness.store.results import Cost


class _Allocations(TorchDispatchMode):
    """Follows each new tensor's storage until it is freed. The CPU allocator keeps no count."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.held = self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = _storages(tree_leaves((args, kwargs)))
        for identity, storage in _storages(tree_leaves(result)).items():
            if identity not in given:
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self.held += size
        self.peak = max(self.peak, self.held)


def _storages(values: Iterable[Any]) -> dict[int, torch.UntypedStorage]:
    storages = (value.untyped_storage() for value in values if isinstance(value, Tensor))
    return {id(storage): storage for storage in storages}


def peak_bytes(call: Callable[[], object], resident: Iterable[Tensor], device: torch.device) -> int:
    """The tensors that `call` needs beforehand, plus the most that it holds on top of them."""
    base = sum(storage.nbytes() for storage in _storages(resident).values())
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return base + torch.cuda.max_memory_allocated(device) - before
    with _Allocations() as allocations:
        call()
    return base + allocations.peak


def training_bytes(cost: Cost, batch_size: int, precision: Precision) -> int:
    """A lower bound: weights and two moments in fp32, and a batch's saved activations."""
    return 12 * cost.params + (2 if precision == "bf16" else 4) * cost.activations * batch_size


def total_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return psutil.virtual_memory().total


def require_memory(work: str, size: int, device: torch.device) -> None:
    total = total_bytes(device)
    if size > total:
        raise HarnessError(
            f"{work} needs at least {size / 2**30:,.0f} GiB, and {device} has"
            f" {total / 2**30:,.0f} GiB. Use a smaller network, --image-size or batch."
        )

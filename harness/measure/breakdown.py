"""Where the time of a forward pass goes, by stage and by kind of operator."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from harness.core.network import Network
from harness.measure.parts import convolution_kind, following_stages
from harness.model.networks import instantiate
from harness.model.runtime import Runtime
from harness.train.step import random_batch

_WARMUP_PASSES, _PASSES = 2, 5
_KINDS = {"attention": "attention", "norm": "norm", "bmm": "matmul", "mm": "linear"}


class _Stopwatch(TorchDispatchMode):
    """Times each operator on its own, so the interpreter's time between them is left out."""

    def __init__(self, runtime: Runtime, stage: Callable[[], str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.runtime, self.stage = runtime, stage
        self.by_stage: dict[str, float] = defaultdict(float)
        self.by_kind: dict[str, float] = defaultdict(float)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        started = time.perf_counter()
        result = func(*args, **(kwargs or {}))
        self.runtime.synchronise()
        elapsed = time.perf_counter() - started
        name = func.overloadpacket.__name__
        if name == "convolution":
            kind = convolution_kind(args[1].shape, groups=args[8])
        else:
            kind = next((kind for word, kind in _KINDS.items() if word in name), "other")
        self.by_stage[self.stage()] += elapsed
        self.by_kind[kind] += elapsed
        return result


def time_parts(
    network: Network, batch_size: int, runtime: Runtime
) -> tuple[dict[str, float], dict[str, float]]:
    """Median milliseconds of inference on stock kernels, by stage and by kind."""
    watches: list[_Stopwatch] = []

    with runtime.session(seed=0):
        model = instantiate(network, runtime.device).eval()
        images = random_batch(network, batch_size, runtime.device).images
        with following_stages(model) as stage, torch.no_grad():
            for _ in range(_WARMUP_PASSES + _PASSES):
                watches.append(_Stopwatch(runtime, stage))
                with runtime.autocast(), watches[-1]:
                    model(images)
    timed = watches[_WARMUP_PASSES:]
    return _medians([w.by_stage for w in timed]), _medians([w.by_kind for w in timed])


def _medians(passes: list[dict[str, float]]) -> dict[str, float]:
    return {name: 1000 * statistics.median(each[name] for each in passes) for name in passes[0]}

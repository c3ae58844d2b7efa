"""Inference under `torch.compile` and AOTInductor, timed once it agrees with eager torch."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from ablations.errors import ModelError
from harness.core.machine import Bench
from harness.core.network import Network
from harness.deploy.agreement import check_agreement
from harness.measure.timing import Timer
from harness.model.networks import instantiate
from harness.model.runtime import Runtime
from harness.store.results import Speed
from harness.train.step import random_batch

type Forward = Callable[[Tensor], Tensor]

_MOST_GRAPHS = 2**16  # in one process: two for each row of each call of `bench`


class CompiledStopwatch:
    """One network, compiled for a batch and for one image, checked and warmed up."""

    def __init__(self, network: Network, bench: Bench, runtime: Runtime) -> None:
        model = _Inference(instantiate(network, runtime.device), runtime).eval()
        _open_branches(model)
        self._timers: list[Timer] = []
        for size in (1, bench.batch_size):
            example, images = (random_batch(network, size, runtime.device).images for _ in range(2))
            with torch.no_grad():
                expected = model(images.clone())
                forward = COMPILERS[bench.mode.runtime](model, example)
                check_agreement("Its output", forward(images.clone()), expected, runtime.precision)
                self._timers.append(Timer(partial(forward, images), runtime.synchronise))

    def sample_until(self, share: float) -> None:
        with torch.no_grad():
            for timer in self._timers:
                timer.sample_until(share)

    def speed(self) -> Speed:
        latency, inference = (timer.timing() for timer in self._timers)
        return Speed(inference=inference, latency=latency)


class _Inference(nn.Module):
    """A model with its precision inside, where an exported graph keeps it."""

    def __init__(self, model: nn.Module, runtime: Runtime) -> None:
        super().__init__()
        self.model, self._runtime = model, runtime

    def forward(self, images: Tensor) -> Tensor:
        with self._runtime.autocast():
            return self.model(images)


@torch.no_grad()
def _open_branches(model: nn.Module) -> None:
    """A scale that starts at zero would hide its branch from the check, or let it be dropped."""
    for parameter in model.parameters():
        if parameter.is_floating_point() and (parameter.abs() < 1e-3).all():
            parameter.uniform_(-0.1, 0.1)


def _compile(model: nn.Module, example: Tensor) -> Forward:
    """Compiles the whole graph or fails, so that no part of an eager time passes as compiled."""
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    forward = torch.compile(model, fullgraph=True, dynamic=False, isolate_recompiles=True)  # type: ignore[call-overload]
    with torch._dynamo.config.patch(accumulated_recompile_limit=_MOST_GRAPHS):
        forward(example)
    if torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs:
        raise ModelError("torch.compile compiled nothing. Is it turned off in the environment?")
    return forward


def _ahead_of_time(model: nn.Module, example: Tensor) -> Forward:
    with tempfile.TemporaryDirectory() as folder:
        package = torch._inductor.aoti_compile_and_package(
            torch.export.export(model, (example,)), package_path=str(Path(folder, "model.pt2"))
        )
        return torch._inductor.aoti_load_package(package)


COMPILERS = {"compile": _compile, "aot": _ahead_of_time}

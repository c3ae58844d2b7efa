"""Throughput, latency and peak memory on stock kernels, with random inputs on the device."""

from functools import partial

import torch
from torch import Tensor

from harness.core.network import Network
from harness.measure.memory import peak_bytes
from harness.measure.timing import Timer
from harness.model.networks import instantiate
from harness.model.runtime import Runtime
from harness.store.results import Speed
from harness.train.step import bare_step, random_batch


class Stopwatch:
    """One network, warmed up. Its step is forward, backward and fused AdamW, for any recipe."""

    def __init__(self, network: Network, batch_size: int, runtime: Runtime) -> None:
        self._model = model = instantiate(network, runtime.device)
        batch = random_batch(network, batch_size, runtime.device)
        resident = [*model.state_dict().values(), batch.images]

        def infer(images: Tensor) -> None:
            with torch.no_grad(), runtime.autocast():
                model(images)

        model.eval()
        self._latency = Timer(partial(infer, batch.images[:1]), runtime.synchronise)
        self._inference = Timer(partial(infer, batch.images), runtime.synchronise)
        self._inference_peak = peak_bytes(partial(infer, batch.images), resident, runtime.device)

        model.train()
        # A tiny rate keeps the weights, and so the arithmetic, typical over many steps.
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)
        one_step = partial(bare_step, model, optimizer, batch, runtime)
        self._step = Timer(one_step, runtime.synchronise)
        resident += [value for state in optimizer.state.values() for value in state.values()]
        self._step_peak = peak_bytes(one_step, resident, runtime.device)

    def sample_until(self, share: float) -> None:
        self._model.eval()
        self._latency.sample_until(share)
        self._inference.sample_until(share)
        self._model.train()
        self._step.sample_until(share)

    def speed(self) -> Speed:
        return Speed(
            inference=self._inference.timing(),
            step=self._step.timing(),
            latency=self._latency.timing(),
            inference_peak_bytes=self._inference_peak,
            step_peak_bytes=self._step_peak,
        )

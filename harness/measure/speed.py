"""Throughput, latency and peak memory on stock kernels, with random inputs on the device."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from harness.data.batches import Batch
from harness.measure.memory import peak_bytes
from harness.measure.timing import time_call
from harness.networks import instantiate
from harness.progress import Advance, ignore
from harness.records import Network, Speed, Timing
from harness.runtime import Runtime
from harness.train.step import bare_step


def measure_speed(
    network: Network, batch_size: int, runtime: Runtime, advance: Advance = ignore
) -> Speed:
    """The training step is forward, backward and fused AdamW, whatever the variant's recipe."""

    def timed(call: Callable[[], object], start: float, end: float) -> Timing:
        return time_call(call, runtime.synchronise, lambda s: advance(start + s * (end - start)))

    def infer(images: Tensor) -> None:
        with torch.no_grad(), runtime.autocast():
            model(images)

    with runtime.session(seed=0):
        model = instantiate(network, runtime.device)
        batch = random_batch(network, batch_size, runtime.device)
        resident = [*model.state_dict().values(), batch.images]

        model.eval()
        latency = timed(partial(infer, batch.images[:1]), 0.0, 0.1)
        inference = timed(partial(infer, batch.images), 0.1, 0.35)
        inference_peak = peak_bytes(partial(infer, batch.images), resident, runtime.device)

        model.train()
        # A tiny rate keeps the weights, and so the arithmetic, typical over many steps.
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)
        one_step = partial(bare_step, model, optimizer, batch, runtime)
        step = timed(one_step, 0.35, 1.0)
        resident += [value for state in optimizer.state.values() for value in state.values()]
        step_peak = peak_bytes(one_step, resident, runtime.device)
    return Speed(
        inference=inference,
        step=step,
        latency=latency,
        inference_peak_bytes=inference_peak,
        step_peak_bytes=step_peak,
    )


def random_batch(network: Network, batch_size: int, device: torch.device) -> Batch:
    side = network.image_size
    images = torch.randn(batch_size, side, side, 3, device=device).permute(0, 3, 1, 2)
    return Batch(images, torch.randint(network.classes, (batch_size,), device=device))

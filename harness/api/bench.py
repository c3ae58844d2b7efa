"""`bench`: throughput, latency and peak memory."""

from collections.abc import Sequence
from pathlib import Path

from ablations import catalogue, protocols
from ablations.paths import user_path
from ablations.specs.base import Frozen
from harness.core.machine import Bench
from harness.core.network import Network
from harness.core.progress import each
from harness.store.folder import DEFAULT_RESULTS, Store
from harness.store.records import SpeedRecord
from harness.sweep.work import Work
lazy from harness.model.runtime import choose_runtime
lazy from harness.sweep.speeds import speeds


class Benchmark(Frozen):
    """One variant's speed. A spread is the interquartile range as a share of the median."""

    variant: str
    reused: bool
    params: int
    macs: int
    images_per_s: float
    images_per_s_spread: float
    step_images_per_s: float
    step_images_per_s_spread: float
    latency_ms: float
    inference_peak_bytes: int
    step_peak_bytes: int
    noisy: bool
    image_size: int
    width_multiplier: float
    bench: Bench


def bench(
    *targets: str,
    protocol: str | Path = "quick",
    settings: Sequence[str] = (),
    image_size: int | None = None,
    width: float | None = None,
    batch_size: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    fresh: bool = False,
    results: str | Path = DEFAULT_RESULTS,
    progress: bool = True,
) -> list[Benchmark]:
    """Times the variants together on stock kernels. `fresh` passes over stored timings."""
    variants = catalogue.select(targets, settings)
    scale = protocols.protocol(
        str(protocol),
        image_size=image_size,
        width_multiplier=width,
        batch_size=batch_size,
        device_batch=batch_size,
    )
    work = Work(Store(user_path(results)), progress, fresh)
    work.store.check_writable(SpeedRecord)

    runtime = choose_runtime(device, precision)
    setup = runtime.bench(scale.conditions.device_batch)
    networks = {
        variant.name: Network.of(variant, scale.conditions, scale.classes) for variant in variants
    }
    costs = {
        name: work.cost_that_fits(name, networks[name], setup.batch_size, runtime)
        for name in each("Counting", networks, progress)
    }
    rows, (timed, reused) = [], speeds(work, networks, setup, runtime)
    for name, network in networks.items():
        record = timed[name]
        speed = record.result
        rows.append(
            Benchmark(
                variant=name,
                reused=reused,
                params=costs[name].params,
                macs=costs[name].macs,
                images_per_s=record.images_per_s,
                images_per_s_spread=speed.inference.spread,
                step_images_per_s=record.step_images_per_s,
                step_images_per_s_spread=speed.step.spread,
                latency_ms=1000 * speed.latency.median_s,
                inference_peak_bytes=speed.inference_peak_bytes,
                step_peak_bytes=speed.step_peak_bytes,
                noisy=speed.noisy,
                image_size=network.image_size,
                width_multiplier=scale.conditions.width_multiplier,
                bench=setup,
            )
        )
    return rows

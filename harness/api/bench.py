"""`bench`: throughput, latency and peak memory, by runtime and by image size."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from ablations import catalogue, protocols
from ablations.errors import ModelError, unknown_name
from ablations.paths import user_path
from ablations.specs.base import Frozen
from harness.analysis.sittings import latency_ms
from harness.api.arguments import checked, several
from harness.core.machine import Bench, InferenceRuntime
from harness.core.network import Network
from harness.core.progress import each
from harness.store.folder import DEFAULT_RESULTS, Store
from harness.store.records import SpeedRecord
from harness.sweep.work import Work
lazy from harness.model.runtime import choose_runtime
lazy from harness.sweep.speeds import speeds


class Benchmark(Frozen):
    """One variant's speed at one image size on one runtime, or the `error` that it gave.

    A spread is the interquartile range as a share of the median. Training and memory are measured
    only on `eager`.
    """

    variant: str
    runtime: InferenceRuntime
    status: Literal["ok", "failed"]
    reused: bool
    params: int
    macs: int
    images_per_s: float | None = None
    images_per_s_spread: float | None = None
    step_images_per_s: float | None = None
    step_images_per_s_spread: float | None = None
    latency_ms: float | None = None
    inference_peak_bytes: int | None = None
    step_peak_bytes: int | None = None
    noisy: bool | None = None
    image_size: int
    width_multiplier: float
    bench: Bench
    error: str | None = None


@checked
def bench(
    *targets: str,
    protocol: str | Path = "quick",
    settings: str | Sequence[str] = (),
    image_size: int | Sequence[int] | None = None,
    width: float | None = None,
    batch_size: int | None = None,
    runtime: str | Sequence[str] = "eager",
    device: str = "auto",
    precision: str = "auto",
    fresh: bool = False,
    results: str | Path = DEFAULT_RESULTS,
    progress: bool = True,
) -> list[Benchmark]:
    """Times the variants together at each size, on each of `eager`, `compile` and `aot` asked for.

    `fresh` passes over stored timings.
    """
    variants, runtimes = catalogue.select(targets, settings), _runtimes(runtime)
    options = {"width_multiplier": width, "batch_size": batch_size, "device_batch": batch_size}
    scales = [
        protocols.protocol(str(protocol), image_size=size, **options)
        for size in several(image_size)
    ]
    work = Work(Store(user_path(results)), progress, fresh)
    work.store.check_writable(SpeedRecord)

    place, conditions = choose_runtime(device, precision), scales[0].conditions
    names, networks = {}, {}
    for scale in scales:
        for variant in variants:
            title = variant.name + f" at {scale.conditions.image_size} px" * (len(scales) > 1)
            names[title] = variant.name
            networks[title] = Network.of(variant, scale.conditions, scale.classes)
    costs = {
        title: work.cost_that_fits(title, networks[title], conditions.device_batch, place)
        for title in each("Counting", networks, progress)
    }
    rows = []
    for name in runtimes:
        setup, errors = place.bench(conditions.device_batch).on(name), dict[str, str]()
        timed, reused = speeds(work, networks, setup, place, partial(_noting, errors))
        # Of twins only the first is tried.
        faults = {networks[title]: error for title, error in errors.items()}
        for title, network in networks.items():
            record = timed.get(title)
            rows.append(
                Benchmark(
                    variant=names[title],
                    runtime=name,
                    status="ok" if record else "failed",
                    reused=reused and record is not None,
                    params=costs[title].params,
                    macs=costs[title].macs,
                    **(_figures(record) if record else {"error": faults[network]}),
                    image_size=network.image_size,
                    width_multiplier=conditions.width_multiplier,
                    bench=setup,
                )
            )
    return rows


def _runtimes(asked: str | Sequence[str]) -> list[InferenceRuntime]:
    words = asked.replace(" ", "").split(",") if isinstance(asked, str) else asked
    names = several(words or [""])
    for name in names:
        if name not in get_args(InferenceRuntime):
            raise unknown_name("runtime", str(name), get_args(InferenceRuntime))
    return names


@contextmanager
def _noting(errors: dict[str, str], title: str) -> Iterator[None]:
    """Sets aside a row that cannot be timed."""
    try:
        yield
    except ModelError as error:
        errors[title] = str(error).removeprefix(f"{title}: ")


def _figures(record: SpeedRecord) -> dict[str, Any]:
    speed = record.result
    return {
        "images_per_s": record.images_per_s,
        "images_per_s_spread": speed.inference.spread,
        "step_images_per_s": record.step_images_per_s,
        "step_images_per_s_spread": speed.step and speed.step.spread,
        "latency_ms": latency_ms(record),
        "inference_peak_bytes": speed.inference_peak_bytes,
        "step_peak_bytes": speed.step_peak_bytes,
        "noisy": speed.noisy,
    }

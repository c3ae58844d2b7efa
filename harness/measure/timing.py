"""Times a call: warm-up, then synchronised samples, with a watch on other programs."""

import math
import os
import statistics
import time
from collections.abc import Callable

import psutil

from harness.progress import Advance, ignore
from harness.records import Timing

_WARMUP_CALLS = 2
_WARMUP_S = 0.2
# Short calls are timed in runs, so that neither the clock nor the synchronising sets the result.
_SAMPLE_S = 0.05
_SAMPLES = 15
_FEWEST_SAMPLES = 5
_ENOUGH_S = 3.0


def time_call(
    call: Callable[[], object], synchronise: Callable[[], None], advance: Advance = ignore
) -> Timing:
    """Takes 15 samples, or as few as 5 once they have taken three seconds."""

    def sample(calls: int) -> float:
        synchronise()
        started = time.perf_counter()
        for _ in range(calls):
            call()
        synchronise()
        return (time.perf_counter() - started) / calls

    warmup: list[float] = []
    while len(warmup) < _WARMUP_CALLS or sum(warmup[1:]) < _WARMUP_S:
        warmup.append(sample(1))
    calls = math.ceil(_SAMPLE_S / min(warmup))
    planned = min(_SAMPLES, max(_FEWEST_SAMPLES, math.ceil(_ENOUGH_S / (calls * min(warmup)))))

    others_before, started = _others_cpu_s(), time.perf_counter()
    samples = []
    for done in range(1, planned + 1):
        samples.append(sample(calls))
        advance(done / planned)
    capacity_s = (time.perf_counter() - started) * (os.cpu_count() or 1)
    q1, median, q3 = statistics.quantiles(samples, n=4, method="inclusive")
    return Timing(
        median_s=median,
        q1_s=q1,
        q3_s=q3,
        samples=planned,
        other_load=max(0.0, (_others_cpu_s() - others_before) / capacity_s),
    )


def _others_cpu_s() -> float:
    """A steady neighbour slows every sample alike, so the spread alone would not show it."""
    times = psutil.cpu_times()
    busy = sum(getattr(times, state, 0.0) for state in ("user", "nice", "system", "steal"))
    return float(busy - time.process_time())

"""Times calls: warm-up, then synchronised samples in turn, with a watch on other programs."""

import math
import os
import statistics
import time
from collections.abc import Callable

import psutil

from harness.store.results import Timing

_WARMUP_CALLS = 2
_WARMUP_S = 0.2
# Short calls are timed in runs, so that neither the clock nor the synchronising sets the result.
_SAMPLE_S = 0.05
_SAMPLES = 15
_FEWEST_SAMPLES = 5
_ENOUGH_S = 3.0


class Timer:
    """Takes 15 samples of a call, or as few as 5 if those take three seconds."""

    def __init__(self, call: Callable[[], object], synchronise: Callable[[], None]) -> None:
        self._call, self._synchronise = call, synchronise
        warmup: list[float] = []
        while len(warmup) < _WARMUP_CALLS or sum(warmup[1:]) < _WARMUP_S:
            warmup.append(self._seconds(1))
        self._calls = math.ceil(_SAMPLE_S / min(warmup))
        enough = math.ceil(_ENOUGH_S / (self._calls * min(warmup)))
        self._planned = min(_SAMPLES, max(_FEWEST_SAMPLES, enough))
        self._samples: list[float] = []
        self._others_s = 0.0

    def sample_until(self, share: float) -> None:
        """Takes the samples that are due by this share of all. Other work may come in between."""
        due = round(self._planned * share) - len(self._samples)
        if due > 0 and self._calls > 1:
            self._call()  # a short call would feel a cold cache
        for _ in range(due):
            before = _others_cpu_s()
            self._samples.append(self._seconds(self._calls) / self._calls)
            self._others_s += _others_cpu_s() - before

    def timing(self) -> Timing:
        capacity_s = sum(self._samples) * self._calls * (os.cpu_count() or 1)
        q1, median, q3 = statistics.quantiles(self._samples, n=4, method="inclusive")
        return Timing(
            median_s=median,
            q1_s=q1,
            q3_s=q3,
            samples=len(self._samples),
            other_load=max(0.0, self._others_s / capacity_s),
        )

    def _seconds(self, calls: int) -> float:
        self._synchronise()
        started = time.perf_counter()
        for _ in range(calls):
            self._call()
        self._synchronise()
        return time.perf_counter() - started


def time_call(call: Callable[[], object], synchronise: Callable[[], None]) -> Timing:
    timer = Timer(call, synchronise)
    timer.sample_until(1)
    return timer.timing()


def _others_cpu_s() -> float:
    """A steady neighbour slows every sample alike, so the spread alone would not show it."""
    times = psutil.cpu_times()
    busy = sum(getattr(times, state, 0.0) for state in ("user", "nice", "system", "steal"))
    return float(busy - time.process_time())

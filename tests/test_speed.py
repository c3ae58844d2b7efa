import itertools
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
import torch

import harness
from harness.measure import timing
from harness.measure.memory import peak_bytes
from harness.store.results import Timing
from harness.sweep import slots, speeds


def test_warm_up_is_left_out_and_the_device_is_waited_for(monkeypatch):
    """A pretend device on a pretend clock: work is queued at once, and takes its time later."""
    clock, queued = [0.0], []
    durations = itertools.chain([9.0, 0.5], itertools.cycle([0.1, 0.1, 0.1, 0.1, 0.7]))

    def synchronise():
        clock[0] += sum(queued)
        queued.clear()

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    result = timing.time_call(lambda: queued.append(next(durations)), synchronise)
    assert (result.median_s, result.q3_s) == pytest.approx((0.1, 0.1))
    assert result.samples >= 5


def test_a_machine_that_slows_down_treats_all_rows_alike(monkeypatch, tiny):
    """Each reading of a pretend clock takes longer than the last, up to four times as long."""
    readings = itertools.accumulate(0.06 * (1 + count / 200) for count in itertools.count())
    monkeypatch.setattr(
        timing,
        "time",
        SimpleNamespace(perf_counter=readings.__next__, process_time=time.process_time),
    )
    rows = harness.bench(tiny, settings=["width=8,9,10,11,12,13"], batch_size=2)
    rates = [row.images_per_s for row in rows]
    assert max(rates) < 1.1 * min(rates)
    assert all(row.noisy for row in rows)


@pytest.mark.parametrize(
    ("free_gib", "batch_size", "groups"), [(16, 8, [8]), (2, 8, [2] * 4), (16, 128, [2] * 4)]
)
def test_rows_at_paper_scale_take_turns_together_if_memory_allows(
    monkeypatch, free_gib, batch_size, groups
):
    """Drift between two groups would pass for a difference between their rows."""
    memory = SimpleNamespace(total=16 * 2**30, available=free_gib * 2**30)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(slots, "_host_bytes", lambda: memory.total)
    like_resnet50 = SimpleNamespace(params=25_600_000, activations=21_000_000)
    work = SimpleNamespace(cost=lambda network: (like_resnet50, True))
    networks = {name: SimpleNamespace(image_size=224) for name in "abcdefgh"}
    cpu = SimpleNamespace(device=torch.device("cpu"), precision="fp32")
    assert [len(group) for group in speeds._groups(work, networks, batch_size, cpu)] == groups


def test_a_steady_neighbour_is_flagged():
    spin = "print(flush=True)\nwhile True: pass"
    neighbours = [
        subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE)
        for _ in range(max(1, psutil.cpu_count() // 2))
    ]
    try:
        for neighbour in neighbours:
            neighbour.stdout.readline()
        result = timing.time_call(lambda: time.sleep(0.01), lambda: None)
    finally:
        for neighbour in neighbours:
            neighbour.kill()
            neighbour.communicate()
    assert result.other_load > 0.1
    assert result.noisy


@pytest.mark.parametrize(("q3_s", "noisy"), [(1.03, False), (1.2, True)])
def test_a_wide_spread_is_flagged(q3_s, noisy):
    assert Timing(median_s=1, q1_s=0.98, q3_s=q3_s, samples=9, other_load=0).noisy is noisy


def test_peak_memory_follows_tensors_as_they_come_and_go():
    weights = torch.zeros(1000)

    def call():
        first = weights + 1
        second = first.view(10, 100).mul_(2) + 1  # a view and an in-place step take nothing
        del first
        return second + 1

    assert peak_bytes(call, [weights, weights[:5]], torch.device("cpu")) == 3 * 4000


def test_bench_records_its_mode_and_times_again_only_when_asked(brief, monkeypatch):
    def bench(**options):
        return harness.bench("convnext-step8", batch_size=4, precision="fp32", **options)[0]

    monkeypatch.setattr("harness.accelerate.tune", None)  # stock only
    first = bench()
    mode = first.bench.mode
    assert (mode.precision, mode.layout, mode.tf32) == ("fp32", "channels_last", False)
    assert (mode.kernels, mode.threads) == ("stock", torch.get_num_threads())
    assert first.step_peak_bytes > 16 * first.params > first.inference_peak_bytes > 4 * first.params
    assert bench() == first.model_copy(update={"reused": True})
    assert not bench(fresh=True).reused
    assert not bench(image_size=40).reused

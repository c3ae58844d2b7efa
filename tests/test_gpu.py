"""What only a GPU can show. `make test-gpu` runs these alone."""

import pytest
import torch

import harness
from harness.measure.memory import peak_bytes
from harness.measure.timing import time_call
from harness.runtime import choose_runtime
from tests.test_train import curves, trained

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def test_the_main_job_learns():
    (run,) = harness.run("convnext-step4", device="cuda", wandb=False).runs
    assert run.top1 >= 84


def test_the_gpu_follows_the_cpu(little_data):
    cpu, gpu = (
        curves(trained(little_data, "convnext-step8", device=device, learning_rate=1e-4))
        for device in ("cpu", "cuda")
    )
    assert gpu[-1][:2] == pytest.approx(cpu[-1][:2], rel=1e-2)


def test_timing_waits_for_the_device():
    runtime, x = choose_runtime("cuda", "fp32"), torch.randn(8192, 8192, device="cuda")
    timing = time_call(lambda: x @ x, runtime.synchronise)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    x @ x
    end.record()
    end.synchronize()
    assert timing.median_s > 0.5 * start.elapsed_time(end) / 1000


def test_peak_memory():
    x = torch.zeros(2**20, device="cuda")
    assert peak_bytes(lambda: x + 1, [x], x.device) == 2 * 4 * 2**20

"""What only a GPU can show. `make test-gpu` runs these alone."""

import random
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

import harness
from ablations import catalogue, protocols
from ablations.models import convnet
from harness.core.inputs import InitialWeights
from harness.core.preprocessing import Preprocessing
from harness.data.batches import Batches, Shard
from harness.measure.memory import peak_bytes
from harness.measure.timing import time_call
from harness.model.freezing import train_mode
from harness.model.networks import instantiate
from harness.model.runtime import choose_runtime
from harness.model.streams import Stream, thread_pool
from harness.sweep import machine, plan, workers
from harness.train.distributed import SINGLE_PROCESS
from harness.train.loop import train
from harness.train.micro_batches import SETTLING_STEPS, MicroBatches
from harness.train.state import Checkpoint, State
from harness.train.step import random_batch
from tests.test_train import EVERYTHING, QUICK, curves, trained

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("kernels", ["stock", "tuned"])
def test_the_main_job_learns(kernels):
    (run,) = harness.run("convnext-step4", device="cuda", kernels=kernels, wandb=False).runs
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


class Run:
    """A run past its settling steps. A long one is compiled too."""

    def __init__(self, data, name, kernels, long=False, seed=0, **recipe):
        self.runtime, variant = choose_runtime("cuda", "fp32", kernels), catalogue.variant(name)
        variant = variant.model_copy(update={"recipe": variant.recipe | recipe})
        protocol = protocols.protocol(
            "quick", epochs=1000 if long else 1, batch_size=32, device_batch=16
        )
        start = InitialWeights(source="", digest="") if "freeze" in recipe else None
        self.inputs, device = (
            plan.training_inputs(variant, protocol, data, "fp32", seed, start),
            self.runtime.device,
        )
        self.runtime.seed(0)
        self.model = train_mode(instantiate(self.inputs.network, device, self.inputs.recipe))
        self.batches = [random_batch(self.inputs.network, 16, device) for _ in range(2)]
        self.state = State(self.model, self.inputs.recipe, device)
        self.micro_batches = MicroBatches(self.model, self.inputs, self.runtime, SINGLE_PROCESS)
        self.micro_batches.get_ready(SETTLING_STEPS)

    def loss(self, step):
        return self.micro_batches.add_gradients(step, iter(self.batches))

    def step(self, rate, loss):
        self.state.take_step(rate, loss, self.micro_batches.graphs)

    def weights(self):
        return torch.cat([parameter.detach().flatten() for parameter in self.model.parameters()])


@pytest.fixture
def session():
    with choose_runtime("cuda", "fp32").session(0):
        yield


lengths = pytest.mark.parametrize("long", [False, True], ids=["graph", "compiled"])


@pytest.mark.parametrize("frozen", [["stem", "stage1"], "backbone"], ids=["stages", "backbone"])
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_replays_leave_frozen_layers_alone(session, little_data, frozen, optimizer):
    recipe = {"freeze": frozen, "layer_decay": 0.9, "optimizer": optimizer}
    losses = []
    for kernels in ("stock", "tuned"):
        run = Run(little_data, "convnext-step4", kernels, **recipe)
        before = {name: tensor.clone() for name, tensor in run.model.state_dict().items()}
        for step in range(3):
            run.step(1e-5, loss := run.loss(step))
        losses.append(float(loss))
        after = run.model.state_dict()
        moved = {name.split(".")[0] for name in after if not after[name].equal(before[name])}
        assert moved == {"head", *["stage2", "stage3", "stage4"] * (frozen != "backbone")}
    assert "graph" in run.micro_batches.speedups
    assert losses[1] == pytest.approx(losses[0], rel=1e-2)


@lengths
@pytest.mark.parametrize("name", ["convnext-step4", "convnext-step8", "cvt-13", "swin-tiny"])
def test_replays_give_the_gradients_and_statistics_of_stock_kernels(
    session, little_data, name, long
):
    found = []
    for kernels in ("stock", "tuned"):
        run = Run(little_data, name, kernels, long)
        run.step(0.0, run.loss(0))
        found.append({"loss": run.loss(1), **dict(run.model.named_buffers())})
        found[-1] |= {name: parameter.grad for name, parameter in run.model.named_parameters()}
    assert ("graph" in run.micro_batches.speedups, "compiled" in run.micro_batches.speedups) == (
        True,
        long,
    )
    stock, tuned = found
    for key in stock:
        got, expected = (
            side[key].double().nan_to_num(torch.nan, neginf=-9) for side in (tuned, stock)
        )
        assert (got - expected).norm() <= 1e-2 * expected.norm() + 1e-5, key


@lengths
def test_drop_path_follows_the_seed_and_the_step_under_replay(session, little_data, long):
    one, other = (
        Run(little_data, "convnext-step8", "tuned", long, seed, drop_path=0.5) for seed in (0, 1)
    )
    first, beside, second, again = (
        run.loss(step).item() for run, step in ((one, 0), (other, 0), (one, 1), (one, 0))
    )
    assert first == again
    assert len({first, beside, second}) == 3


def test_the_learning_rate_changes_under_replay(session, little_data):
    run, moved = Run(little_data, "convnext-step8", "tuned"), []
    for step, rate in enumerate([1e-4, 0.0, 1e-3]):
        before = run.weights()
        run.step(rate, run.loss(step))
        moved.append((run.weights() - before).abs().max().item())
    assert moved == pytest.approx([1e-4, 0, 1e-3], rel=0.2)


@pytest.mark.parametrize("kernels", ["stock", "tuned"])
def test_the_host_never_waits_inside_an_epoch(session, little_data, kernels):
    run = Run(little_data, "convnext-step4", kernels, **EVERYTHING)
    source = Batches(little_data.train, True, Preprocessing(image_size=32), run.runtime.device)
    torch.cuda.set_sync_debug_mode("error")
    try:
        batches = source.shuffled(run.inputs, 0, 0, Shard())
        for step in range(run.inputs.steps_per_epoch):
            run.step(1e-3, run.micro_batches.add_gradients(step, batches))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert run.state.loss_sum.isfinite()


def shallow(data, name="convnext-step8", seed=0, **recipe):
    """Returns the inputs of 16 steps, of which the last five are replays."""
    variant = catalogue.select([name], ["depths=[1,1,1,1]"])[0]
    recipe = {"batch_size": 32, "device_batch": 16} | recipe
    variant = variant.model_copy(update={"recipe": variant.recipe | recipe})
    return plan.training_inputs(variant, QUICK, data, "fp32", seed)


def all_weights(state):
    return torch.cat([each.detach().flatten() for each in state.model.parameters()])


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "muon"])
def test_captured_steps_follow_eager_ones(little_data, optimizer):
    inputs = shallow(little_data, optimizer=optimizer, learning_rate=1e-3, warmup_share=0.9)
    (stock, expected), (tuned, found) = (
        train(inputs, little_data, choose_runtime("cuda", "fp32", kernels))
        for kernels in ("stock", "tuned")
    )
    assert (stock.speedups, tuned.speedups) == ((), ("graph", "triton"))
    assert curves(tuned)[-1][:2] == pytest.approx(curves(stock)[-1][:2], rel=1e-3)
    assert (all_weights(found) - all_weights(expected)).abs().mean() < 1e-5


def test_runs_on_streams_give_what_each_gives_alone(little_data):
    runtime = choose_runtime("cuda", "fp32", "tuned")
    runs = [
        shallow(little_data, seed=s, drop_path=0.5, optimizer="muon", epochs=4) for s in range(3)
    ]
    alone = [train(inputs, little_data, runtime)[0] for inputs in runs]
    streams = [replace(runtime, stream=Stream(runtime.device), shared=True) for _ in runs]
    with runtime.session(0), thread_pool(len(runs)) as pool:
        together = [result for result, _ in pool.map(train, runs, [little_data] * 3, streams)]
    for one, other in zip(alone, together, strict=True):
        assert curves(other)[-1][:2] == pytest.approx(curves(one)[-1][:2], rel=1e-3)
        assert (one.train_images_per_s > 0, other.train_images_per_s) == (True, None)


def test_a_run_resumes_from_the_middle_of_its_replays(little_data):
    class AtStep13(Checkpoint):
        is_due = True

        def save(self, state):
            if state.step == 13:
                super().save(state)

    inputs, checkpoint = shallow(little_data, optimizer="muon", drop_path=0.5), AtStep13("key")
    runtime = choose_runtime("cuda", "fp32", "tuned")
    (_, unbroken), (_, resumed) = (
        train(inputs, little_data, runtime, None, checkpoint) for _ in range(2)
    )
    assert (all_weights(resumed) - all_weights(unbroken)).abs().mean() < 1e-5
    on_cpu, _ = train(inputs, little_data, choose_runtime("cpu", "fp32", "stock"), None, checkpoint)
    assert on_cpu.status == "ok"


def _counts_calls(block, x):
    block.calls = getattr(block, "calls", 0) + 1
    return x


@pytest.mark.parametrize(
    "edit",
    [_counts_calls, lambda _, x: x * random.random(), lambda _, x: x / x.abs().max().item()],
    ids=["attribute", "random", "item"],
)
def test_an_edited_block_that_works_on_the_host_is_not_captured(little_data, monkeypatch, edit):
    forward = convnet.Block.forward
    monkeypatch.setattr(convnet.Block, "forward", lambda block, x: forward(block, edit(block, x)))
    result, _ = train(shallow(little_data), little_data, choose_runtime("cuda", "fp32", "tuned"))
    assert result.speedups == ("triton",)


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_run_takes_the_gpu_unasked(brief, little_npz, jobs):
    options = {"data": little_npz, "protocol": "quick", "epochs": 1, "batch_size": 16}
    options |= {"settings": ["depths=[1,1,1,1]"], "seeds": jobs, "jobs": jobs, "tune": False}
    (row,) = harness.run("swin-tiny", wandb=False, **options).sheets[0].rows
    assert [run.result.machine.device for run in row.runs] == ["cuda"] * jobs
    modern = torch.cuda.get_device_capability() >= (8, 0)
    assert row.inputs.precision == ("bf16" if modern else "fp32")


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_every_gpu_gets_a_worker(brief, little_npz, tiny, monkeypatch):
    monkeypatch.setattr(machine, "_SECONDS_TO_REPAY_WORKERS", 0)
    sent, send = [], workers._Worker.send
    monkeypatch.setattr(workers._Worker, "send", lambda *both: sent.append(both[1]) or send(*both))
    runs = harness.run(
        tiny, data=little_npz, protocol="quick", seeds=2, tune=False, wandb=False
    ).runs
    assert [run.status for run in runs] == ["ok", "ok"]
    assert [setup[1].device.index for setup in sent if len(setup) == 2] == [0, 1]


def test_stock_kernels_send_nothing_to_triton(session):
    """Swin's last stage has one token, so its products are outer ones."""
    column = torch.ones(3, 4, 1, device="cuda")
    with patch("triton.runtime.jit.JITFunction.run", side_effect=AssertionError):
        assert torch.bmm(column, column.mT).sum().item() == 48

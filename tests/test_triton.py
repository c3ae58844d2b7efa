"""The parts of the CUDA path that need no GPU. With one, the kernels run on it."""

import copy
import os
import random
import subprocess
import sys

import pytest
import torch
from torch import nn

from ablations import catalogue, protocols
from ablations.models import build
from harness.accelerate import trial
from harness.core.preprocessing import Preprocessing
from harness.data import batches
from harness.model.runtime import choose_runtime
from harness.sweep import plan
from tests.conftest import ROOT
from tests.oracle import assert_same, everything, maps, shaken
from tests.test_train import EVERYTHING

pytest.importorskip("triton", reason="torch brings Triton only on Linux")

from harness.accelerate.cuda import blocks, depthwise

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.slow
@pytest.mark.parametrize("bf16", [False, True], ids=["fp32", "bf16"])
def test_depthwise_over_random_shapes_strides_and_kernels(bf16):
    draw = random.Random(bf16)
    torch.manual_seed(0)
    for _ in range(40 if DEVICE == "cuda" else 10):
        channels, size = draw.choice([2, 5, 32, 33]), draw.choice([1, 3, 3, 5, 7, 9])
        sides, stride = draw.choices([1, 2, 3, 4, 7, 9, 14], k=2), draw.choice([1, 2])
        layer = nn.Conv2d(
            channels, channels, size, stride, size // 2, 1, channels, draw.random() < 0.5
        )
        x = maps(draw.randint(1, 3), channels, *sides, device=DEVICE)
        tuned = assert_same(shaken(layer).to(DEVICE), x, ["triton"], bf16)
        assert type(tuned) is depthwise.DepthwiseConv2d


def test_a_convolution_that_stops_fitting_runs_stock():
    stock = shaken(nn.Conv2d(4, 4, 3, padding=1, groups=4)).to(DEVICE)
    x = maps(1, 4, 5, 5, device=DEVICE)
    tuned = assert_same(copy.deepcopy(stock), x, ["triton"])
    for conv in (stock, tuned):
        conv.dilation = conv.padding = (2, 2)
    torch.testing.assert_close(everything(tuned, x), everything(stock, x))


@pytest.mark.slow
@pytest.mark.parametrize("broken", [False, True])
def test_the_check_before_a_run_covers_the_triton_kernels(little_data, monkeypatch, broken):
    def network(*_):
        layers = nn.Conv2d(3, 4, 16, 16), nn.Conv2d(4, 4, 3, 1, 1, groups=4), nn.Flatten()
        return shaken(nn.Sequential(*layers, nn.Linear(16, 10))).to(DEVICE)

    def run(model, images):
        model(maps(images, 3, 32, 32, device=DEVICE)).square().sum().backward()

    monkeypatch.setattr(trial, "instantiate", network)
    if broken:
        right = depthwise._correlate
        monkeypatch.setattr(depthwise, "_correlate", lambda *inputs: right(*inputs).flip(0))
    variant, protocol = catalogue.variant("convnext-step8"), protocols.protocol("quick")
    inputs = plan.training_inputs(variant, protocol, little_data, "fp32", 0)
    reason = trial.objection(["triton"], network(), inputs, choose_runtime(DEVICE, "fp32"), run)
    expected = "The tuned kernels differ from stock in the gradient of 1.weight"
    assert reason == (expected if broken else None)


@pytest.mark.slow
def test_the_kernels_build_for_hopper_and_keep_their_sums_in_registers():
    plain = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    built = subprocess.run(
        [sys.executable, ROOT / "scripts" / "build_kernels.py", "--size", "7"],
        env=plain,
        capture_output=True,
        text=True,
        check=True,
    )
    assert [line.split("|")[-2].strip() for line in built.stdout.splitlines()[2:]] == ["0"] * 5


@pytest.fixture(autouse=True)
def _own_compiler_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "compiled"))


def network(name, drop_path):
    torch.manual_seed(0)
    recipe = (
        protocols.protocol("quick").recipes["modern"].model_copy(update={"drop_path": drop_path})
    )
    spec = catalogue.variant(name).model.scaled(0.125, window=4)
    return build(spec, 10, 32, recipe).to(memory_format=torch.channels_last)


def test_each_shape_of_block_compiles_once_for_all_rates_and_seeds():
    graphs = []

    def counting(graph, inputs):
        graphs.append(graph)
        return graph.forward

    stock, x = network("convnext-step8", 0.3), maps(2, 3, 64, 64)
    for model in (copy.deepcopy(stock), copy.deepcopy(stock)):
        blocks.compile_blocks(model, counting)
        model(x)
        assert torch.equal(model.eval()(x), stock.eval()(x))
        assert list(model.state_dict()) == list(stock.train().state_dict())
    assert len(graphs) == 4


def test_a_compiled_block_keeps_its_own_drop_rate():
    model = network("convnext-step8", 0.6)
    rate = model.stage4.block1.drop_path.drop_prob
    blocks.compile_blocks(model, "eager")
    factors = model.stage4.block1.drop_path(torch.ones(20000, 1))
    assert factors.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert (factors == 0).float().mean() == pytest.approx(rate, abs=0.015)


@pytest.mark.parametrize("name", ["convnext-step4", "cvt-13", "swin-tiny"])
def test_a_block_traces_whole_with_the_kernels_in_it(name):
    stock = network(name, 0.0).stage3.block1
    x = maps(2, stock.shortcut[0].in_channels, 4, 4) if name.startswith("convnext") else None
    if x is None:
        x = torch.randn(2, 5 if name == "cvt-13" else 4, stock.norm1.normalized_shape[0])
    stock, x = stock.to(DEVICE), x.to(DEVICE)
    tuned = copy.deepcopy(stock)
    for module in filter(depthwise.covers, tuned.modules()):
        module.__class__ = depthwise.DepthwiseConv2d
    blocks.compile_blocks(tuned, "aot_eager")
    torch.testing.assert_close(everything(tuned, x), everything(stock, x), rtol=1e-3, atol=1e-3)


def test_augmenting_several_batches_at_once_changes_none(little_data, monkeypatch):
    variant = catalogue.variant("convnext-step8")
    variant = variant.model_copy(update={"recipe": variant.recipe | EVERYTHING})
    protocol = protocols.protocol("quick", batch_size=32, device_batch=16)
    inputs = plan.training_inputs(variant, protocol, little_data, "fp32", 0)
    source = batches.Batches(
        little_data.train, True, Preprocessing(image_size=32), torch.device("cpu")
    )
    alone = list(source.shuffled(inputs, 0, 1, batches.Shard()))
    monkeypatch.setitem(batches._PIXELS_AT_ONCE, "cpu", 3 * 16 * 32**2)
    torch.testing.assert_close(list(source.shuffled(inputs, 0, 1, batches.Shard())), alone)

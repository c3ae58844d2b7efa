"""The CPU's tuned kernels against stock torch, and the rule that picks a run's speed-ups."""

import copy
import dataclasses
import logging
import random

import numba
import pytest
import timm
import torch
from torch import nn

import harness
from ablations import catalogue, protocols
from ablations.models import build
from ablations.models.layers import ChannelNorm
from ablations.models.transformer import DotProduct
from harness.accelerate import accelerate, choose_speedups
from harness.accelerate.cpu import dense
from harness.model.runtime import Runtime, choose_kernels
from harness.store.folder import DEFAULT_RESULTS, Store
from harness.store.records import TrainingRecord
from harness.sweep import plan
from tests.oracle import assert_same, everything, maps, shaken, tuned_nodes

NUMBA = ["numba"]
precisions = pytest.mark.parametrize("bf16", [False, True], ids=["fp32", "bf16"])


@pytest.fixture
def draw():
    torch.manual_seed(0)
    return random.Random(0)


def on_tuned_kernels(model, x):
    return bool(tuned_nodes(model(x.clone().requires_grad_())))


def check(stock, x, bf16=False, tolerance=None):
    assert on_tuned_kernels(assert_same(shaken(stock), x, NUMBA, bf16, tolerance), x)


@precisions
@pytest.mark.parametrize("depthwise", [True, False], ids=["depthwise", "dense"])
def test_convolutions_over_random_shapes_strides_and_kernels(draw, depthwise, bf16):
    for _ in range(150):
        channels = draw.choice([8, 16, 21, 40] + [2, 3] * depthwise)
        kernel = [draw.choice([1, 2, 3, 3, 4, 5, 7, 11])] * 2
        stride = [draw.choice([1, 1, 2, 2, 3])] * 2
        sides = [draw.choice([1, 2, 3, 4, 5, 7, 8, 13, 19])] * 2
        if draw.random() < 0.3:
            kernel[1], stride[1], sides[1] = draw.choice([1, 3, 7]), 1, draw.randint(1, 20)
        padding = [draw.choice([0, (size - 1) // 2, (size - 1) // 2]) for size in kernel]
        sides = [max(side, k - 2 * p) for side, k, p in zip(sides, kernel, padding, strict=True)]
        outputs, groups = (channels, channels) if depthwise else (draw.randint(1, 20), 1)
        layer = nn.Conv2d(
            channels, outputs, kernel, stride, padding, 1, groups, draw.random() < 0.5
        )
        check(layer, maps(draw.randint(1, 9), channels, *sides), bf16)


@pytest.mark.slow
@precisions
def test_norms_and_activations_over_random_shapes(draw, bf16):
    for _ in range(40):
        width, side = draw.choice([8, 15, 16, 17, 48, 300]), draw.choice([1, 2, 5, 12])
        x = maps(draw.randint(6, 9), width, side, side).bfloat16().float()
        mix = nn.Conv2d(width, width, 1, bias=draw.random() < 0.5)
        exact = nn.Conv2d(width, width, 1, bias=False)  # so that no ReLU rounds the other way
        nn.init.dirac_(exact.weight)
        for layers in (
            [mix, nn.BatchNorm2d(width, momentum=draw.random())],
            [exact, nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, 3, 1)],
            [mix, nn.GELU(), nn.GELU(), ChannelNorm(width)],
            [mix, ChannelNorm(width), nn.GELU()],
        ):
            check(copy.deepcopy(nn.Sequential(*layers)), x, bf16)
        tokens = [nn.LayerNorm(width), nn.Linear(width, 19), nn.GELU(), nn.Linear(19, 1)]
        check(nn.Sequential(*tokens), torch.randn(3, side, width), bf16)


class Attention(nn.Module):
    def __init__(self, heads, queries, keys, biased, scale):
        super().__init__()
        self.sizes, self.product = (queries, keys, keys), DotProduct(scale)
        self.bias = nn.Parameter(torch.randn(1, heads, queries, keys)) if biased else None
        self.register_buffer("mask", torch.full((queries, keys), -torch.inf).triu(1))

    def forward(self, x):
        parts = (x.bfloat16() if torch.is_autocast_enabled("cpu") else x).split(self.sizes, dim=2)
        return self.product(*parts, None if self.bias is None else self.bias + self.mask)


@pytest.mark.slow
@precisions
def test_attention_over_random_shapes_with_and_without_a_masking_bias(draw, bf16):
    for _ in range(60):
        heads, queries, keys = draw.randint(1, 3), draw.randint(1, 40), draw.randint(1, 70)
        stock = Attention(heads, queries, keys, draw.random() < 0.5, draw.choice([None, 0.1]))
        x = 2 * torch.randn(
            draw.randint(1, 3), heads, queries + 2 * keys, draw.choice([1, 8, 16, 35])
        )
        tuned = assert_same(stock, x.bfloat16().float(), NUMBA, bf16)
        assert (tuned(x.requires_grad_()).grad_fn.name() == "_AttentionBackward") == (keys <= 64)


@precisions
def test_a_widening_product_over_many_rows(draw, bf16):
    check(nn.Conv2d(8, 24, 1), maps(64, 8, 8, 8), bf16)


@pytest.mark.parametrize("side", [1, 2, 4])
def test_onednn_gets_only_dense_weights_though_some_taps_are_unused(draw, monkeypatch, side):
    product, given = torch.ops.mkldnn._linear_pointwise, []
    multiply = product.default
    monkeypatch.setattr(dense, "ONEDNN_FOR_FP32", True)
    monkeypatch.setattr(product, "default", lambda *args: given.append(args[1]) or multiply(*args))
    conv = nn.Conv2d(32, 32, 3, padding=1)
    check(conv, maps(4, 32, side, side))
    assert {each.is_contiguous() or each.t().is_contiguous() for each in given} == {True}


def test_gelu_and_its_slope_over_the_whole_line():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.GELU())
    nn.init.ones_(model[0].weight)
    x = torch.cat([torch.linspace(-12, 12, 20001), torch.tensor([-1e30, -1e4, 1e4, 1e30])])[:, None]
    exact = everything(copy.deepcopy(model).double(), x.double())
    accelerate(model, NUMBA)
    got = everything(model, x)
    for name in ("output", "input"):
        torch.testing.assert_close(got[name].double(), exact[name], rtol=2e-6, atol=2e-6)


@pytest.mark.parametrize("norm", [nn.BatchNorm2d, ChannelNorm])
def test_a_mean_far_from_zero_does_not_swamp_the_variance(draw, norm):
    check(norm(24), maps(64, 24, 8, 8) + 1000, tolerance=2e-3)


@precisions
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("name", ["resnet50", "convnext-step8"])
def test_a_value_that_is_not_finite_reaches_the_output(draw, name, bad, bf16):
    model = build(catalogue.variant(name).model.scaled(0.125), classes=10)
    accelerate(shaken(model), NUMBA)
    model.stage2.block2.branch.to_hidden.weight.data[0, 0] = bad
    assert not everything(model, maps(4, 3, 32, 32), bf16)["output"].isfinite().any()


@pytest.mark.parametrize("name", [variant.name for variant in catalogue.select(["convnext"])])
def test_every_step_of_the_roadmap_with_drop_path(draw, name):
    spec = catalogue.variant(name).model.model_copy(update={"depths": (2, 2)}).scaled(0.25)
    recipe = protocols.protocol("quick").recipes["modern"].model_copy(update={"drop_path": 0.4})
    check(build(spec, 10, 20, recipe), maps(6, 3, 20, 20), tolerance=2e-4)


@precisions
@pytest.mark.parametrize("name", ["cvt-13", "swin-tiny", "vit-small"])
def test_the_transformers_with_drop_path(draw, name, bf16):
    recipe = protocols.protocol("quick").recipes["modern"].model_copy(update={"drop_path": 0.2})
    stock = build(catalogue.variant(name).model.scaled(0.125, window=4), 10, 32, recipe)
    check(stock, maps(8, 3, 32, 32), bf16, 0.15 if bf16 else 2e-4)


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_efficientnet"])
def test_timms_models_which_change_outputs_in_place(draw, name):
    check(timm.create_model(name, num_classes=5), maps(6, 3, 64, 64), tolerance=2e-3)


def edited(layer, **attributes):
    for name, value in attributes.items():
        setattr(layer, name, value)
    return layer


def hooked(layer):
    layer.register_forward_hook(lambda module, inputs, output: 2 * output)
    return layer


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8),
        nn.Conv2d(8, 8, 3, padding=1, groups=8, padding_mode="reflect"),
        nn.Conv2d(8, 8, 3, padding="same"),
        nn.Conv2d(8, 8, 1, padding=1),
        nn.Conv2d(8, 16, 3, padding=1, groups=8),
        nn.BatchNorm2d(8, momentum=None),
        nn.BatchNorm2d(8, affine=False),
        nn.BatchNorm2d(8, track_running_stats=False),
        nn.BatchNorm2d(8).eval(),
        nn.LayerNorm([5, 5]),
        nn.GELU("tanh"),
        edited(nn.Conv2d(8, 8, 3, 2), stride=1),
        edited(nn.Conv2d(8, 8, 3), padding=[1, 1]),
        edited(nn.Conv2d(8, 8, 3), bias=nn.Parameter(torch.ones(8)), kernel_size=(1, 1)),
        edited(nn.Conv2d(8, 8, 5, groups=8), weight=nn.Parameter(torch.ones(8, 1, 3, 3))),
        type("Subclass", (nn.Conv2d,), {})(8, 8, 3, padding=1, groups=8),
    ],
    ids=str,
)
def test_other_layers_are_left_alone(draw, layer):
    x = maps(3, 8, 5, 5)
    assert not on_tuned_kernels(assert_same(copy.deepcopy(layer), x, NUMBA), x)
    assert_same(nn.Sequential(nn.Conv2d(8, 8, 1), layer), x, NUMBA)


def test_one_scale_or_bias_for_all_channels(draw):
    block = build(catalogue.variant("convnext-step8").model.scaled(0.25)).stage1.block1
    edited(block.scale, gamma=nn.Parameter(torch.ones(1)))
    check(block, maps(2, 24, 3, 3))
    layer = edited(nn.Linear(8, 8), bias=nn.Parameter(torch.ones(1)))
    assert_same(nn.Sequential(layer, nn.GELU()), torch.randn(3, 8), NUMBA)


@pytest.mark.parametrize("change", [lambda m: edited(m[2], p=0.5), lambda m: hooked(m[1])])
def test_a_change_during_training_takes_effect(draw, change):
    stock = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Dropout(0.0), nn.Linear(8, 8))
    accelerate(tuned := copy.deepcopy(stock), NUMBA)
    x = torch.randn(5, 8)
    assert on_tuned_kernels(tuned, x)
    change(stock), change(tuned)
    torch.testing.assert_close(everything(tuned, x), everything(stock, x))


@pytest.mark.parametrize(
    "mask", [torch.ones(1, 2, 4, 4).tril().bool(), torch.eye(4).repeat(3, 1, 1, 1).cumsum(0)]
)
def test_attention_with_another_kind_of_mask_stays_stock(draw, mask):
    accelerate(tuned := DotProduct(), NUMBA)
    parts = torch.randn(3, 3, 2, 4, 8)
    assert torch.equal(tuned(*parts, mask), DotProduct()(*parts, mask))


def test_plain_layout_stays_plain_and_scoring_stays_stock(draw):
    layer = nn.Conv2d(8, 8, 3, padding=1, groups=8)
    accelerate(layer, NUMBA)
    assert layer(torch.zeros(2, 8, 3, 3)).is_contiguous()
    assert not on_tuned_kernels(layer.eval(), maps(2, 8, 3, 3))


def test_no_sum_depends_on_the_number_of_threads(draw):
    stock = nn.Sequential(
        nn.Conv2d(24, 24, 7, 1, 3, groups=24), ChannelNorm(24), nn.BatchNorm2d(24)
    )
    x, found = maps(64, 24, 8, 8), []
    for threads in (1, numba.config.NUMBA_NUM_THREADS):
        accelerate(model := copy.deepcopy(stock), NUMBA)
        numba.set_num_threads(threads)
        found.append(everything(model, x))
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.slow
def test_the_record_says_which_path_ran(brief, tiny, caplog, monkeypatch):
    monkeypatch.setattr(dense, "ONEDNN_FOR_FP32", False)  # or the tiny model's head would be tuned
    caplog.set_level(logging.INFO, "harness")
    options = {"epochs": 1, "wandb": False}
    harness.run("convnext-step8", kernels="tuned", **options)
    harness.run("resnet50", kernels="stock", **options)
    harness.run(tiny, kernels="tuned", **options)
    records = sorted(Store(DEFAULT_RESULTS).scan(TrainingRecord), key=lambda r: r.created)
    ran = [(record.result.mode.kernels, record.result.speedups) for record in records]
    assert ran == [("tuned", ("numba",)), ("stock", ()), ("stock", ())]
    assert caplog.text.count("No tuned kernel fits") == 1
    with pytest.raises(harness.HarnessError, match="tuned"):
        harness.run("resnet50", kernels="tunde", **options)


@pytest.mark.parametrize(
    ("device", "instructions", "kernels"),
    [("cpu", "AVX2", "tuned"), ("cpu", "DEFAULT", "stock"), ("cuda", "AVX512", "stock")],
)
def test_the_default_is_tuned_only_where_that_is_proven(monkeypatch, device, instructions, kernels):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    assert (choose_kernels("auto", device), choose_kernels("tuned", device)) == (kernels, "tuned")


def test_the_rule_for_a_gpu(little_data, tiny):
    gpu = Runtime(torch.device("cuda:0"), "bf16", "tuned")

    def chosen(name, epochs, processes=1, runtime=gpu):
        protocol = protocols.protocol("quick", epochs=epochs)
        inputs = plan.training_inputs(catalogue.variant(name), protocol, little_data, "bf16", 0)
        return choose_speedups(build(inputs.network.model, 10, 32), inputs, runtime, processes)

    assert chosen("convnext-step8", 2500) == ("triton", "compiled", "graph")
    assert chosen("convnext-step8", 2499) == ("triton", "graph")
    assert chosen("resnet50", 5000, processes=2) == ("compiled",)
    assert chosen(tiny, 5000) == ()
    assert chosen("convnext-step8", 2500, runtime=dataclasses.replace(gpu, kernels="stock")) == ()

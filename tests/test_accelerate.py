"""The tuned layers against stock torch."""

import copy
import random

import pytest
import torch
from torch import nn

from ablations import catalogue
from ablations.models import build
from harness.accelerate import accelerate

CPU = torch.device("cpu")


def output_and_gradients(layer, x, bf16=False):
    x = x.clone().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        out = layer(x)
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out.dtype)
    return [out, *torch.autograd.grad(out, [x, *layer.parameters()], grad)]


def assert_same(stock, x, bf16, tolerance):
    tuned = copy.deepcopy(stock)
    assert accelerate(tuned, CPU) == "tuned"
    exact = output_and_gradients(stock.double(), x.double())
    for got, expected in zip(output_and_gradients(tuned, x, bf16), exact, strict=True):
        bound = tolerance * max(1.0, expected.abs().max().item())
        torch.testing.assert_close(got.double(), expected, rtol=0, atol=bound)


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-5), (True, 3e-2)], ids=["fp32", "bf16"])
def test_depthwise_over_random_shapes_strides_and_kernels(bf16, tolerance):
    draw = random.Random(0)
    torch.manual_seed(0)
    for _ in range(300):
        channels = draw.choice([2, 3, 16, 21, 40])
        kernel = [draw.choice([1, 3, 3, 5, 7, 9, 11])] * 2
        stride = [draw.choice([1, 1, 2, 2, 3])] * 2
        sides = [draw.choice([1, 2, 3, 4, 5, 7, 8, 13, 16, 35])] * 2
        if draw.random() < 0.3:
            kernel[1], stride[1], sides[1] = draw.choice([1, 3, 7]), 1, draw.randint(1, 40)
        padding = [size // 2 for size in kernel]
        layer = nn.Conv2d(
            channels, channels, kernel, stride, padding, groups=channels, bias=draw.random() < 0.5
        )
        layout = draw.choice([torch.channels_last, torch.contiguous_format])
        x = torch.randn(draw.randint(1, 5), channels, *sides).contiguous(memory_format=layout)
        assert_same(layer.to(memory_format=layout), x, bf16, tolerance)


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-5), (True, 3e-2)], ids=["fp32", "bf16"])
def test_pointwise_over_random_shapes(bf16, tolerance):
    draw = random.Random(0)
    torch.manual_seed(0)
    for _ in range(40):
        inputs, side = draw.randint(1, 40), draw.choice([1, 1, 2, 7])
        layer = nn.Conv2d(inputs, draw.randint(1, 40), 1, bias=draw.random() < 0.5)
        assert_same(layer, torch.randn(3, side, side, inputs).permute(0, 3, 1, 2), bf16, tolerance)


@pytest.mark.parametrize("name", ["convnext-step4", "convnext-kernel11", "convnext-step8"])
def test_a_whole_network_keeps_its_outputs_gradients_and_weight_names(name):
    torch.manual_seed(0)
    stock = build(catalogue.variant(name).model.scaled(0.125), classes=10).double()
    tuned = copy.deepcopy(stock)
    accelerate(tuned, CPU)
    x = torch.randn(4, 3, 37, 37, dtype=torch.float64)
    torch.testing.assert_close(output_and_gradients(tuned, x), output_and_gradients(stock, x))
    assert list(tuned.state_dict()) == list(stock.state_dict())


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(4, 4, 3, padding=1),
        nn.Conv2d(4, 4, 3, padding=0, groups=4),
        nn.Conv2d(4, 4, 3, padding=1, dilation=2, groups=4),
        nn.Conv2d(4, 4, 3, padding=1, groups=4, padding_mode="reflect"),
        nn.Conv2d(4, 8, 3, padding=1, groups=4),
        nn.Conv2d(4, 4, 4, padding=2, groups=4),
        nn.Conv2d(4, 4, 1, stride=2),
        type("Subclass", (nn.Conv2d,), {})(4, 4, 3, padding=1, groups=4),
    ],
    ids=str,
)
def test_other_convolutions_are_left_alone(layer):
    assert accelerate(layer, CPU) == "stock"


@pytest.mark.parametrize("groups", [1, 4])
def test_plain_layout_stays_plain(groups):
    layer = nn.Conv2d(4, 4, 1, groups=groups)
    accelerate(layer, CPU)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(torch.zeros(2, 4, 3, 3)).is_contiguous()


@pytest.mark.parametrize("name", ["cvt-13", "swin-tiny", "vit-small"])
def test_a_transformer_in_bf16_stays_near_its_exact_outputs_and_gradients(name):
    torch.manual_seed(0)
    stock = build(catalogue.variant(name).model.scaled(0.125, window=4), 10, 32).eval()
    assert_same(stock, torch.randn(4, 3, 32, 32), bf16=True, tolerance=0.1)

"""The tuned kernels compute what the model's own code says, however that changes."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from ablations import catalogue, protocols
from ablations.models import build
from ablations.models.convnet import Block, ConvNet
from ablations.models.layers import ChannelNorm, LayerScale
from ablations.models.transformer import DotProduct, TransformerBlock
from harness.accelerate import accelerate, discard
from harness.accelerate.cpu.wiring import Call, Sum, read
from tests.oracle import assert_same, everything, maps, shaken, tuned_nodes

NUMBA = ["numba"]
FACTOR = 2


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def network(name):
    spec = catalogue.variant(name).model.scaled(0.125, window=4)
    if "swin" not in name:
        spec = spec.model_copy(update={"depths": (1, 2)})
    recipe = protocols.protocol("quick").recipes["modern"].model_copy(update={"drop_path": 0.3})
    return shaken(build(spec, 10, 32, recipe))


def pair(stock):
    accelerate(tuned := copy.deepcopy(stock), NUMBA)
    return stock, tuned


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=2e-3, atol=2e-4)


def minus(self, x):
    return self.act(self.shortcut(x) - self.drop_path(self.scale(self.branch(x))))


def scale_last(self, x):
    return self.scale(self.act(self.drop_path(self.branch(x)) + self.shortcut(x)))


def post_norm(self, x):
    x = self.norm1(x + self.drop(self.attention(x)))
    return self.norm2(x + self.drop(self.mlp(x)))


def doubled_values(self, query, key, value, bias=None):
    return functional.scaled_dot_product_attention(query, key, 2 * value, bias)


@pytest.mark.parametrize(
    ("name", "kind", "forward"),
    [
        ("convnext-step8", Block, minus),
        ("convnext-step4", Block, scale_last),
        ("convnext-step8", LayerScale, lambda self, x: x * self.gamma[:, None, None].tanh()),
        ("convnext-step8", ChannelNorm, lambda self, x: x * self.weight[:, None, None]),
        ("convnext-step8", ConvNet, lambda self, x: self.head(self.stage2(self.stem(x)))),
        ("convnext-step8", nn.GELU, lambda self, x: x.tanh()),
        ("swin-tiny", TransformerBlock, post_norm),
        ("swin-tiny", DotProduct, doubled_values),
    ],
)
def test_a_forward_that_is_patched_even_late_is_what_runs(monkeypatch, name, kind, forward):
    (stock, tuned), x = pair(network(name)), maps(4, 3, 32, 32)
    before = everything(copy.deepcopy(tuned), x)["output"]
    monkeypatch.setattr(kind, "forward", forward)
    found = []
    for model in (tuned, stock):
        torch.manual_seed(2)
        out = model(x)
        assert bool(tuned_nodes(out)) == (model is tuned)
        out.square().mean().backward()
        found.append([out, *(parameter.grad for parameter in model.parameters())])
    assert not torch.allclose(found[0][0], before, atol=1e-5)
    assert_close(*found)


def test_the_wiring_of_the_built_in_blocks_is_readable():
    branch = (Call("branch"), Call("scale"), Call("drop_path"))
    assert read(Block.forward) == (Sum((Call("shortcut"),), branch), Call("act"))
    assert [type(operation) for operation in read(TransformerBlock.forward)] == [Sum, Sum]


def keeps(self, x):
    self.last = x
    return self.a(x)


def drops_a_result(self, x):
    self.a(x)
    return self.b(x)


def out_of_turn(self, x):
    first = self.a(x)
    return self.b(x) + first


def in_place(self, x):
    x += self.a(x)
    return x


@pytest.mark.parametrize(
    "forward",
    [
        *(minus, keeps, drops_a_result, out_of_turn, in_place),
        lambda self, x: self.a(x) if self.training else x,
        lambda self, x: x if self.a is None else self.a(x),
        lambda self, x: self.a(x) * FACTOR,
        lambda self, x: self.a(x, x),
        lambda self, x: self.layers[0](x),
        lambda self, x: (self.a(x), x),
    ],
)
def test_a_forward_that_does_more_than_wire_layers_is_not_read(forward):
    assert read(forward) is None


def test_a_users_layer_in_a_block_leaves_the_rest_tuned():
    block, x = network("convnext-step8").stage1.block1, maps(4, 12, 8, 8)
    assert tuned_nodes(assert_same(copy.deepcopy(block), x, NUMBA)(x)) == ["_Fused"]
    layers = list(block.branch)
    block.branch = nn.Sequential(*layers[:-1], nn.Softsign(), layers[-1])
    assert tuned_nodes(assert_same(block, x, NUMBA)(x)) == ["_Fused"] * 3


@pytest.mark.parametrize("bf16", [False, True], ids=["fp32", "bf16"])
@pytest.mark.parametrize("name", ["convnext-step8", "convnext-step4", "resnet50", "swin-tiny"])
def test_blocks_in_one_node_give_what_the_check_sees_block_by_block(name, bf16):
    (apart, together), x = pair(network(name)), maps(4, 3, 32, 32)
    accelerate(apart, NUMBA)
    for module in apart.modules():
        if isinstance(module, Block | TransformerBlock):
            module.register_forward_hook(lambda *_: None)
    found, expected = everything(together, x, bf16), everything(apart, x, bf16)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    if name != "swin-tiny":
        assert len(tuned_nodes(found["output"])) < len(tuned_nodes(expected["output"]))


def test_frozen_blocks_are_left_out_of_the_backward_pass():
    _, stage = pair(network("convnext-step8").stage2[1:])
    stage.block1.requires_grad_(False)
    node = stage(maps(4, 24, 4, 4)).grad_fn
    saved = [tensor for tensor in node.saved_tensors if isinstance(tensor, nn.Parameter)]
    assert set(saved) == set(stage.block2.parameters())


@pytest.mark.parametrize(
    "branch",
    [nn.Conv2d(8, 8, 5), nn.Conv2d(8, 1, 1), nn.Identity(), nn.GELU(), nn.Linear(5, 5)],
    ids=str,
)
def test_a_sum_that_broadcasts_or_has_an_odd_branch(branch):
    block = network("convnext-step8").stage1.block1
    block.branch, block.scale = branch, nn.Identity()
    assert_same(nn.Sequential(nn.Conv2d(8, 8, 1), block), maps(4, 8, 5, 5), NUMBA)


class Standardised(nn.Module):
    def __init__(self, groups):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(8, 8, 3, groups=groups), nn.GELU())
        self.free = self.layers[0].weight
        del self.layers[0].weight

    def forward(self, x):
        self.layers[0].weight = self.free / self.free.std((1, 2, 3), keepdim=True)
        return self.layers(x)


class Reused(nn.Module):
    def __init__(self, groups):
        super().__init__()
        self.conv = nn.Conv2d(8, 8, 3, groups=groups)

    def forward(self, x):
        for stride, dilation in ((1, 1), (1, 3), (2, 1)):
            self.conv.stride = (stride, stride)
            self.conv.padding = self.conv.dilation = (dilation, dilation)
            x = self.conv(x)
        return x


@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize(("kind", "nodes"), [(Standardised, 1), (Reused, 2)])
def test_weights_and_attributes_are_read_at_each_call(kind, nodes, groups):
    x = maps(3, 8, 6, 6)
    assert tuned_nodes(assert_same(shaken(kind(groups)), x, NUMBA)(x)) == ["_Fused"] * nodes


def test_layers_and_weights_that_are_swapped_late_are_followed():
    (stock, tuned), x = pair(network("convnext-step8")), maps(4, 3, 32, 32)
    everything(tuned, x)
    for model in (stock, tuned):
        model.stage1.block1.scale.gamma = nn.Parameter(torch.full((12,), 3.0))
        model.stage2.block1.branch.act3 = nn.Tanh()
        model.stage2.block2.drop_path.drop_prob = 0.6
        model.stage2.block2.branch.register_forward_hook(lambda module, inputs, out: -out)
    assert_close(everything(tuned, x), everything(stock, x))


def checkpointed(reentrant):
    def run(model, x):
        for part in model:
            x = checkpoint(part, x, use_reentrant=reentrant)
        x.square().mean().backward()

    return run


def twice(model, x):
    out = model(x)
    out.square().mean().backward(retain_graph=True)
    out.sin().mean().backward()


def gradient_penalty(model, x):
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        loss = model(x).square().mean()
    (slope,) = torch.autograd.grad(loss, x, create_graph=True)
    (loss + slope.norm()).backward()


@pytest.mark.parametrize("name", ["convnext-step8", "convnext-step4", "resnet50", "swin-tiny"])
@pytest.mark.parametrize(
    "run",
    [checkpointed(True), checkpointed(False), twice, gradient_penalty],
    ids=["reentrant", "checkpoint", "twice", "penalty"],
)
def test_other_uses_of_autograd_give_stocks_result(name, run):
    x, found = maps(4, 3, 32, 32), []
    for model in pair(network(name)):
        torch.manual_seed(2)
        run(model, x.clone().requires_grad_())
        gradients = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
        found.append((gradients, dict(model.named_buffers())))
    (expected, stock_buffers), (gradients, buffers) = found
    assert (gradients - expected).norm() < 1e-3 * expected.norm()
    assert_close(buffers, stock_buffers)


def test_a_forward_that_the_model_gave_a_module_outlasts_tuning():
    model = nn.Sequential(nn.LayerNorm(4), nn.LayerNorm(4))
    model[1].forward = torch.zeros_like
    accelerate(model, NUMBA)
    assert not model(torch.randn(2, 4)).any()
    discard(model)
    assert ["forward" in vars(module) for module in model.modules()] == [False, False, True]

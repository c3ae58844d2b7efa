"""The check of the tuned kernels against stock, before a run."""

import logging
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from ablations import catalogue, protocols
from harness.accelerate import trial
from harness.accelerate.cpu import activation, batch_norm
from harness.model.networks import instantiate
from harness.model.runtime import Runtime
from harness.sweep import plan
from harness.train.distributed import SINGLE_PROCESS, World
from harness.train.micro_batches import MicroBatches

CPU = torch.device("cpu")
precisions = pytest.mark.parametrize("precision", ["fp32", "bf16"])


@pytest.fixture
def prepare(little_data, caplog):
    """Returns a function that builds a model, and gives it with a function that checks it."""
    caplog.set_level(logging.INFO, "harness")

    def build(name, precision="fp32", shallow=True, **recipe):
        variant = catalogue.variant(name)
        changes = {"recipe": variant.recipe | recipe}
        if shallow and name.startswith("convnext"):
            changes["model"] = variant.model.model_copy(update={"depths": (1, 1)})
        variant, protocol = variant.model_copy(update=changes), protocols.protocol("quick")
        inputs = plan.training_inputs(variant, protocol, little_data, precision, 0)
        model = instantiate(inputs.network, CPU, inputs.recipe).train()

        def speedups(kernels="tuned", world=SINGLE_PROCESS):
            micro_batches = MicroBatches(model, inputs, Runtime(CPU, precision, kernels), world)
            micro_batches.get_ready(0)
            return micro_batches.speedups

        return model, speedups

    return build


@pytest.mark.slow
@precisions
@pytest.mark.parametrize(
    "name",
    [v.name for v in catalogue.select(["convnext", "swin-tiny", "cvt-13", "vit-small"])],
)
def test_no_built_in_network_raises_a_false_alarm(prepare, name, precision):
    _, speedups = prepare(name, precision, shallow=False, drop_path=0.1, layer_scale_init=1e-6)
    assert speedups() == ("numba",)


@precisions
def test_a_tiny_layer_scale_hides_no_difference(prepare, monkeypatch, caplog, precision):
    monkeypatch.setattr(functional, "gelu", lambda x, approximate: x.tanh())
    model, speedups = prepare("convnext-step8", precision, layer_scale_init=1e-6)
    assert speedups() == ()
    assert "differ from stock in the output of stage" in caplog.text
    assert not any("forward" in vars(module) for module in model.modules())


@precisions
def test_one_wrong_gradient_is_found(prepare, monkeypatch, caplog, precision):
    def no_grad_bias(x, bias, right=activation.gelu):
        out, backward = right(x, bias)
        return out, lambda grad: (backward(grad)[0], torch.zeros_like(bias))

    monkeypatch.setattr(activation, "gelu", no_grad_bias)
    assert prepare("convnext-step8", precision)[1]() == ()
    assert "the gradient of stage1.block1.branch.to_hidden.bias" in caplog.text


def test_a_wrong_buffer_is_found(prepare, monkeypatch, caplog):
    def slower(x, means, squares, eps, momentum, *rest, right=batch_norm._combine):
        right(x, means, squares, eps, momentum / 2, *rest)

    monkeypatch.setattr(batch_norm, "_combine", slower)
    assert prepare("convnext-step4")[1]() == ()
    assert "differ from stock in the buffer" in caplog.text


RESTLESS = """
import random
import numpy as np
from torch import nn

class Restless(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.calls = 0
        self.body = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.BatchNorm2d(8), nn.Dropout(0.2))
        self.head = nn.Linear(8, num_classes)

    def forward(self, images):
        self.calls += 1
        factor = self.calls + random.random() + np.random.rand()
        return self.head(self.body(images).amax((2, 3))) * factor

def build(num_classes):
    return Restless(num_classes)
"""


def test_the_check_leaves_no_trace(prepare):
    Path("net.py").write_text(RESTLESS)
    model, speedups = prepare("net.py:build")

    def state():
        tensors = [*model.state_dict().values(), torch.get_rng_state()]
        generators = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
        return [tensor.tolist() for tensor in tensors], generators, model.calls

    before = state()
    assert speedups() == ("numba",)
    assert state() == before
    assert all(parameter.grad is None for parameter in model.parameters())


def test_a_model_that_cannot_be_built_apart_is_left_alone(prepare, monkeypatch, caplog):
    model, speedups = prepare("convnext-step8")
    before = model.stem[0].weight.clone()
    monkeypatch.setattr(trial, "instantiate", lambda *_: model)
    assert speedups() == ()
    assert torch.equal(model.stem[0].weight, before)
    assert "shares weights" in caplog.text


def test_a_model_that_is_not_the_one_checked_stays_stock(prepare, caplog):
    model, speedups = prepare("convnext-step8")
    model.append(torch.nn.Tanh())
    assert speedups() == ()
    assert "other layers" in caplog.text


def test_the_decision_does_not_depend_on_the_weights_that_a_run_resumes_with(prepare):
    model, speedups = prepare("convnext-step8")
    torch.nn.init.constant_(model.stem[0].weight, torch.nan)
    assert speedups() == ("numba",)


def test_an_objection_in_another_process_holds_for_all(prepare, caplog):
    class Outvoted(World):
        def all_reduce(self, tensor):
            return tensor + 1

    assert prepare("convnext-step8")[1](world=Outvoted()) == ()
    assert "in another process" in caplog.text


def test_stock_kernels_build_no_twin(prepare, monkeypatch):
    monkeypatch.setattr(trial, "instantiate", lambda *_: pytest.fail("A twin was built."))
    assert prepare("convnext-step8")[1](kernels="stock") == ()

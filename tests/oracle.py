"""Holds a tuned model to the same model on stock kernels in fp64."""

import copy

import torch

from harness.accelerate import accelerate


def everything(model, x, bf16=False):
    """Returns the output, every gradient and the buffers after one pass."""
    x = x.clone().requires_grad_()
    torch.manual_seed(2)
    with torch.autocast(x.device.type, torch.bfloat16, enabled=bf16):
        out = model(x)
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(out)
    names, parameters = zip(("input", x), *model.named_parameters(), strict=True)
    gradients = torch.autograd.grad(out, parameters, grad)
    return {
        "output": out,
        **dict(zip(names, gradients, strict=True)),
        **dict(model.named_buffers()),
    }


def assert_same(stock, x, speedups, bf16=False, tolerance=None):
    """Compares by each tensor's norm: a ReLU that rounds the other way moves a value by a lot."""
    tuned = copy.deepcopy(stock)
    accelerate(tuned, speedups)
    assert list(tuned.state_dict()) == list(stock.state_dict())
    got, exact = everything(tuned, x, bf16), everything(stock.double(), x.double())
    for name, expected in exact.items():
        found, expected = (
            t.double().nan_to_num(neginf=-9, nan=torch.nan) for t in (got[name], expected)
        )
        # A bias before BatchNorm has no gradient, and what is found is the rounding of a long sum.
        size = expected.norm() if expected.norm() > 1e-9 else got["output"].numel() ** 0.5
        bound = (tolerance or (3e-2 if bf16 else 2e-5)) * max(1.0, size)
        assert found.shape == expected.shape, name
        assert (found - expected).norm() <= bound, (name, stock, x.shape)
    return tuned


def tuned_nodes(output):
    """Returns the names of the CPU kernels' nodes in the graph that made `output`."""
    nodes, seen = [output.grad_fn], set()
    while nodes:
        if (node := nodes.pop()) and node not in seen:
            seen.add(node)
            nodes += [before for before, _ in node.next_functions]
    ours = ("_FusedBackward", "_AttentionBackward")
    return sorted(node.name().removesuffix("Backward") for node in seen if node.name() in ours)


def maps(*shape, device="cpu"):
    return torch.randn(shape, device=device).contiguous(memory_format=torch.channels_last)


def shaken(model):
    """Moves the vectors, since a weight of one or a bias of zero would hide a fault."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.2 * torch.randn_like(parameter)
    return model.to(memory_format=torch.channels_last)

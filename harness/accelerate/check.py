"""Holds a tuned model to the same model on stock kernels, over one forward and backward pass.

A deep network amplifies rounding until it looks like a fault. So wherever a module's output and
its gradient can be seen, the tuned pass compares them and then goes on from stock's values.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from operator import truediv
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from harness.core.machine import Precision


class Tolerance(NamedTuple):
    """Root-mean-square errors, as shares of the root mean square of stock's tensor."""

    values: float
    gradients: float  # wider, since a ReLU that rounds the other way changes a gradient whole
    floor: float  # of the largest gradient nearby, for one that is all rounding, as before a norm


TOLERANCES: dict[Precision, Tolerance] = {
    "fp32": Tolerance(values=1e-3, gradients=0.1, floor=1e-3),
    "bf16": Tolerance(values=0.1, gradients=0.5, floor=0.03),
}


class Recording:
    """All that one pass computes, by name. Given a reference, the pass is kept on its track."""

    def __init__(
        self, model: nn.Module, watched: Callable[[nn.Module], bool], reference: Recording | None
    ) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.block_of: dict[str, str] = {}  # for each parameter's gradient
        self._model, self._reference = model, reference
        self._calls: Counter[str] = Counter()
        self._blocks = {""}
        for name, module in model.named_modules():
            if not name or watched(module):
                module.register_forward_hook(partial(self._hook, name or "the model"))
                if any(module.children()):
                    self._blocks.add(name)

    def exchange(self, name: str, tensor: Tensor) -> Tensor:
        """Records a tensor, and returns the values to go on with."""
        self._calls[name] += 1
        name += f" (call {self._calls[name]})" * (self._calls[name] > 1)
        self.tensors[name] = tensor.detach().clone()
        other = self._reference.tensors.get(name) if self._reference else None
        if other is None or other.shape != tensor.shape:
            return tensor.clone()
        return torch.empty_like(tensor).copy_(other)

    def finish(self) -> None:
        """Records the buffers and the parameters' gradients, and lets go of the model."""
        self.tensors |= {f"the buffer {name}": b for name, b in self._model.named_buffers()}
        for name, parameter in self._model.named_parameters():
            if parameter.grad is not None:
                key = f"the gradient of {name}"
                self.tensors[key] = parameter.grad.to_dense()
                while name not in self._blocks:
                    name = name.rpartition(".")[0]
                self.block_of[key] = name
        del self._model

    def _hook(self, name: str, module: nn.Module, inputs: Any, output: Any) -> Any:
        if type(output) is Tensor and output.is_floating_point():
            return _Exchange.apply(output, self, f"the output of {name}")
        return output


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, recording: Recording, name: str) -> Tensor:
        ctx.recording, ctx.name = recording, name
        return recording.exchange(name, tensor)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _Exchange.apply(grad, ctx.recording, f"the gradient at {ctx.name}"), None, None


def errors(stock: Recording, tuned: Recording, tolerance: Tolerance) -> Iterator[tuple[str, float]]:
    """Yields each tensor's name and its error as a share of what is allowed, in order of making."""
    alike = {
        name: torch.where(found == expected, 0, found.float() - expected.float())
        for name, expected in stock.tensors.items()
        if (found := tuned.tensors.get(name)) is not None and found.shape == expected.shape
    }
    sizes, differences = _rms(stock.tensors), _rms(alike)
    largest: dict[str | None, float] = {}
    for name, block in stock.block_of.items():
        largest[block] = max(largest.get(block, 0.0), sizes[name])
    for name in stock.tensors | tuned.tensors:
        if not (difference := differences.get(name, torch.inf)):
            yield name, 0.0
        elif name not in alike or not stock.tensors[name].is_floating_point():
            yield name, torch.inf
        else:
            share = tolerance.gradients if name.startswith("the gradient") else tolerance.values
            allowed = share * sizes[name] + tolerance.floor * largest.get(
                stock.block_of.get(name), 0
            )
            yield name, difference / allowed if allowed else torch.inf


def shake(model: nn.Module) -> None:
    """Moves every parameter, so that no zero or tiny initial scale hides the layers before it."""
    with torch.no_grad():
        for parameter in model.parameters():
            if not (parameter.is_floating_point() and parameter.numel()):
                continue
            fan_in = parameter.numel() // len(parameter) if parameter.ndim > 1 else 1
            low, high = (0.25, 0.75) if fan_in == 1 else (-(fan_in**-0.5), fan_in**-0.5)
            # A prime number of draws, repeated, which is far quicker than one for each value.
            draws = parameter.new_empty(min(parameter.numel(), 10007)).uniform_(low, high)
            noise = draws.repeat(-(-parameter.numel() // len(draws)))[: parameter.numel()]
            parameter.add_(noise.view(parameter.shape))


def _rms(tensors: dict[str, Tensor]) -> dict[str, float]:
    """Returns each one's root mean square, with one wait for the device."""
    norms = torch.stack([torch.linalg.vector_norm(t.detach().float()) for t in tensors.values()])
    sizes = (max(1, tensor.numel()) ** 0.5 for tensor in tensors.values())
    return dict(zip(tensors, map(truediv, norms.tolist(), sizes, strict=False), strict=True))

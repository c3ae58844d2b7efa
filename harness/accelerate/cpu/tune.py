"""Finds the runs of layers in a model that links cover, and makes each one node for autograd."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from ablations.models.convnet import ConvNet
from ablations.models.transformer import DotProduct, TransformerBlock
from harness.accelerate.cpu.attention import attend
from harness.accelerate.cpu.coverage import (
    continues,
    covers_second_half,
    is_untouched,
    still_covered,
    takes_maps,
)
from harness.accelerate.cpu.jit import use_torchs_threads
from harness.accelerate.cpu.links import Link, linked, residual

Forward = Callable[[Tensor], Tensor]


def tune(model: nn.Module) -> None:
    use_torchs_threads()
    for module, forward in tuned_forwards(model).items():
        module.forward = forward


def tuned_forwards(model: nn.Module) -> dict[nn.Module, Callable[..., Tensor]]:
    found = {module: _forward(module) for module in model.modules() if is_untouched(module)}
    return {module: forward for module, forward in found.items() if forward}


def _forward(module: Any) -> Callable[..., Tensor] | None:
    kind = type(module)
    if kind is DotProduct:
        return partial(attend, module)
    if kind in (nn.Sequential, ConvNet):
        parts = list(_parts(list(module)))
        return partial(_in_turn, parts) if any(isinstance(p, _Run) for p in parts) else None
    if kind is TransformerBlock and covers_second_half(module):
        branch = linked([module.norm2, module.mlp])
        half = residual(linked([]), branch, None, module.drop[1], relu=False)
        return partial(_transformer, module, list(module.modules()), half)
    return _Run([module], partial(kind.forward, module)) if _gains([module]) else None


def _gains(run: list[nn.Module]) -> bool:
    """A linear layer alone is no faster than stock."""
    return continues([], run[0]) and (len(run) > 1 or type(run[0]) is not nn.Linear)


def _parts(layers: list[nn.Module]) -> Iterator[Forward]:
    while layers:
        run = layers[:1]
        while continues([], run[0]) and len(run) < len(layers) and continues(run, layers[len(run)]):
            run.append(layers[len(run)])
        yield _Run(run, partial(_in_turn, run)) if _gains(run) else run[0]
        layers = layers[len(run) :]


def _in_turn(
    parts: Sequence[Forward], input: Tensor
) -> Tensor:  # torch's name, for calls by keyword
    for part in parts:
        input = part(input)
    return input


def _transformer(
    block: TransformerBlock, modules: list[nn.Module], second_half: Link, x: Tensor
) -> Tensor:
    if not still_covered(modules):
        return TransformerBlock.forward(block, x)
    x = x + block.drop(block.attention(block.norm1(x)))
    return _Node.apply(x, second_half, *second_half.parameters)


class _Run:
    def __init__(self, layers: Sequence[nn.Module], otherwise: Forward) -> None:
        self._otherwise, self._maps, self._link = otherwise, takes_maps(layers), linked(layers)
        self._modules = [module for layer in layers for module in layer.modules()]

    def __call__(self, input: Tensor) -> Tensor:
        if not self._applies(input):
            return self._otherwise(input)
        x = input.permute(0, 2, 3, 1) if self._maps else input
        out = _Node.apply(x, self._link, *self._link.parameters)
        return out.permute(0, 3, 1, 2) if self._maps else out

    def _applies(self, x: Tensor) -> bool:
        """Scoring stays on stock kernels, and so does a model that needs the plain layout."""
        if not still_covered(self._modules):
            return False
        if x.dtype not in (torch.float32, torch.bfloat16) or x.numel() <= 1:
            return False
        if self._maps:
            last = x.is_contiguous(memory_format=torch.channels_last)
            return last and x.shape[1] > 1  # with one channel, the layouts look alike
        return True


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, link: Link, *_: Tensor | None) -> Tensor:
        out, ctx.step = link.function(x.contiguous())
        return out.detach()  # as a view, it could not be changed in place

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_input, *grad_parameters = ctx.step(grad.contiguous())
        del ctx.step
        needed = zip([grad_input, None, *grad_parameters], ctx.needs_input_grad, strict=True)
        return tuple(gradient if wanted else None for gradient, wanted in needed)

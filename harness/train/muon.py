"""Muon for the hidden matrices, and AdamW for all other parameters."""

from collections import defaultdict
from operator import itemgetter
from typing import Any

import torch
from timm.optim.muon import zeropower_via_newtonschulz
from torch import Tensor, nn

_MOMENTUM = 0.95
_NEWTON_SCHULZ_STEPS, _COEFFICIENTS = 5, [(3.4445, -4.775, 2.0315)]


def hidden_matrices(model: nn.Module) -> set[nn.Parameter]:
    """Returns the weights of linear layers and dense convolutions, but not the first and last."""
    layers = (m for m in model.modules() if isinstance(m, nn.Linear | nn.Conv2d))
    weights = [layer.weight for layer in layers if getattr(layer, "groups", 1) == 1]
    return {weight for weight in weights[1:-1] if isinstance(weight, nn.Parameter)}


class Muon(torch.optim.AdamW):
    """Steps the groups marked `orthogonal` along their orthogonalised momentum.

    That step is scaled to AdamW's usual size, so one learning rate and weight decay serve both.
    timm's own Muon takes matrices one by one and always in bf16, which is slow on a CPU.
    """

    def __init__(self, *arguments: Any, dtype: torch.dtype, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        gradients: dict[Tensor, Tensor] = {}
        for group in filter(itemgetter("orthogonal"), self.param_groups):
            if own := {each: each.grad for each in group["params"] if each.grad is not None}:
                self._step_matrices(own, group["lr"], group["weight_decay"])
                gradients |= own
        for weight in gradients:
            weight.grad = None  # so that AdamW passes it by
        super().step()
        for weight, gradient in gradients.items():
            weight.grad = gradient

    def _step_matrices(self, gradients: dict[Tensor, Tensor], rate: Any, decay: float) -> None:
        """`rate` is a number, or in a CUDA graph a tensor."""
        weights = list(gradients)
        for weight in weights:
            if "momentum" not in self.state[weight]:
                self.state[weight] = {"momentum": torch.zeros_like(weight), "step": torch.zeros(())}
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, list(gradients.values()), 1 - _MOMENTUM)
        steps = torch._foreach_lerp(list(gradients.values()), momenta, _MOMENTUM)
        alike: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for matrix in map(_matrix, steps):
            alike[matrix.shape].append(matrix)
        for shape, matrices in alike.items():
            found = zeropower_via_newtonschulz(
                torch.stack(matrices), _NEWTON_SCHULZ_STEPS, _COEFFICIENTS, dtype=self._dtype
            )
            scaled = found.to(steps[0].dtype).mul_(rate * (0.2 * max(shape) ** 0.5))
            torch._foreach_copy_(matrices, scaled.unbind())
        torch._foreach_mul_(weights, 1 - rate * decay)
        torch._foreach_sub_(weights, steps)


def _matrix(weight: Tensor) -> Tensor:
    """Views a weight as a row for each output. The order of its columns makes no difference."""
    return (weight if weight.is_contiguous() else weight.movedim(1, -1)).view(len(weight), -1)

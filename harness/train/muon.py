"""Muon for the hidden matrices, and AdamW for all other parameters."""

from collections import defaultdict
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
        for group in self.param_groups:
            alike: dict[torch.Size, list[Tensor]] = defaultdict(list)
            for weight in group["params"] if group["orthogonal"] else ():
                if weight.grad is not None:
                    alike[weight.shape].append(weight)
            for weights in alike.values():
                self._step_alike(weights, float(group["lr"]), group["weight_decay"])
        super().step()

    def _step_alike(self, weights: list[Tensor], rate: float, decay: float) -> None:
        """Takes the gradients away, so that AdamW passes these weights by."""
        gradients: list[Any] = [weight.grad for weight in weights]
        for weight in weights:
            if "momentum" not in self.state[weight]:
                self.state[weight] = {"momentum": torch.zeros_like(weight), "step": torch.zeros(())}
            weight.grad = None
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        nesterov = torch._foreach_lerp(gradients, momenta, _MOMENTUM)
        matrices = torch.stack([each.flatten(1) for each in nesterov])
        steps = zeropower_via_newtonschulz(
            matrices, _NEWTON_SCHULZ_STEPS, _COEFFICIENTS, dtype=self._dtype
        )
        size = 0.2 * max(matrices.shape[1:]) ** 0.5
        torch._foreach_mul_(weights, 1 - rate * decay)
        for weight, step in zip(weights, steps, strict=True):
            weight.add_(step.reshape(weight.shape), alpha=-rate * size)

"""Backward passes that the kernels cannot do: stock operators run again and are differentiated."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def needs_replay() -> bool:
    """Returns whether this backward pass has `create_graph` or `retain_graph`."""
    return torch.is_grad_enabled() or torch._C._autograd._get_current_graph_task_keep_graph()


def replayed_gradients(
    stock: Callable[..., Tensor],
    inputs: Sequence[Tensor | None],
    needed: Sequence[bool],
    grad_output: Tensor,
) -> list[Tensor | None]:
    """Returns the gradients of `stock(*inputs)`, computed in fp32, for the inputs that need one."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Views, so that a weight that is used twice gets each use's share once.
        own = [None if x is None else x.view_as(x).float() for x in inputs]
        wanted = [x for x, needs in zip(own, needed, strict=True) if needs and x is not None]
        found = iter(
            torch.autograd.grad(stock(*own), wanted, grad_output.float(), create_graph=create_graph)
        )
    return [next(found) if needs else None for needs in needed]

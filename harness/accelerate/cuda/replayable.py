"""Finds what a pass does on the host, which a CUDA graph would skip. An edited block's may."""

import pickle
import random
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from harness.accelerate.trial import TrainingPass, trial_images, twin_of
from harness.core.inputs import TrainingInputs
from harness.model.runtime import Runtime

_NEED_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def side_effect(
    model: nn.Module, inputs: TrainingInputs, runtime: Runtime, run: TrainingPass
) -> str | None:
    """Returns why the model must not be captured, or None if it can be."""
    with twin_of(model, inputs, runtime) as twin:
        before, host_work = _host_state(twin), _HostWork()  # type: ignore[no-untyped-call]
        with host_work:
            run(twin, trial_images(inputs))
        if host_work.seen:
            return "The forward pass computes on the host"
        if _host_state(twin) != before:
            return "The forward pass changes an attribute, or draws random numbers on the host"
    return None


class _HostWork(TorchDispatchMode):
    seen = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        tensors = [each for each in tree_leaves((args, result)) if isinstance(each, Tensor)]
        if func == torch.ops.aten.index.Tensor:  # only a mask's result has a size to be read
            needs_values = any(each.dtype == torch.bool for each in tensors)
        else:
            needs_values = not _NEED_VALUES.isdisjoint(func.tags)
        is_copy = func in (torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default)
        crosses = is_copy and not all(each.is_cuda for each in tensors)
        on_gpu, draws = (
            any(t.is_cuda for t in tensors),
            torch.Tag.nondeterministic_seeded in func.tags,
        )
        self.seen |= (needs_values or crosses) if on_gpu else draws
        return result


def _host_state(model: nn.Module) -> list[object]:
    """Lists Python's and NumPy's random states, and what each attribute of each module is."""
    numpy_state = pickle.dumps(np.random.get_state())
    state: list[object] = [random.getstate(), numpy_state]
    for module in model.modules():
        for value in (*vars(module).values(), *module.buffers(recurse=False)):
            length = len(value) if isinstance(value, list | dict) else 0
            state.append(value if isinstance(value, int | float) else (id(value), length))
    return state

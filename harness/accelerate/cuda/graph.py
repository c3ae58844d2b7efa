"""A micro-batch and the optimizer's step as CUDA graphs, which the host launches in one call each.

A replay takes its random numbers from the generator's present seed, as the kernels would one by
one. Capturing executes nothing, so the kernels must have run before.
"""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness.data.batches import Batch


class Graphs:
    """The graphs of one run. The gradients add up in fixed tensors, which the step clears."""

    def __init__(
        self, model: nn.Module, run: Callable[[Batch], Tensor], example: Batch, classes: int
    ) -> None:
        """Captures `run`, a forward and backward pass."""
        device = example.images.device
        self._batch = Batch(example.images, example.images.new_zeros(len(example.images), classes))
        current = torch.cuda.current_stream(device)
        is_default = current == torch.cuda.default_stream(device)  # which cannot be captured
        self._stream = torch.cuda.Stream(device) if is_default else current
        self._graphs: list[torch.cuda.CUDAGraph] = []
        sums = {each: torch.zeros_like(each) for each in model.parameters() if each.requires_grad}

        def add_gradients() -> None:
            self._loss = run(self._batch)
            made = {each: each.grad for each in sums if each.grad is not None}
            self._gradients = [sums[each] for each in made]
            torch._foreach_add_(self._gradients, list(made.values()))
            for each in made:
                each.grad = sums[each]

        self._pass = self._capture(add_gradients)
        self._step: torch.cuda.CUDAGraph | None = None

    def add_gradients(self, batch: Batch) -> Tensor:
        """Replays the pass on a batch. The loss that it returns holds until the next call."""
        images, labels = self._batch
        images.copy_(batch.images)
        mixed = batch.labels.ndim == 2
        labels.copy_(batch.labels if mixed else functional.one_hot(batch.labels, labels.shape[1]))
        self._pass.replay()
        return self._loss

    def step(self, optimizer: torch.optim.Optimizer, rates: list[float]) -> None:
        """Steps each group at its rate. The first step is eager, and makes any missing state."""
        groups = optimizer.param_groups

        def update() -> None:
            optimizer.step()
            torch._foreach_zero_(self._gradients)

        if self._step is None:
            for group in groups:
                group.update(lr=self._loss.new_empty(()), capturable=True)
        for group, rate in zip(groups, rates, strict=True):
            group["lr"].fill_(rate)
        if self._step is None:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*capturable=True")
                update()
            self._step = self._capture(update)
        else:
            self._step.replay()

    def close(self) -> None:
        """Frees the graphs now. Later, that could free a workspace that the next run's use."""
        torch.cuda.current_stream(self._loss.device).synchronize()
        for graph in self._graphs:
            graph.reset()

    def _capture(self, work: Callable[[], None]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        # Other threads may wait for their streams or decode images meanwhile.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            work()
        self._graphs.append(graph)
        return graph

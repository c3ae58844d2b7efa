"""A forward and backward pass as one CUDA graph, so that the host launches it in one call.

The optimizer stays outside, and so reads a new learning rate at each step. A replay takes its
random numbers from the generator's present seed, as the kernels would one by one.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness.data.batches import Batch


class CapturedPass:
    def __init__(
        self, model: nn.Module, run: Callable[[Batch], Tensor], example: Batch, classes: int
    ) -> None:
        """Captures `run`. That executes nothing, so its kernels must have been built before."""
        example = Batch(example.images, example.images.new_zeros(len(example.images), classes))
        self._batch, self._parameters = example, list(model.parameters())
        self._gradients = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._graph = torch.cuda.CUDAGraph()
        self._attach()  # so that the graph adds to them, as a step of several passes needs
        stream = torch.cuda.Stream(example.images.device)
        with torch.cuda.graph(self._graph, stream=stream):
            self._loss = run(example)
        model.zero_grad()

    def __call__(self, batch: Batch) -> Tensor:
        """Replays the graph on a batch. The loss that it returns holds until the next call."""
        if self._parameters[0].grad is None:
            torch._foreach_zero_(self._gradients)
            self._attach()
        images, labels = self._batch
        images.copy_(batch.images)
        mixed = batch.labels.ndim == 2
        labels.copy_(batch.labels if mixed else functional.one_hot(batch.labels, labels.shape[1]))
        self._graph.replay()
        return self._loss

    def _attach(self) -> None:
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient

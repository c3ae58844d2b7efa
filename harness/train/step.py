"""One training step: the same code for real training and for timing it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness.data.batches import Batch
from harness.runtime import Runtime


def train_step(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    batch: Batch,
    runtime: Runtime,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Returns the loss as a tensor, so that the host need not wait for the device."""
    with runtime.autocast():
        logits = model(batch.images)
    loss = functional.cross_entropy(logits.float(), batch.labels, label_smoothing=label_smoothing)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()

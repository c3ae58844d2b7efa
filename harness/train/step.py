"""The forward and backward pass: the same code for real training and for timing it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness.core.network import Network
from harness.data.batches import Batch
from harness.model.runtime import Runtime


def add_gradients(
    model: nn.Module,
    batch: Batch,
    runtime: Runtime,
    label_smoothing: float = 0.0,
    micro_batches: int = 1,
) -> Tensor:
    """One of a step's passes. Its part of the loss stays a tensor, so the host need not wait."""
    with runtime.autocast():
        logits = model(batch.images)
    loss = functional.cross_entropy(logits.float(), batch.labels, label_smoothing=label_smoothing)
    loss = loss / micro_batches
    loss.backward()
    return loss.detach()


def bare_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, batch: Batch, runtime: Runtime
) -> None:
    add_gradients(model, batch, runtime)
    optimizer.step()
    optimizer.zero_grad()


def random_batch(network: Network, batch_size: int, device: torch.device) -> Batch:
    side = network.image_size
    images = torch.randn(batch_size, side, side, 3, device=device).permute(0, 3, 1, 2)
    return Batch(images, torch.randint(network.classes, (batch_size,), device=device))

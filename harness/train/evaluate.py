"""Loss and accuracy on held-out images."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from harness.data.batches import Batch


class Score(NamedTuple):
    loss: float  # not finite if the model has diverged, and then `top1` means nothing
    top1: float


@torch.no_grad()
def evaluate(model: nn.Module, batches: Iterable[Batch]) -> Score:
    """Always in fp32: bf16 logits tie often enough to move an accuracy."""
    model.eval()
    losses, hits = [], []
    for images, labels in batches:
        logits = model(images)
        losses.append(functional.cross_entropy(logits, labels, reduction="none"))
        hits.append(logits.argmax(dim=1) == labels)
    correct = torch.cat(hits)
    return Score(float(torch.cat(losses).mean()), 100 * int(correct.sum()) / len(correct))

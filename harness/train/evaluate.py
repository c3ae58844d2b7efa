"""Loss and accuracy on held-out images."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from harness.data.batches import Batch
from harness.model.runtime import Runtime
from harness.train.distributed import SINGLE_PROCESS, World


class Score(NamedTuple):
    """If the loss is not finite, the model has diverged and the accuracies mean nothing."""

    loss: float
    images: int
    correct: int
    top5: float | None  # None unless there are more than five classes
    balanced_top1: float | None  # the mean over classes; None if they are all the same size

    @property
    def top1(self) -> float:
        return 100 * self.correct / self.images


@torch.no_grad()
def evaluate(
    model: nn.Module,
    batches: Iterable[Batch],
    classes: int,
    runtime: Runtime,
    world: World = SINGLE_PROCESS,
) -> Score:
    """Always in fp32: bf16 logits tie often enough to move an accuracy."""
    world.broadcast_buffers(model.eval())
    found = [torch.zeros(0, 5, device=runtime.device)]  # a row for each image
    for images, labels in batches:
        logits = model(images)
        hits = logits.topk(min(5, classes)).indices == labels[:, None]
        loss = functional.cross_entropy(logits, labels, reduction="none")
        columns = [loss, torch.ones_like(loss), logits.argmax(dim=1) == labels, hits.any(dim=1)]
        found.append(torch.stack([column.float() for column in (labels, *columns)], dim=1))
    runtime.synchronise()
    rows = torch.cat(found).cpu().double()
    sums = rows.new_zeros(classes, 4).index_add_(0, rows[:, 0].long(), rows[:, 1:])
    world.all_reduce(sums)
    loss_sum, count, correct, in_top5 = sums.sum(dim=0).tolist()
    _, sizes, right, _ = sums[sums[:, 1] > 0].T
    return Score(
        loss=loss_sum / count,
        images=int(count),
        correct=int(correct),
        top5=100 * in_top5 / count if classes > 5 else None,
        balanced_top1=100 * float((right / sizes).mean()) if len(sizes.unique()) > 1 else None,
    )

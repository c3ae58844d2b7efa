"""Loss and accuracy on held-out images."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from harness.data.batches import Batch
from harness.model.runtime import Runtime
from harness.store.results import ByClass
from harness.train.distributed import SINGLE_PROCESS, World

MOST_CONFUSIONS = 100  # which is all of them at ten classes


class Score(NamedTuple):
    """If the loss is not finite, the model has diverged and the accuracies mean nothing."""

    loss: float
    images: int
    correct: int
    top5: float | None  # None unless there are more than five classes
    balanced_top1: float | None  # the mean over classes; None if they are all the same size
    pairs: Counter[tuple[int, int]]  # this process's images, by true and predicted class

    @property
    def top1(self) -> float:
        return 100 * self.correct / self.images

    def by_class(self, names: Sequence[str], world: World = SINGLE_PROCESS) -> ByClass:
        """Counts each class's images and hits, and the commonest errors, over all processes."""
        pairs, images = (
            sum(world.all_gather(self.pairs), Counter[tuple[int, int]]()),
            [0] * len(names),
        )
        for (true, _), count in pairs.items():
            images[true] += count
        errors = sorted((-n, true, taken) for (true, taken), n in pairs.items() if true != taken)
        return ByClass(
            names=tuple(names),
            images=tuple(images),
            correct=tuple(pairs[each, each] for each in range(len(names))),
            confusions=tuple((true, taken, -n) for n, true, taken in errors[:MOST_CONFUSIONS]),
        )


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
    found = [torch.zeros(0, 6, device=runtime.device)]  # a row for each image
    for images, labels in batches:
        logits = model(images)
        hits = logits.topk(min(5, classes)).indices == labels[:, None]
        loss = functional.cross_entropy(logits, labels, reduction="none")
        taken = logits.argmax(dim=1)
        columns = [labels, taken, loss, torch.ones_like(loss), taken == labels, hits.any(dim=1)]
        found.append(torch.stack([column.float() for column in columns], dim=1))
    runtime.synchronise()
    rows = torch.cat(found).cpu().double()
    sums = rows.new_zeros(classes, 4).index_add_(0, rows[:, 0].long(), rows[:, 2:])
    world.all_reduce(sums)
    loss_sum, count, correct, in_top5 = sums.sum(dim=0).tolist()
    _, sizes, right, _ = sums[sums[:, 1] > 0].T
    return Score(
        loss=loss_sum / count,
        images=int(count),
        correct=int(correct),
        top5=100 * in_top5 / count if classes > 5 else None,
        balanced_top1=100 * float((right / sizes).mean()) if len(sizes.unique()) > 1 else None,
        pairs=Counter((true, taken) for true, taken in rows[:, :2].long().tolist()),
    )

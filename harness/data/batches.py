"""Normalised batches in channels-last, for training and for scoring."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from harness.core.inputs import TrainingInputs
from harness.core.preprocessing import Preprocessing, squeezes
from harness.data import augment
from harness.data.augment.patches import erase, mix
from harness.data.dataset import Split
from harness.data.feeds import feed
from harness.data.normalise import normaliser
from harness.data.transfer import to_device

# On a GPU, augmenting one small batch would be hundreds of launches with little to do in each.
_PIXELS_AT_ONCE = {"cpu": 0, "cuda": 2**23}

_MicroBatch = tuple[list[int], augment.Draws]  # with the key of its step's random numbers


class Batch(NamedTuple):
    images: Tensor
    labels: Tensor  # class numbers, or probabilities once images are mixed


class Shard(NamedTuple):
    """Which of how many processes this is."""

    rank: int = 0
    size: int = 1


class Batches:
    def __init__(
        self,
        split: Split,
        training: bool,
        view: Preprocessing,
        device: torch.device,
        progress: bool = False,
    ) -> None:
        self._target = device
        if device.type == "mps":  # which lacks some of the augmentation's operators
            device = torch.device("cpu")
        self._split, self._view, self._device = split, view, device
        self._feed = feed(split, training, view, device, progress)
        self._normalise = normaliser(view, device)

    def shuffled(
        self, inputs: TrainingInputs, epoch: int, first_step: int, shard: Shard
    ) -> Iterator[Batch]:
        """Yields this process's micro-batches, step by step. A last, partial step is dropped."""
        side, count = self._view.image_size, inputs.device_batch
        together = max(1, _PIXELS_AT_ONCE[self._device.type] // (count * side**2))
        micro_batches = self._draws(inputs, epoch, first_step, shard)
        ahead, behind = itertools.tee(_in_groups(micro_batches, together))
        cropped = self._feed((joined.positions, joined.crops) for joined, _ in ahead)
        for pixels, (joined, group) in zip(cropped, behind, strict=True):
            normal = self._normalise(augment.distort(pixels, joined, self._view.interpolation))
            for images, (key, draws) in zip(normal.split(count), group, strict=True):
                images = erase(images, draws.erased, np.random.default_rng(key))
                labels = to_device(self._split.labels[draws.positions], self._device)
                images, labels = mix(images, labels, draws.mix, draws.cut, inputs.network.classes)
                yield self._batch(images, labels)

    def in_order(self, batch_size: int, shard: Shard) -> Iterator[Batch]:
        """Yields batches to score. Between them, the processes see each image exactly once."""
        mine = np.arange(shard.rank, len(self._split), shard.size)
        pieces = [mine[start : start + batch_size] for start in range(0, len(mine), batch_size)]
        for pixels, positions in zip(self._feed([(p, None) for p in pieces]), pieces, strict=True):
            labels = to_device(self._split.labels[positions], self._device)
            yield self._batch(self._normalise(pixels), labels)

    def _draws(
        self, inputs: TrainingInputs, epoch: int, first_step: int, shard: Shard
    ) -> Iterator[_MicroBatch]:
        order = np.random.default_rng([inputs.seed, epoch]).permutation(len(self._split))
        batch, part = inputs.batch_size, inputs.device_batch
        for step in range(first_step, inputs.steps_per_epoch):
            positions = order[step * batch : (step + 1) * batch]
            facts, key = self._split.facts[positions], [inputs.seed, epoch, step + 1]
            aspects = facts["width"] / facts["height"]
            if squeezes(inputs.conditions, inputs.data):
                aspects = np.ones(len(positions))
            # Drawn for the whole step, so that how it is shared out changes nothing.
            draws = augment.draw(inputs.recipe, key, positions, aspects, self._view.image_size)
            for start in range(shard.rank * part, batch, shard.size * part):
                yield key, draws.part(start, part)

    def _batch(self, images: Tensor, labels: Tensor) -> Batch:
        images = images.contiguous(memory_format=torch.channels_last)
        return Batch(images.to(self._target), labels.to(self._target))


def _in_groups(
    micro_batches: Iterator[_MicroBatch], size: int
) -> Iterator[tuple[augment.Draws, Sequence[_MicroBatch]]]:
    for group in itertools.batched(micro_batches, size, strict=False):
        fields = zip(*(draws for _, draws in group), strict=True)
        yield augment.Draws._make(map(np.concatenate, fields)), group

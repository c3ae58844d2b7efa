"""Normalised batches in channels-last, for training and for scoring."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from harness.data import augment
from harness.data.augment.patches import erase, mix
from harness.data.dataset import Split
from harness.data.feeds import feed
from harness.data.preprocessing import Preprocessing
from harness.records import TrainingInputs


class Batch(NamedTuple):
    images: Tensor
    labels: Tensor  # class numbers, or probabilities once images are mixed


class Share(NamedTuple):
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
        self._split, self._view, self._device = split, view, device
        self._feed = feed(split, training, view, device, progress)
        self._mean, self._std = (
            255 * torch.tensor(values, device=device)[:, None, None]
            for values in (view.mean, view.std)
        )

    def shuffled(
        self, inputs: TrainingInputs, epoch: int, first_step: int, share: Share
    ) -> Iterator[Batch]:
        """This process's forward passes, step by step. A last, partial step is dropped."""
        ahead, behind = itertools.tee(self._draws(inputs, epoch, first_step, share))
        cropped = self._feed((draws.positions, draws.crops) for _, draws in ahead)
        for pixels, (key, draws) in zip(cropped, behind, strict=True):
            images = self._normalise(augment.distort(pixels, draws, self._view.interpolation))
            images = erase(images, draws.erased, np.random.default_rng(key))
            labels = torch.as_tensor(self._split.labels[draws.positions], device=self._device)
            images, labels = mix(images, labels, draws.mix, draws.cut, inputs.network.classes)
            yield Batch(images.contiguous(memory_format=torch.channels_last), labels)

    def in_order(self, batch_size: int, share: Share) -> Iterator[Batch]:
        """Between them, the processes see each image exactly once."""
        mine = np.arange(share.rank, len(self._split), share.size)
        pieces = [mine[start : start + batch_size] for start in range(0, len(mine), batch_size)]
        for pixels, positions in zip(self._feed([(p, None) for p in pieces]), pieces, strict=True):
            labels = torch.as_tensor(self._split.labels[positions], device=self._device)
            yield Batch(self._normalise(pixels), labels)

    def _draws(
        self, inputs: TrainingInputs, epoch: int, first_step: int, share: Share
    ) -> Iterator[tuple[list[int], augment.Draws]]:
        order = np.random.default_rng([inputs.seed, epoch]).permutation(len(self._split))
        batch, part = inputs.batch_size, inputs.device_batch
        for step in range(first_step, inputs.steps_per_epoch):
            positions = order[step * batch : (step + 1) * batch]
            facts, key = self._split.facts[positions], [inputs.seed, epoch, step + 1]
            aspects = facts["width"] / facts["height"]
            # Drawn for the whole step, so that how it is shared out changes nothing.
            draws = augment.draw(inputs.recipe, key, positions, aspects, self._view.image_size)
            for start in range(share.rank * part, batch, share.size * part):
                yield key, draws.part(start, part)

    def _normalise(self, pixels: Tensor) -> Tensor:
        return pixels.sub_(self._mean).div_(self._std)

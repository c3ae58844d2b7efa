"""Batches cut from a data set that stays on the device."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ablations.specs.recipe import Recipe
from harness.data.crops import apply_crops, draw_crops, whole_images
from harness.data.dataset import Dataset, Split


class Batch(NamedTuple):
    images: Tensor
    labels: Tensor


class Batches:
    """Normalised three-channel images, in channels-last."""

    def __init__(
        self, data: Dataset, image_size: int, batch_size: int, device: torch.device
    ) -> None:
        self.image_size = image_size
        self.batch_size = batch_size
        self.device = device
        self.steps_per_epoch = len(data.train) // batch_size
        self._train, self._test = self._resident(data.train), self._resident(data.test)
        self._mean, self._deviation = (
            torch.tensor(values, device=device)[:, None, None] for values in data.channel_statistics
        )

    def train(self, recipe: Recipe, seed: int, epoch: int) -> Iterator[Batch]:
        """Whole batches only. The draws depend on the seed and the epoch, never on the model."""
        random = np.random.default_rng([seed, epoch])
        count = len(self._train.labels)
        order = torch.as_tensor(random.permutation(count), device=self.device)
        maps = torch.as_tensor(draw_crops(random, count, recipe), device=self.device)
        for chosen in order.split(self.batch_size)[: self.steps_per_epoch]:
            images = self._prepare(self._train.images[chosen], maps[chosen])
            yield Batch(images, self._train.labels[chosen])

    def test(self) -> Iterator[Batch]:
        """Every test image once, resized and not augmented."""
        pieces = (part.split(self.batch_size) for part in self._test)
        for images, labels in zip(*pieces, strict=True):
            yield Batch(self._prepare(images, whole_images(len(images), self.device)), labels)

    def _resident(self, split: Split) -> Batch:
        images = torch.as_tensor(split.images, device=self.device)
        return Batch(images, torch.as_tensor(split.labels, device=self.device))

    def _prepare(self, pixels: Tensor, maps: Tensor) -> Tensor:
        images = apply_crops(pixels.permute(0, 3, 1, 2).float(), maps, self.image_size)
        images = (images - self._mean) / self._deviation
        return images.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)

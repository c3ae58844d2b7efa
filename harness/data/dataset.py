"""A decoded data set, held in memory."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from harness.records import DataInfo


@dataclass(frozen=True, eq=False)
class Split:
    images: NDArray[np.uint8]  # (image, row, column, channel), with 1 or 3 channels
    labels: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    classes: tuple[str, ...]
    train: Split
    test: Split

    @cached_property
    def info(self) -> DataInfo:
        content = hashlib.sha256()
        for split in (self.train, self.test):
            content.update(repr(split.images.shape).encode())
            content.update(np.ascontiguousarray(split.images).data)
            content.update(split.labels.astype("<i8").data)
        return DataInfo(
            name=self.name,
            fingerprint=content.hexdigest()[:16],
            train_images=len(self.train),
            test_images=len(self.test),
        )

    @cached_property
    def channel_statistics(self) -> tuple[list[float], list[float]]:
        """Mean and standard deviation of each channel of the training images, from 0 to 255."""
        channels = np.moveaxis(self.train.images, -1, 0)
        counts = np.stack([np.bincount(channel.ravel(), minlength=256) for channel in channels])
        shares, levels = counts / counts.sum(axis=1, keepdims=True), np.arange(256)
        mean = shares @ levels
        deviation = np.sqrt(np.maximum(shares @ levels**2 - mean**2, 1))
        return mean.tolist(), deviation.tolist()

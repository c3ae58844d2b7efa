"""A data set whose images have been checked, with one class map and a held-out split."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from harness.core.inputs import DataInfo
from harness.data.images import Images


@dataclass(frozen=True, eq=False)
class Split:
    """Some of a source's images. Every array has one entry for each of them."""

    images: Images
    indices: NDArray[np.int64]  # into `images`
    labels: NDArray[np.int64]
    facts: NDArray[np.void]  # see survey.FACTS

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, chosen: NDArray[np.bool_] | NDArray[np.int64] | slice) -> Split:
        return replace(
            self, indices=self.indices[chosen], labels=self.labels[chosen], facts=self.facts[chosen]
        )

    def name(self, position: int) -> str:
        return self.images.name(int(self.indices[position]))

    @cached_property
    def fingerprint(self) -> str:
        """Of the content, the labels and their order. No path or time goes into it."""
        columns = (self.facts["content"], self.facts["width"], self.labels.astype("<i8"))
        return hashlib.sha256(b"".join(column.tobytes() for column in columns)).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    classes: tuple[str, ...]
    train: Split
    test: Split

    @cached_property
    def info(self) -> DataInfo:
        both = f"{self.train.fingerprint}{self.test.fingerprint}"
        return DataInfo(
            fingerprint=hashlib.sha256(both.encode()).hexdigest()[:16],
            train_images=len(self.train),
            test_images=len(self.test),
        )

    @property
    def short_side(self) -> int:
        """Of the median training image."""
        return int(np.median(np.minimum(self.train.facts["width"], self.train.facts["height"])))

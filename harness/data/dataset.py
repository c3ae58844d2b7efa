"""A data set whose images have been checked, with one class map and a held-out split."""

import hashlib
from dataclasses import dataclass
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
    groups: NDArray[np.int64] | None = None  # its patient or video, or -1 for none

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, chosen: NDArray[np.bool_] | NDArray[np.int64] | slice) -> Split:
        groups = None if self.groups is None else self.groups[chosen]
        return Split(
            self.images, self.indices[chosen], self.labels[chosen], self.facts[chosen], groups
        )

    @cached_property
    def is_grouped(self) -> bool:
        """Whether any two images are of one group."""
        if self.groups is None:
            return False
        return bool(np.bincount(self.groups[self.groups >= 0]).max(initial=0) > 1)

    def name(self, position: int) -> str:
        return self.images.name(int(self.indices[position]))

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the content, the labels and their order. No path or time goes into it."""
        columns = (self.facts["content"], self.facts["width"], self.labels.astype("<i8"))
        return hashlib.sha256(b"".join(column.tobytes() for column in columns)).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    classes: tuple[str, ...]
    train: Split
    test: Split
    squeezed: bool = False  # decided for the whole source, so that a subset keeps it

    @cached_property
    def info(self) -> DataInfo:
        both = f"{self.train.fingerprint}{self.test.fingerprint}"
        return DataInfo(
            fingerprint=hashlib.sha256(both.encode()).hexdigest()[:16],
            train_images=len(self.train),
            test_images=len(self.test),
            squeezed=self.squeezed,
        )

    @property
    def short_side(self) -> int:
        """The short side of the median training image."""
        return int(np.median(np.minimum(self.train.facts["width"], self.train.facts["height"])))

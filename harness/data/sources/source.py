"""What every kind of source yields."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from harness.data.images import Images
from harness.data.sources.names import UNSPLIT


@dataclass(frozen=True, eq=False)
class Labelled:
    images: Images
    labels: NDArray[np.int64]  # positions in `classes`
    classes: tuple[str, ...]
    groups: NDArray[np.int64] | None = None  # see Split.groups


@dataclass(frozen=True, eq=False)
class Source:
    """`train` may be missing, and so may the held-out split. An unsplit source has only `whole`."""

    name: str
    train: Labelled | None = None
    test: Labelled | None = None
    whole: Labelled | None = None
    notes: list[str] = field(default_factory=list)


def choose_splits(found: Iterable[str], notes: list[str]) -> dict[str, str]:
    """Returns each field of `Source` with the split that fills it."""
    names = set(found)
    if {"val", "test"} <= names:
        notes.append("Scores are on the validation split; the test split is left alone.")
    roles = {"train": "train", "test": "val" if "val" in names else "test", "whole": UNSPLIT}
    return {role: split for role, split in roles.items() if split in names}


def distinct(names: list[str]) -> list[str]:
    """Adds their numbers to classes that share a name, as ImageNet's two cranes do."""
    counts = Counter(names)
    return [f"{name} ({n})" if counts[name] > 1 else name for n, name in enumerate(names)]

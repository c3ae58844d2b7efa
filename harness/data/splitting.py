"""Stratified splits that follow from the images' content, and so are the same on every run."""

import itertools
from dataclasses import replace
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from ablations.errors import HarnessError
from harness.data.dataset import Dataset, Split

HELD_OUT_SHARE = 0.2


def hold_out(split: Split) -> NDArray[np.bool_]:
    """Chooses a fifth of each class. Names and order do not move the choice."""
    return _by_unit(split) if split.is_grouped else _by_image(split)


def validation_split(dataset: Dataset) -> Dataset:
    """Cuts the training split 80/20, for choosing hyperparameters without the test split."""
    held_out = _by_unit(dataset.train)
    test = dataset.train.take(held_out)
    train, _ = without_copies(dataset.train.take(~held_out), test)
    if min(len(np.unique(side.labels)) for side in (train, test)) < 2:
        units = "groups of images" if dataset.train.is_grouped else "different images"
        raise HarnessError(
            f"{dataset.name} has too few training images to cut a validation split from."
            f" At least two classes need two {units} each."
        )
    return replace(dataset, train=train, test=test)


def without_copies(train: Split, test: Split) -> tuple[Split, list[tuple[str, str]]]:
    """Drops the training images that are also held out. Returns each one's name and its twin's."""
    held_out = {pixels: position for position, pixels in enumerate(test.facts["pixels"].tolist())}
    copied = np.isin(train.facts["pixels"], test.facts["pixels"])
    pairs = [
        (train.name(position), test.name(held_out[int(train.facts["pixels"][position])]))
        for position in np.flatnonzero(copied).tolist()
    ]
    return train.take(~copied), pairs


def _by_image(split: Split) -> NDArray[np.bool_]:
    """Holds out a share of each class's distinct images, with their copies in that class."""
    held_out = np.zeros(len(split), bool)
    order = np.argsort(split.labels, kind="stable")
    for members in np.split(order, np.cumsum(np.bincount(split.labels))):
        facts = split.facts[members]
        # The digests are as good as a seeded shuffle.
        shuffled = facts["pixels"][np.argsort(facts["content"])]
        distinct = list(dict.fromkeys(shuffled.tolist()))
        count = max(1, round(HELD_OUT_SHARE * len(distinct))) if len(distinct) > 1 else 0
        held_out[members] = np.isin(facts["pixels"], np.array(distinct[:count], np.uint64))
    return held_out


def _by_unit(split: Split) -> NDArray[np.bool_]:
    """Holds out whole units, each if it brings its classes nearer to their share."""
    units, totals = _units(split), np.bincount(split.labels).tolist()
    pairs, counts = np.unique(units * len(totals) + split.labels, return_counts=True)
    rows = np.stack([*np.divmod(pairs, max(1, len(totals))), counts], axis=1).tolist()
    contents = {
        unit: {label: count for _, label, count in members}
        for unit, members in itertools.groupby(rows, itemgetter(0))
    }
    held, chosen = [0] * len(totals), set[int]()

    def distance(label: int, added: int) -> float:
        return float(abs((held[label] + added) / totals[label] - HELD_OUT_SHARE))

    def take(unit: int) -> None:
        if all(held[label] + count < totals[label] for label, count in contents[unit].items()):
            chosen.add(unit)
            for label, count in contents[unit].items():
                held[label] += count

    for unit, content in contents.items():
        if sum(distance(label, n) - distance(label, 0) for label, n in content.items()) < 0:
            take(unit)
    # A class whose every unit is too large still gets its smallest.
    for unit in sorted(contents, key=lambda unit: sum(contents[unit].values())):
        if not all(held[label] for label in contents[unit]):
            take(unit)
    return np.isin(units, list(chosen))


def _units(split: Split) -> NDArray[np.int64]:
    """Numbers, in shuffled order, what stays together: a group, or else an image and its copies."""
    units = np.unique(split.facts["pixels"], return_inverse=True)[1]
    if split.groups is not None and split.is_grouped:
        units = np.where(split.groups < 0, units, len(split) + split.groups)
    found, units = np.unique(units, return_inverse=True)
    keys = np.zeros(len(found), np.uint64)
    np.add.at(keys, units, split.facts["content"])
    return keys.argsort(kind="stable").argsort()[units]

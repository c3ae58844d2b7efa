"""From a source to a data set, with all that is wrong or worth saying on the way."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ablations.errors import HarnessError
from harness.data.dataset import Dataset, Split
from harness.data.sources import read_source
from harness.data.sources.source import Labelled
from harness.data.splitting import HELD_OUT_SHARE, hold_out, without_copies
from harness.data.survey import survey

# A centre crop loses half of such an image. Among ordinary photos, about one in fifty is one.
_ELONGATED_ASPECT = 1.75  # so that 16:9 counts, and photos of 3:2 do not
_ELONGATED_SHARE = 0.1

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Inspection:
    dataset: Dataset
    whole: Split | None  # every image, if the source has no split of its own
    unreadable: dict[str, str]  # the reason, by name
    copies: list[tuple[str, str]]  # a training image that is left out, and its held-out twin
    notes: list[str]
    training_notes: list[str]  # these do not bear on scoring existing weights

    def counts(self, split: Split) -> dict[str, int]:
        classes = self.dataset.classes
        return dict(
            zip(classes, np.bincount(split.labels, minlength=len(classes)).tolist(), strict=True)
        )

    def problems(self, training: bool = True) -> list[str]:
        """Returns what stops training, or only what stops scoring."""
        found = []
        if self.unreadable:
            lines = [f"  {name}: {reason}" for name, reason in self.unreadable.items()]
            more = [f"  and {len(lines) - 10} more, which `harness check-data` lists"] * (
                len(lines) > 10
            )
            found.append(
                "\n".join(["Replace or remove these unreadable images:", *lines[:10], *more])
            )
        return found + (self._training_problems() if training else [])

    def _training_problems(self) -> list[str]:
        data = self.dataset
        train, test = self.counts(data.train), self.counts(data.test)
        if not len(data.train):
            why = "each one is also held out" if self.copies else "it has no training split"
            return [f"{data.name} has nothing to train on: {why}. `harness eval` can still use it."]
        if len(present := [name for name in data.classes if train[name] + test[name]]) < 2:
            return [f"{data.name} has only the class {present[0]!r}. It takes two to classify."]
        if not len(data.test) and data.train.is_grouped:
            return [
                f"{data.name} has too few groups to hold any out. The images of one subfolder (a"
                " patient, a video) stay together, and each class needs two such groups. If the"
                " subfolders mean nothing, move the images out of them."
            ]
        if not len(data.test):
            return [f"{data.name} has too few images to hold any out. Each class needs two."]
        if unseen := [name for name in data.classes if test[name] and not train[name]]:
            return [
                f"These classes have no training images: {_some(unseen)}. Check their spelling."
            ]
        return []

    def require_usable(self, training: bool) -> None:
        for note in self.notes + self.training_notes * training:
            log.info("%s", note)
        if problems := self.problems(training):
            raise HarnessError("\n".join(problems))


def load(data: str, progress: bool = False, labels: str | Path | None = None) -> Dataset:
    """Returns the data set for training, or raises an error that says why it cannot be used."""
    found = inspect(data, progress, labels)
    found.require_usable(training=True)
    return found.dataset


def inspect(data: str, progress: bool = False, labels: str | Path | None = None) -> Inspection:
    """Reads and checks every image, and holds some out if the source does not."""
    source = read_source(data, labels)
    parts = [part for part in (source.train, source.whole, source.test) if part]
    classes = tuple(dict.fromkeys(name for part in parts for name in part.classes))
    unreadable: dict[str, str] = {}

    def checked(part: Labelled) -> Split:
        found = survey(part.images, progress)
        unreadable.update(found.unreadable)
        positions = {name: position for position, name in enumerate(classes)}
        numbers = np.array([positions[name] for name in part.classes], np.int64)[part.labels]
        every = Split(part.images, np.arange(len(numbers)), numbers, found.facts, part.groups)
        return every.take(found.facts["width"] > 0)

    first, *others = (checked(part) for part in parts)
    notes = []
    if others:
        train, test = first, others[0]
    elif source.test:
        train, test = first.take(slice(0)), first
    else:
        held_out = hold_out(first)
        train, test = first.take(~held_out), first.take(held_out)
        notes.append(
            f"{source.name} has no held-out split, so {HELD_OUT_SHARE:.0%} of each class is held"
            f" out ({len(test)} of {len(first)} images), the same ones on every run."
            + " Each subfolder or group (a patient, a video) stays on one side."
            * first.is_grouped
        )
    if squeezed := _are_elongated([first, *others]):
        notes.append(
            f"Many images are at least {_ELONGATED_ASPECT} times as long as they are broad, so all"
            " are squeezed to a square, not cropped to one, except under the `paper` protocol."
        )
    train, copies = without_copies(train, test)
    if copies:
        notes.append(
            f"{len(copies)} training images are identical to held-out ones, and are left out of"
            f" training. One is {copies[0][0]}, the same as {copies[0][1]}."
        )
    if len(test) and len(unscored := np.setdiff1d(train.labels, test.labels)):
        notes.append(f"No held-out images of: {_some([classes[label] for label in unscored])}.")
    dataset = Dataset(source.name, classes, train, test, squeezed)
    whole = None if source.test else first
    return Inspection(dataset, whole, unreadable, copies, list(source.notes), notes)


def _are_elongated(splits: list[Split]) -> bool:
    """Whether so many images are wide or tall that cropping would lose much of the data."""
    facts = np.concatenate([split.facts for split in splits])
    short, long = np.sort([facts["width"], facts["height"]], axis=0)
    return bool(len(facts) and (long >= _ELONGATED_ASPECT * short).mean() >= _ELONGATED_SHARE)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return ", ".join(map(repr, names[:10])) + more

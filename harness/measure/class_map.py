"""Finds the output of a saved head that stands for each of a data set's classes."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from timm.data import ImageNetInfo

from ablations.errors import HarnessError
from harness.data.dataset import Dataset, Split
from harness.model.weights import Weights

log = logging.getLogger(__name__)

_IMAGENETS = {1000: "imagenet-1k", 11821: "imagenet-12k", 21841: "imagenet-22k"}


def relabelled(split: Split, dataset: Dataset, weights: Weights, outputs: int) -> Split:
    """Returns the split with labels as the head numbers them. All outputs still compete."""
    names, known = dataset.classes, _known(dataset, weights, outputs)
    if strangers := [names[n] for n in np.unique(split.labels) if names[n] not in known]:
        raise HarnessError(
            f"{weights.source} does not know the class {strangers[0]!r}"
            f"{f', nor {len(strangers) - 1} others' if len(strangers) > 1 else ''}."
            f" Its classes have names such as {next(iter(known))!r}. Give --data with those names,"
            " or fine-tune with `harness run --pretrained`."
        )
    return replace(split, labels=np.array([known.get(name, -1) for name in names])[split.labels])


def _known(dataset: Dataset, weights: Weights, outputs: int) -> dict[str, int]:
    """Returns the output for each class name that the weights can be asked about."""
    classes = dataset.classes
    if saved := weights.provenance:
        # The very same data has the same labels, even if its classes have been renamed since.
        return _in_order(classes if saved.data == dataset.info else saved.classes)
    own = weights.classes if len(weights.classes) == outputs else ()
    if set(classes) <= set(own):
        return _in_order(own)
    if _are_numbers(classes) and not (own and _are_numbers(own)):
        return _by_number(classes, outputs, weights.source)
    if own and outputs != 1000:
        return _in_order(own)
    if outputs in _IMAGENETS:  # known by synset, whatever names the configuration gives
        return _in_order(ImageNetInfo(_IMAGENETS[outputs]).label_names())
    if outputs != len(classes):
        raise HarnessError(
            f"{weights.source} has {outputs} unnamed outputs for {len(classes)} classes."
        )
    log.warning("%s names no classes; assuming the data's order.", weights.source)
    return _in_order(classes)


def _by_number(classes: Sequence[str], outputs: int, source: str) -> dict[str, int]:
    """Returns each class's number as its output, where the head has an output of that number."""
    ascending = sorted(classes, key=int)
    if int(ascending[-1]) < outputs:
        log.info("The classes are named by numbers, so each stands for the output of that index.")
        return {name: int(name) for name in classes}
    # Names such as 1 to 5 have one order, whether a script sorted them as text or as numbers.
    if outputs == len(classes) and ascending == sorted(classes):
        log.warning("%s names no such classes; assuming the order of their numbers.", source)
        return _in_order(ascending)
    raise HarnessError(
        f"The classes are numbered {ascending[0]} to {ascending[-1]}, but the outputs of {source}"
        f" are numbered 0 to {outputs - 1}. Name each class by the index of its output."
    )


def _are_numbers(names: Sequence[str]) -> bool:
    return all(name.isdecimal() for name in names)


def _in_order(names: Sequence[str]) -> dict[str, int]:
    return {name: output for output, name in enumerate(names)}

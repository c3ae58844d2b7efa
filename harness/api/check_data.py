"""`check-data`: what is in a data set, and what is wrong with it."""

from pathlib import Path

from ablations import protocols
from ablations.specs.base import Frozen
from harness.api.arguments import checked
from harness.core.cache import using_cache
lazy from harness.data.inspection import inspect


class DataCheck(Frozen):
    """What `check-data` found. `run` refuses data with any problems, and prints the notes."""

    name: str
    fingerprint: str
    train: dict[str, int]  # images by class
    test: dict[str, int]
    short_side: int | None  # of the median training image
    protocol: str | None  # the one that `run` would choose
    unreadable: dict[str, str]  # the reason, by name
    copies: list[tuple[str, str]]  # a training image that is left out, and its held-out twin
    notes: list[str]
    problems: list[str]


@using_cache()
@checked
def check_data(
    data: str | Path, labels: str | Path | None = None, *, progress: bool = True
) -> DataCheck:
    """Counts a data set's images and finds its faults. `labels` names its label file."""
    found = inspect(str(data), progress, labels)
    dataset = found.dataset
    side = dataset.short_side if len(dataset.train) else None
    return DataCheck(
        name=dataset.name,
        fingerprint=dataset.info.fingerprint,
        train=found.counts(dataset.train),
        test=found.counts(dataset.test),
        short_side=side,
        protocol=protocols.protocol_for_images(side) if side else None,
        unreadable=found.unreadable,
        copies=found.copies,
        notes=found.notes + found.training_notes,
        problems=found.problems(),
    )

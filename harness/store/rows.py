"""Names, kept beside the measurements: the row that was asked for, and its resolved inputs."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pydantic import NonNegativeInt, PositiveFloat

from ablations.specs.base import Change, Frozen, Items, Percent
from ablations.specs.recipe import applicable
from ablations.specs.variant import Published, Variant, weights_file, weights_name
from harness.core.digest import digest, file_digest
from harness.core.inputs import TrainingInputs, definition
from harness.core.network import Network
from harness.core.probe import Probe
from harness.store.records import Record
from harness.store.results import Cost


def variant_digest(variant: Variant) -> str:
    """Digests a variant as its file defines it, under any protocol."""
    start = [] if variant.is_from_scratch else [weights_name(variant.weights)]
    model = variant.model
    return digest([model.identity(), getattr(model, "helpers", ""), variant.recipe, *start])


class Label(Frozen):
    """What a row is called and how it came about. It lets a report stand without the study file."""

    variant: str
    study: str
    position: int
    title: str
    target: Items[str]  # the words of `harness run` that name the variant
    options: Items[str]  # and those that give the setting
    data: str
    protocol_recipe: str  # a digest, which tells an edited protocol from its earlier self
    parent: str | None
    parent_definition: str | None  # see `definition`; the name may come to mean something else
    parent_probe: Probe | None = None
    changes: Items[Change]
    published: Items[Published]
    notes: Items[str]
    origin: str | None = None  # the variant's name before any --set or --match
    origin_digest: str | None = None  # see `variant_digest`
    factors: Items[tuple[str, str]] = ()  # each field that --set changed, and its value
    match: Items[str] = ()  # for a resized row: the cost, then the targets of its command
    tuned: bool = False  # whether the rows of its command got their own learning rates
    rate_given: bool = False  # whether the user set this row's
    majority_top1: Percent | None = None  # the score of always guessing the commonest class
    own_weights: bool = False  # whether its start is the variant's `weights`, and not --pretrained


class Setting(NamedTuple):
    """What the rows of one comparison share."""

    inputs: str
    finetuned: bool  # by --pretrained. A variant's own `weights` set no row apart.
    protocol_recipe: str
    tuned: bool


class Trial(Frozen):
    """One run of a search for the learning rate, scored on a slice of the training set."""

    learning_rate: PositiveFloat
    top1: Percent | None  # None if it diverged
    run: str  # its record's id


class Tuning(Frozen):
    recipe_rate: PositiveFloat  # the rate that the row would have had without it
    trials: Items[Trial]
    recipe_decay: float | None = None  # likewise its weight decay, if the tuned rate lowered that


class RowRecord(Record):
    """Its runs are those of its inputs at any seed whose probes agree with its own.

    It is the one kind that is replaced: `created` is when it last took its name.
    """

    FOLDER = "rows"

    inputs: TrainingInputs  # at seed 0, with any tuned rate
    label: Label
    probe: Probe
    network_probe: Probe | None  # format 1 had none
    cost: Cost | None
    tuning: Tuning | None = None
    trainable: NonNegativeInt | None = None  # counted only where it may not be all parameters

    @property
    def asked(self) -> TrainingInputs:
        """Its inputs before any tuning."""
        if not self.tuning:
            return self.inputs
        return self.inputs.at_rate(self.tuning.recipe_rate, self.tuning.recipe_decay)

    @property
    def definition(self) -> str:
        """What a child's `parent_definition` is, if this row is its parent."""
        start = self.inputs.initial_weights if self.label.own_weights else None
        return definition(self.inputs.network, self.asked.recipe, start)

    @property
    def trainable_params(self) -> int | None:
        if self.trainable is None and self.cost and not self.inputs.network.has_user_code:
            return self.cost.params
        return self.trainable

    @property
    def is_format1(self) -> bool:
        return self.network_probe is None

    def is_of(self, variant: Variant) -> bool:
        """Whether it was made from the variant as that is defined now."""
        if not self.is_format1:
            return self.label.origin_digest == variant_digest(variant) and self._has_start(variant)
        if self.label.factors:  # the variant before --set was not recorded
            return True
        network, conditions = self.inputs.network, self.inputs.conditions
        own = applicable(variant.recipe, conditions.base == "paper").items()
        return (
            Network.of(variant, conditions, network.classes).is_as_stored(network)
            and all(getattr(self.inputs.recipe, k) in (v, None) for k, v in own if k != "base")
            and [c.field for c in variant.changes()] == [c.field for c in self.label.changes]
        )

    def _has_start(self, variant: Variant) -> bool:
        """Whether the variant's file of weights, if it is at hand, is the one this row had."""
        start, place = self.inputs.initial_weights, Path(variant.weights or "")
        # A study's files are absolute, unlike its words and repositories.
        if start and place.is_absolute() and "weights" not in dict(self.label.factors):
            with suppress(OSError):
                path = weights_file(place)
                return _digest_at(path, path.stat().st_ctime_ns) == start.digest
        return True

    @property
    def setting(self) -> Setting:
        label = self.label
        finetuned = self.inputs.initial_weights is not None and not label.own_weights
        return Setting(self.inputs.shared_key, finetuned, label.protocol_recipe, label.tuned)


@lru_cache
def _digest_at(path: Path, changed_ns: int) -> str:
    """Digests a file once for each change, as all its rows ask."""
    return file_digest(path)


def row_id(label: Label, probe: Probe) -> str:
    """With the key, this names a row's file: a new title or parent replaces it, and an edit not."""
    setting = label.protocol_recipe, label.tuned
    return digest([label.study, label.variant, setting, probe.model_dump()])[:12]


class Names:
    """The stored rows, as one command adds to them."""

    def __init__(self, stored: Iterable[RowRecord]) -> None:
        self.stored = list(stored)
        self._related: dict[str, dict[str, RowRecord]] = defaultdict(dict)
        for row in self.stored:
            self._add(row)
        # A colleague's clock may be ahead of this one.
        later = (row.created + timedelta(microseconds=1) for row in self.stored)
        self._now = max([datetime.now(UTC), *later])

    def like(self, asked: TrainingInputs, probe: Probe) -> list[RowRecord]:
        """Returns the rows that asked for this experiment under any name, the latest first."""
        found = [row for row in self._related[asked.key].values() if probe.agrees(row.probe)]
        return sorted(found, key=lambda row: row.created, reverse=True)

    def latest(self, name: str, setting: Setting) -> RowRecord | None:
        rows = (row for row in self._related[name].values() if row.setting == setting)
        return max(rows, key=lambda row: row.created, default=None)

    def claim(self, row: RowRecord) -> RowRecord | None:
        """Returns what to store to make this the latest use of its name and of its experiment."""
        rivals = self._related[row.label.variant] | self._related[row.asked.key]
        old = rivals.get(row.file_name)
        if old and _content(old) == _content(row):
            same_setting = (each for each in rivals.values() if each.setting == row.setting)
            if all(rival.created <= old.created for rival in same_setting):
                return None
        self._add(row := row.model_copy(update={"created": self._now}))
        return row

    def _add(self, row: RowRecord) -> None:
        for handle in (row.label.variant, row.asked.key):
            self._related[handle][row.file_name] = row


def _content(row: RowRecord) -> str:
    return row.model_dump_json(exclude={"created"})

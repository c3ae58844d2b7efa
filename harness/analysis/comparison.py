"""Joins records into comparisons, so that only like is ever pooled with like."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ablations.catalogue import BUILT_IN
from ablations.specs.protocol import Conditions
from ablations.specs.recipe import Recipe
from ablations.specs.variant import Published, plain_figure
from harness.core.inputs import DataInfo, definition
from harness.core.machine import Bench, Precision
from harness.core.network import Network
from harness.store.records import CostRecord, Label, SpeedRecord, TrainingRecord
from harness.store.results import Cost


class Setting(NamedTuple):
    """What the accuracies of one comparison share."""

    conditions: Conditions
    data: DataInfo
    precision: Precision
    finetuned: bool
    protocol_recipe: str
    revision: int

    @classmethod
    def of(cls, run: TrainingRecord) -> Setting:
        inputs = run.inputs
        finetuned = inputs.initial_weights is not None
        return cls(
            inputs.conditions,
            inputs.data,
            inputs.precision,
            finetuned,
            run.label.protocol_recipe,
            run.revision,
        )


@dataclass(frozen=True)
class Row:
    """The seeds of one variant, with the cost of the very network that they trained."""

    name: str
    runs: tuple[TrainingRecord, ...]
    cost: Cost | None
    speed: SpeedRecord | None
    current: bool  # false if its name has come to mean something else

    @property
    def label(self) -> Label:
        return self.runs[-1].label

    @property
    def recipe(self) -> Recipe:
        return self.runs[-1].inputs.recipe

    @property
    def network(self) -> Network:
        return self.runs[-1].inputs.network

    @cached_property
    def definition(self) -> str:
        return definition(self.network, self.recipe)

    @property
    def identity(self) -> Hashable:
        """Two names for one network and recipe share their runs, which then count once."""
        return self.definition, self.runs[-1].inputs.initial_weights

    @property
    def published(self) -> Published | None:
        return plain_figure(self.label.published)

    @cached_property
    def scores(self) -> dict[int, float]:
        """Top-1 by seed, without the runs that diverged."""
        return {r.inputs.seed: r.result.top1 for r in self.runs if r.result.top1 is not None}

    @property
    def diverged(self) -> int:
        return len(self.runs) - len(self.scores)

    @property
    def top1(self) -> float | None:
        return self.mean("top1")

    def mean(self, accuracy: str) -> float | None:
        values = [run.result.accuracy(accuracy) for run in self.runs]
        present = [value for value in values if value is not None]
        return statistics.fmean(present) if present else None

    def costs(self) -> dict[str, Any]:
        """The figures that are the same for every seed. None is "not measured"."""
        cost, speed = self.cost, self.speed
        return {
            "params": cost.params if cost else None,
            "macs": cost.macs if cost else None,
            "images_per_s": speed.images_per_s if speed else None,
            "step_images_per_s": speed.step_images_per_s if speed else None,
            "noisy": speed.result.noisy if speed else None,
        }

    @property
    def top1_std(self) -> float | None:
        return statistics.stdev(self.scores.values()) if len(self.scores) > 1 else None

    @property
    def train_images_per_s(self) -> float | None:
        """The median of the runs that trained on the machine where the row was timed."""
        if self.speed is None:
            return None
        bench = self.speed.inputs.bench
        rates = [
            run.result.train_images_per_s
            for run in self.runs
            if (run.result.machine, run.result.mode.threads) == (bench.machine, bench.mode.threads)
            and run.result.processes == 1
        ]
        return statistics.median(rates) if rates else None


class Timings(NamedTuple):
    """Speeds that can be set side by side."""

    bench: Bench
    speeds: dict[Network, SpeedRecord]


@dataclass(frozen=True)
class Comparison:
    """Rows trained in one setting. Their own speeds all come from `bench`."""

    setting: Setting
    bench: Bench | None
    rows: tuple[Row, ...]
    timings: tuple[Timings, ...]  # every bench that has timed any of the rows
    heading: str | None = None  # where the usual one would not tell it from another

    def parent(self, row: Row) -> Row | None:
        """The row that is what the parent was when this one ran, whatever has its name now."""
        return self._by_definition.get((row.label.parent, row.label.parent_definition))

    @cached_property
    def _by_definition(self) -> dict[tuple[str | None, str | None], Row]:
        return {(row.label.variant, row.definition): row for row in reversed(self.rows)}

    @property
    def data_name(self) -> str:
        return self.rows[0].label.data

    @cached_property
    def usual_recipe(self) -> Recipe:
        counts = Counter(row.recipe for row in self.rows)
        return max(counts, key=lambda recipe: (counts[recipe], recipe.base == "modern"))


def comparisons(
    runs: Iterable[TrainingRecord], costs: Iterable[CostRecord], speeds: Iterable[SpeedRecord]
) -> list[Comparison]:
    """One for each setting, the one with the newest run first."""
    cost_of = {record.inputs: record.result for record in sorted(costs, key=lambda r: r.revision)}
    speeds_of = grouped(speeds, lambda record: record.inputs.network)
    groups = grouped(sorted(runs, key=lambda r: r.asked), Setting.of).items()
    newest_first = sorted(groups, key=lambda group: group[1][-1].asked, reverse=True)
    return [_compare(setting, members, cost_of, speeds_of) for setting, members in newest_first]


def by_bench(speeds: Iterable[SpeedRecord]) -> tuple[Timings, ...]:
    """The bench that covers most networks comes first, and of equals the latest."""
    benches = grouped(
        sorted(speeds, key=lambda r: r.created), lambda r: (r.inputs.bench, r.revision)
    )
    ranked = sorted(
        benches.values(), key=lambda each: (len({r.key for r in each}), each[-1].created)
    )
    return tuple(
        Timings(each[0].inputs.bench, {record.inputs.network: record for record in each})
        for each in reversed(ranked)
    )


def _compare(
    setting: Setting,
    runs: list[TrainingRecord],
    cost_of: dict[Network, Cost],
    speeds_of: dict[Network, list[SpeedRecord]],
) -> Comparison:
    networks = {run.inputs.network for run in runs}
    timings = by_bench(record for network in networks for record in speeds_of.get(network, []))
    as_trained = setting.conditions.device_batch, setting.precision
    own = [t for t in timings if (t.bench.batch_size, t.bench.mode.precision) == as_trained]
    speed_of = own[0].speeds if own else {}
    studies = grouped({(r.label.variant, r.label.study) for r in runs}, lambda pair: pair[0])

    def name_of(label: Label) -> str:
        shared = len(studies[label.variant]) > 1
        return f"{label.study}:{label.variant}" if shared else label.variant

    definitions = grouped(
        runs,
        lambda r: (name_of(r.label), r.inputs.network, r.inputs.recipe, r.inputs.initial_weights),
    )
    rows = []
    versions: Counter[str] = Counter()
    for (name, network, *_), members in sorted(
        definitions.items(), key=lambda item: item[1][-1].asked, reverse=True
    ):
        seeds = {run.inputs.seed: run for run in reversed(members)}  # a copied file is no new seed
        version = versions[name]
        versions[name] += 1
        rows.append(
            Row(
                name=f"{name}~{version}" if version else name,
                runs=tuple(reversed(seeds.values())),
                cost=cost_of.get(network),
                speed=speed_of.get(network),
                current=not version,
            )
        )
    order = {study: position for position, study in enumerate(BUILT_IN)}
    rows.sort(
        key=lambda r: (
            order.get(r.label.study, len(order)),
            r.label.study,
            r.label.position,
            r.name,
        )
    )
    return Comparison(setting, own[0].bench if own else None, tuple(rows), timings)


def grouped[Item, Key: Hashable](
    items: Iterable[Item], key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups

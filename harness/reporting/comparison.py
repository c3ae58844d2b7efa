"""Joins records into comparisons, so that only like is ever pooled with like."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from ablations.specs.protocol import Conditions
from ablations.specs.recipe import Recipe
from ablations.specs.variant import Published, plain_figure
from harness.records import (
    Bench,
    Cost,
    CostRecord,
    DataInfo,
    Label,
    Network,
    Precision,
    SpeedRecord,
    TrainingRecord,
)

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


class Setting(NamedTuple):
    """What the accuracies of one comparison share."""

    conditions: Conditions
    data: DataInfo
    precision: Precision
    finetuned: bool
    revision: int

    @classmethod
    def of(cls, run: TrainingRecord) -> "Setting":
        inputs = run.inputs
        finetuned = inputs.initial_weights is not None
        return cls(inputs.conditions, inputs.data, inputs.precision, finetuned, run.revision)


@dataclass(frozen=True)
class Row:
    """The seeds of one variant, with the cost of the very network that they trained."""

    name: str
    runs: tuple[TrainingRecord, ...]
    cost: Cost | None
    speed: SpeedRecord | None

    @property
    def label(self) -> Label:
        return self.runs[-1].label

    @property
    def recipe(self) -> Recipe:
        return self.runs[-1].inputs.recipe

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
        return statistics.fmean(self.scores.values()) if self.scores else None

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


@dataclass(frozen=True)
class Comparison:
    """Rows trained in one setting. Their throughputs all come from one bench."""

    setting: Setting
    bench: Bench | None
    rows: tuple[Row, ...]

    @property
    def data_name(self) -> str:
        return self.rows[0].label.data

    def parent(self, row: Row) -> Row | None:
        """An earlier definition of a variant is no step of the study, so it has none."""
        if row.name != row.label.variant:
            return None
        return next((other for other in self.rows if other.name == row.label.parent), None)

    def gain(self, row: Row) -> float | None:
        """Top-1 over the parent's, on the seeds that both have."""
        parent = self.parent(row)
        if parent is None or not (seeds := row.scores.keys() & parent.scores.keys()):
            return None
        return statistics.fmean(row.scores[seed] - parent.scores[seed] for seed in seeds)

    def published_gain(self, row: Row) -> float | None:
        parent = self.parent(row)
        if parent is None or parent.published is None or row.published is None:
            return None
        return row.published.top1 - parent.published.top1

    @cached_property
    def usual_recipe(self) -> Recipe:
        counts = Counter(row.recipe for row in self.rows)
        return max(counts, key=lambda recipe: (counts[recipe], recipe.base == "modern"))


def comparisons(
    runs: Iterable[TrainingRecord], costs: Iterable[CostRecord], speeds: Iterable[SpeedRecord]
) -> list[Comparison]:
    """One for each setting, the one with the newest run first."""
    cost_of = {record.inputs: record.result for record in sorted(costs, key=lambda r: r.revision)}
    by_bench = _grouped(
        sorted(speeds, key=lambda r: r.created), lambda r: (r.inputs.bench, r.revision)
    )
    timings = [{record.inputs.network: record for record in each} for each in by_bench.values()]
    groups = _grouped(sorted(runs, key=lambda r: r.created), Setting.of).items()
    newest_first = sorted(groups, key=lambda group: group[1][-1].created, reverse=True)
    return [_compare(setting, members, cost_of, timings) for setting, members in newest_first]


def _compare(
    setting: Setting,
    runs: list[TrainingRecord],
    cost_of: dict[Network, Cost],
    timings: list[dict[Network, SpeedRecord]],
) -> Comparison:
    speed_of = _best_timing(setting, {run.inputs.network for run in runs}, timings)
    definitions = _grouped(
        runs,
        lambda r: (r.label.variant, r.inputs.network, r.inputs.recipe, r.inputs.initial_weights),
    )
    rows = []
    versions: Counter[str] = Counter()
    # Where one name has stood for several definitions, the one that ran last keeps it.
    for (name, network, *_), members in sorted(
        definitions.items(), key=lambda item: item[1][-1].created, reverse=True
    ):
        seeds = {run.inputs.seed: run for run in members}  # a copied file is not another seed
        row = Row(name, tuple(seeds.values()), cost_of.get(network), speed_of.get(network))
        rows.append(replace(row, name=f"{name}~{versions[name]}") if versions[name] else row)
        versions[name] += 1
    rows.sort(key=lambda row: (row.label.study, row.label.position, row.name))
    bench = next((row.speed.inputs.bench for row in rows if row.speed), None)
    return Comparison(setting, bench, tuple(rows))


def _best_timing(
    setting: Setting, networks: set[Network], timings: list[dict[Network, SpeedRecord]]
) -> dict[Network, SpeedRecord]:
    """The bench at this batch and precision that covers most rows; of equals, the latest."""

    def suits(record: SpeedRecord) -> bool:
        bench = record.inputs.bench
        same_batch = bench.batch_size == setting.conditions.device_batch
        return same_batch and bench.mode.precision == setting.precision

    covers = [{n: each[n] for n in networks if n in each and suits(each[n])} for each in timings]
    return max(
        filter(None, covers),
        key=lambda cover: (len(cover), max(record.created for record in cover.values())),
        default={},
    )


def _grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups

"""What every table, figure and page is drawn from: some rows of one comparison, analysed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ablations.specs.base import Change
from ablations.specs.recipe import Recipe
from ablations.specs.variant import Published, Variant, plain_figure
from harness.analysis import statistics
from harness.analysis.comparison import Comparison
from harness.analysis.grids import Grid, grids
from harness.analysis.rows import Row
from harness.analysis.sittings import Sitting, sittings
from harness.analysis.statistics import Difference
from harness.analysis.studies import Pool, Studies
from harness.core.machine import Bench
from harness.core.network import Network
from harness.core.probe import Probe
from harness.reporting import wording
from harness.reporting.commands import commands
from harness.store.records import SpeedRecord
from harness.store.results import Cost


@dataclass(frozen=True)
class Entry:
    """One variant. In a published sheet, `top1` is the paper's and there is no `row`."""

    name: str
    title: str
    study: str
    parent: str | None
    changes: Sequence[Change]
    network: Network
    paper: Published | None
    cost: Cost | None
    top1: float | None
    top1_std: float | None
    row: Row | None = None
    speed: SpeedRecord | None = None
    against: str | None = None  # the parent, or the baseline that was asked for
    difference: Difference | None = None
    pool: Pool | None = None  # that the difference was judged in
    paper_difference: float | None = None

    @property
    def params(self) -> int | None:
        return self.cost.params if self.cost else None

    @property
    def macs(self) -> int | None:
        return self.cost.macs if self.cost else None

    @property
    def has_own_title(self) -> bool:
        """Whether its title says more than its name, which that of a grid's row does not."""
        return self.title != self.name and not (self.row and self.row.label.factors)

    @property
    def mark(self) -> str:
        """What follows its name wherever its accuracy is shown."""
        chance = wording.AT_CHANCE * bool(self.row and self.row.at_chance)
        return chance + wording.SAW_IMAGENET * bool(self.row and self.row.inputs.saw_imagenet)


@dataclass(frozen=True)
class Sheet:
    heading: str
    entries: Sequence[Entry]
    sittings: Sequence[Sitting]
    comparison: Comparison | None = None  # None for published figures
    bench: Bench | None = None  # of the sitting that the entries' speeds come from
    baseline: str | None = None
    grids: Sequence[Grid] = field(default_factory=list)
    keys: Sequence[str] = ()  # the columns that were asked for, if any

    @property
    def setting(self) -> str:
        """Its heading as a caption's sentence."""
        return f"Protocol {self.heading}" if self.comparison else self.heading

    def __repr__(self) -> str:
        return f"<Sheet of {len(self.entries)} rows, {self.heading}>"

    @property
    def rows(self) -> list[Row]:
        return [entry.row for entry in self.entries if entry.row]

    @property
    def tested(self) -> list[tuple[Entry, Difference]]:
        """The differences that have an interval, and so a verdict."""
        return [(e, e.difference) for e in self.entries if e.difference and e.difference.verdict]

    @property
    def speaks_to_papers(self) -> bool:
        return self.comparison is not None and self.comparison.conditions.base != "quick"

    @property
    def is_mostly_published(self) -> bool:
        return 2 * sum(entry.paper is not None for entry in self.entries) > len(self.entries)

    @cached_property
    def is_all_format1(self) -> bool:
        return all(row.record.is_format1 for row in self.rows)

    @cached_property
    def usual_recipe(self) -> Recipe:
        counts = Counter(row.recipe for row in self.rows)
        return max(counts, key=lambda recipe: (counts[recipe], recipe.base == "modern"))

    @cached_property
    def pareto_front(self) -> set[str]:
        """The variants that no other beats in both accuracy and MACs."""
        known = [
            (e.name, (e.macs, e.top1))
            for e in self.entries
            if e.macs is not None and e.top1 is not None
        ]
        front = statistics.pareto_front([point for _, point in known])
        return {name for (name, _), on_front in zip(known, front, strict=True) if on_front}

    @property
    def commands(self) -> list[str]:
        """Those that reproduce the rows."""
        return commands(self.rows)


def measured_sheet(
    comparison: Comparison,
    rows: Sequence[Row],
    speeds: Sequence[SpeedRecord],
    heading: str,
    baseline: Row | None = None,
    preferred: Bench | None = None,
) -> Sheet:
    """Sets the rows against their parents or a baseline. Speeds are `preferred`'s, if any."""
    timed = sittings({row.name: (row.network, row.record.network_probe) for row in rows}, speeds)
    as_trained = comparison.conditions.device_batch, comparison.latest.inputs.precision
    eager = [sitting for sitting in timed if sitting.bench.mode.runtime == "eager"]
    fitting = [s for s in eager if (s.bench.batch_size, s.bench.mode.precision) == as_trained]
    own = max(fitting, key=lambda sitting: sitting.bench == preferred, default=None)
    studies = Studies(comparison)

    def entry(row: Row) -> Entry:
        base = baseline or comparison.parent(row)
        base = base if base and base.experiment != row.experiment else None
        difference, pool = studies.difference(row, base) if base else (None, None)
        return Entry(
            name=row.name,
            title=row.label.title,
            study=row.label.study,
            parent=row.label.parent,
            changes=row.label.changes,
            network=row.network,
            paper=row.published,
            cost=row.record.cost,
            top1=row.top1,
            top1_std=row.top1_std,
            row=row,
            speed=own.speeds.get(row.name) if own else None,
            against=base.name if base else None,
            difference=difference,
            pool=pool,
            paper_difference=_gap(row.published, base.published if base else None),
        )

    return Sheet(
        heading=heading,
        entries=[entry(row) for row in rows],
        sittings=timed,
        comparison=comparison,
        bench=own.bench if own else None,
        baseline=baseline.name if baseline else None,
        grids=list(grids(rows, studies)),
    )


def published_sheet(
    counted: Sequence[tuple[Variant, Network, Cost, Probe | None]],
    speeds: Sequence[SpeedRecord],
    baseline: str | None,
) -> Sheet:
    """Joins the papers' accuracies with this project's counts, and any speeds at their scale."""
    papers = {variant.name: plain_figure(variant.published) for variant, *_ in counted}
    entries = []
    for variant, network, cost, _ in counted:
        paper, parent = papers[variant.name], variant.parent.name if variant.parent else None
        against = baseline or parent
        against = against if against in papers and against != variant.name else None
        entries.append(
            Entry(
                name=variant.name,
                title=variant.title,
                study=variant.study,
                parent=parent,
                changes=variant.changes(),
                network=network,
                paper=paper,
                cost=cost,
                top1=paper.top1 if paper else None,
                top1_std=paper.std if paper else None,
                against=against,
                paper_difference=_gap(paper, papers[against] if against else None),
            )
        )
    timed = sittings({v.name: (network, probe) for v, network, _, probe in counted}, speeds)
    return Sheet("Published accuracies: ImageNet-1k, 224 px", entries, timed, baseline=baseline)


def _gap(one: Published | None, other: Published | None) -> float | None:
    return round(one.top1 - other.top1, 6) if one and other else None

"""What every table, figure and page is drawn from: one comparison, analysed."""

import shlex
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field

from ablations.specs.base import Change
from ablations.specs.variant import Published, Variant, plain_figure
from harness.analysis import statistics
from harness.analysis.comparison import Comparison, Row, Timings, by_bench, grouped
from harness.analysis.statistics import Difference, Noise
from harness.core.network import Network
from harness.reporting import wording
from harness.store.records import CostRecord, SpeedRecord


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
    params: int | None
    macs: int | None
    top1: float | None
    top1_std: float | None
    row: Row | None = None
    against: str | None = None  # the parent, or the baseline that was asked for
    difference: Difference | None = None
    paper_difference: float | None = None


@dataclass(frozen=True)
class Sheet:
    heading: str
    entries: Sequence[Entry]
    timings: Sequence[Timings]
    caveats: Sequence[str]
    comparison: Comparison | None = None  # None for published figures
    noise: Noise | None = None
    baseline: str | None = None
    commands: Sequence[str] = field(default_factory=list)

    @property
    def tested(self) -> list[tuple[Entry, Difference]]:
        """The differences that have an interval, and so a verdict."""
        return [(e, e.difference) for e in self.entries if e.difference and e.difference.verdict]

    @property
    def speaks_to_papers(self) -> bool:
        return self.comparison is not None and self.comparison.setting.conditions.base != "quick"

    def pareto_front(self) -> set[str]:
        """The variants that no other beats in both accuracy and MACs."""
        known = [
            (e.name, (e.macs, e.top1))
            for e in self.entries
            if e.macs is not None and e.top1 is not None
        ]
        front = statistics.pareto_front([point for _, point in known])
        return {name for (name, _), on_front in zip(known, front, strict=True) if on_front}


def measured_sheet(
    comparison: Comparison, baseline: str | None = None, shown: Collection[str] | None = None
) -> Sheet:
    """All rows lend their spread. Those `shown` are set against their parents or a baseline."""
    # Twins, and rows that differ only in something that did nothing, are one piece of evidence.
    fullest = {
        row.identity: row for row in sorted(comparison.rows, key=lambda row: len(row.scores))
    }
    study = {evidence(row): row.scores for row in fullest.values()}
    noise = statistics.pooled_noise(study, comparison.setting.data.test_images)
    rows = {row.name: row for row in comparison.rows if shown is None or row.name in shown}
    bases = {}
    for name, row in rows.items():
        base = rows.get(baseline) if baseline else comparison.parent(row)
        if base and base.identity != row.identity:
            bases[name] = base
    testable = [
        n for n, base in bases.items() if len(rows[n].scores.keys() & base.scores.keys()) > 1
    ]

    def entry(row: Row) -> Entry:
        base, difference = bases.get(row.name), None
        if base:
            keys = [evidence(fullest[each.identity]) for each in (row, base)]
            difference = statistics.difference(row.scores, base.scores, keys, noise, len(testable))
        return Entry(
            name=row.name,
            title=row.label.title,
            study=row.label.study,
            parent=row.label.parent,
            changes=row.label.changes,
            network=row.network,
            paper=row.published,
            params=row.cost.params if row.cost else None,
            macs=row.cost.macs if row.cost else None,
            top1=row.top1,
            top1_std=row.top1_std,
            row=row,
            against=base.name if base else None,
            difference=difference,
            paper_difference=_gap(row.published, base.published if base else None),
        )

    return Sheet(
        heading=comparison.heading or wording.describe_setting(comparison),
        entries=[entry(row) for row in rows.values()],
        timings=comparison.timings,
        caveats=wording.caveats(comparison, list(rows.values())),
        comparison=comparison,
        noise=noise,
        baseline=baseline if baseline in rows else None,
        commands=_commands(list(rows.values())),
    )


def evidence(row: Row) -> Hashable:
    """Equal for two rows whose runs came out exactly alike."""
    ends = (run for run in row.runs if run.result.status == "ok")
    return frozenset(
        (run.inputs.seed, run.result.top1, run.result.epochs[-1].train_loss) for run in ends
    )


def published_sheet(
    counted: Sequence[tuple[Variant, CostRecord]],
    speeds: Sequence[SpeedRecord],
    baseline: str | None,
) -> Sheet:
    """The papers' accuracies with this project's counts, and any speeds timed at their scale."""
    papers = {variant.name: plain_figure(variant.published) for variant, _ in counted}
    entries = []
    for variant, cost in counted:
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
                network=cost.inputs,
                paper=paper,
                params=cost.result.params,
                macs=cost.result.macs,
                top1=paper.top1 if paper else None,
                top1_std=paper.std if paper else None,
                against=against,
                paper_difference=_gap(paper, papers[against] if against else None),
            )
        )
    networks = {entry.network for entry in entries}
    sources = sorted({paper.source.partition(",")[0] for paper in papers.values() if paper})
    return Sheet(
        heading="Published accuracies: ImageNet-1k, 224 px",
        entries=entries,
        timings=by_bench(record for record in speeds if record.inputs.network in networks),
        caveats=[
            f"Accuracies are the papers' ({', '.join(sources)}), each under its own recipe, with no"
            " pre-training and no EMA. Only the parameters and MACs are counted here.",
            *(f"{name}: {paper.note}" for name, paper in papers.items() if paper and paper.note),
            wording.MACS_MEANING,
        ],
        baseline=baseline,
    )


def _gap(one: Published | None, other: Published | None) -> float | None:
    return round(one.top1 - other.top1, 6) if one and other else None


def _commands(rows: list[Row]) -> list[str]:
    """Rows that were run with the same words share a command."""

    def rest(row: Row) -> tuple[str, ...]:
        seeds = 1 + max(run.inputs.seed for run in row.runs)
        return (*row.label.target[1:], *row.label.options, "--seeds", str(seeds))

    current = [row for row in rows if row.current]
    return [
        shlex.join(["harness", "run", *(row.label.target[0] for row in members), *words])
        for words, members in grouped(current, rest).items()
    ]

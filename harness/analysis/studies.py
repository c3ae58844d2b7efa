"""The evidence behind an interval: the stored runs of a study, whichever rows are shown."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from harness.analysis.comparison import Comparison, grouped
from harness.analysis.noise import Noise, fit_noise
from harness.analysis.rows import Row
from harness.analysis.statistics import Difference, contrast


class Study(NamedTuple):
    """A grid, or a study resized by --match, is a study of its own."""

    name: str
    factors: tuple[str, ...]
    match: tuple[str, ...]

    @classmethod
    def of(cls, row: Row) -> Study:
        label = row.label
        return cls(label.study, tuple(field for field, _ in label.factors), label.match[:1])


@dataclass(frozen=True, eq=False)
class Pool:
    """The rows of some studies and their parents, each distinct outcome once."""

    studies: tuple[Study, ...]
    noise: Noise
    comparisons: int  # as many as it takes to link all its rows

    def contrast(self, weights: Mapping[Row, float], comparisons: int = 0) -> Difference | None:
        merged: Counter[Hashable] = Counter()
        for row, weight in weights.items():
            merged[outcome(row)] += weight  # type: ignore[assignment]
        if all(abs(weight) < 1e-9 for weight in merged.values()):  # changes that did nothing
            seeds = len(next(iter(weights)).scores)
            return Difference(0.0, seeds, margin=0.0 if seeds > 1 else None) if seeds else None
        return contrast(merged, self.noise, comparisons or self.comparisons)


def outcome(row: Row) -> Hashable:
    """Equal for two rows whose runs came out exactly alike, which are one piece of evidence."""
    ends = (run for run in row.runs if run.result.status == "ok")
    return frozenset(
        (run.inputs.seed, run.result.top1, run.result.epochs[-1].train_loss) for run in ends
    )


class Studies:
    """The studies of one setting."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._rows = comparison, grouped(comparison.rows, Study.of)
        self._pools: dict[tuple[Study, ...], Pool] = {}

    def rows(self, study: Study) -> list[Row]:
        return self._rows[study]

    def difference(self, row: Row, base: Row) -> tuple[Difference | None, Pool]:
        """Sets a row against another. A step is judged in its own study, any other pair in both."""
        parent = self._comparison.parent
        steps = [a for a, b in ((row, base), (base, row)) if _same(parent(a), b)]
        pool = self.pool(map(Study.of, steps[:1] or (row, base)))
        return pool.contrast({row: 1, base: -1}), pool

    def pool(self, studies: Iterable[Study]) -> Pool:
        key = tuple(sorted(set(studies)))
        if key not in self._pools:
            rows = [row for study in key for row in self._rows[study]]
            rows += filter(None, list(map(self._comparison.parent, rows)))
            scores = {outcome(row): row.scores for row in rows}
            noise = fit_noise(scores, self._comparison.data.test_images)
            repeated = sum(len(each) > 1 for each in scores.values())
            self._pools[key] = Pool(key, noise, max(1, repeated - 1))
        return self._pools[key]


def _same(one: Row | None, other: Row) -> bool:
    return one is not None and one.experiment == other.experiment

"""Whether a difference is more than seed noise. docs/statistics.md gives the method."""

import math
import statistics
from bisect import bisect_left
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

lazy from scipy import special

from harness.analysis.noise import Noise as Noise
from harness.analysis.noise import Scores as Scores
from harness.analysis.noise import Spread
from harness.analysis.noise import fit_noise as fit_noise

ALPHA = 0.05
POWER = 0.8
MOST_SEEDS = 1000

_EXCESS_TAIL = 0.2  # how often chance alone makes a contrast's own variance count

Verdict = Literal["better", "worse", "unresolved"]


@dataclass(frozen=True)
class Difference:
    """A contrast in points of top-1, over the seeds that all of its rows have."""

    mean: float
    seeds: int
    margin: float | None = None  # half the interval; None with one seed
    detectable: float | None = None  # the smallest effect that would be found, at `POWER`
    seeds_needed: int | None = None  # to find an effect of this size; None past `MOST_SEEDS`

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.margin is None else (self.mean - self.margin, self.mean + self.margin)

    @property
    def verdict(self) -> Verdict | None:
        if self.margin is None:
            return None
        if abs(self.mean) <= self.margin:
            return "unresolved"
        return "better" if self.mean > 0 else "worse"


def contrast(
    weights: Mapping[Hashable, float], noise: Noise, comparisons: int
) -> Difference | None:
    """Estimates a weighted sum of rows, with an interval corrected for `comparisons` (Bonferroni).

    The weights sum to zero: a step is +1 and -1. Returns None if the rows share no seed, or if
    every weight is zero.
    """
    weights = {key: weight for key, weight in weights.items() if weight}
    if not abs(math.fsum(weights.values())) <= 1e-9 * math.fsum(map(abs, weights.values())):
        raise ValueError("The weights of a contrast must sum to zero.")
    rows = [(weight, noise.scores[key]) for key, weight in weights.items()]
    shared = set.intersection(*(set(scores) for _, scores in rows)) if rows else set()
    values = [math.fsum([weight * scores[seed] for weight, scores in rows]) for seed in shared]
    seeds = len(values)
    if seeds < 2:
        return Difference(values[0], 1) if values else None
    if comparisons < 1:
        raise ValueError("An interval is one comparison at least.")
    mean = math.fsum(values) / seeds
    own = Spread(math.fsum((value - mean) ** 2 for value in values) / (seeds - 1), seeds - 1)
    variance, degrees = _contrast_spread(weights, noise, own)
    level = 1 - ALPHA / (2 * comparisons)

    def quantile(probability: float, count: int) -> float:
        # Each further seed adds at least one degree of freedom.
        t = float(special.stdtrit(degrees + count - seeds, probability))
        return t * math.sqrt(variance / count)

    def detectable(count: int) -> float:
        return quantile(level, count) + quantile(POWER, count)

    counts = range(seeds, max(seeds, MOST_SEEDS) + 1)
    enough = bisect_left(counts, True, key=lambda count: detectable(count) <= abs(mean))
    return Difference(
        mean=mean,
        seeds=seeds,
        margin=quantile(level, seeds),
        detectable=detectable(seeds),
        seeds_needed=counts[enough] if enough < len(counts) else None,
    )


def _contrast_spread(weights: Mapping[Hashable, float], noise: Noise, own: Spread) -> Spread:
    """Returns a contrast's variance at one seed: its rows', or else its `own` over the seeds."""
    if not weights.keys() <= noise.spreads.keys():
        rounding = noise.rounding * math.fsum(weight**2 for weight in weights.values())
        return Spread(max(rounding, own.variance), own.degrees_of_freedom)
    rows = [(weight, noise.spreads[key]) for key, weight in weights.items()]
    variance, degrees = _satterthwaite(
        [Spread(weight**2 * row.variance, row.degrees_of_freedom) for weight, row in rows]
    )
    degrees = min(degrees, noise.degrees_of_freedom)
    # Rows that are alike can answer a seed alike, which shows only in the contrast's own spread.
    chance = float(special.chdtri(own.degrees_of_freedom, _EXCESS_TAIL)) / own.degrees_of_freedom
    excess = Spread(max(0, own.variance - chance * variance), own.degrees_of_freedom)
    total = _satterthwaite([Spread(variance, degrees), excess])
    degrees = min(degrees, total.degrees_of_freedom)
    return Spread(total.variance, max(degrees, own.degrees_of_freedom))


def _satterthwaite(parts: Sequence[Spread]) -> Spread:
    """Adds independent variances, and gives the sum its approximate degrees of freedom."""
    total = math.fsum(part.variance for part in parts)
    return Spread(total, total**2 / math.fsum(variance**2 / degrees for variance, degrees in parts))


def pareto_front(points: Sequence[tuple[float, float]]) -> list[bool]:
    """For each (cost, accuracy), whether no other point is as good in both and better in one."""
    best, front = -math.inf, set()
    for cost, accuracy in sorted(points, key=lambda point: (point[0], -point[1])):
        if accuracy > best:
            best = accuracy
            front.add((cost, accuracy))
    return [point in front for point in points]


def correlation(
    pairs: Sequence[tuple[float, float]], method: Literal["linear", "ranked"]
) -> float | None:
    """Returns Pearson's or Spearman's. None for under three pairs, or where a side is all ties."""
    # Means that are equal but for floating-point error are ties.
    sides = [[round(value, 9) for value in side] for side in zip(*pairs, strict=True)]
    if len(pairs) < 3 or any(len(set(side)) == 1 for side in sides):
        return None
    return statistics.correlation(sides[0], sides[1], method=method)

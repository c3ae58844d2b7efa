"""Whether a difference is more than seed noise. docs/statistics.md gives the method.

The model is top-1 = variant + seed + noise, with one noise variance for the whole study.
"""

import math
from bisect import bisect_left
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

lazy import numpy as np
lazy from numpy.typing import NDArray
lazy from scipy import special, stats

ALPHA = 0.05
POWER = 0.8
MOST_SEEDS = 1000

_UNUSUAL = 0.001  # how unlikely a variant's spread must be, on either side, to leave the pool

Scores = Mapping[int, float]
Verdict = Literal["better", "worse", "unresolved"]


@dataclass(frozen=True)
class Noise:
    """The variance of one run, pooled over the variants whose spread is usual."""

    variance: float
    degrees_of_freedom: int
    variants: int
    wider: frozenset[Hashable]  # those whose spread is plainly larger


@dataclass(frozen=True)
class Difference:
    """Points of top-1 over the baseline, on the seeds that both have."""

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


class _Fit(NamedTuple):
    squares: float
    degrees_of_freedom: int


def pooled_noise(study: Mapping[Hashable, Scores], test_images: int) -> Noise:
    """Takes out, one at a time, each variant whose residuals an F-test sets apart from the rest."""
    # An accuracy moves in steps of one image, so runs that all tie still carry that rounding.
    floor = (100 / test_images) ** 2 / 12
    pool = {key: scores for key, scores in study.items() if len(scores) > 1}
    seeds = sorted({seed for scores in pool.values() for seed in scores})
    keys, wider = list(pool), set()
    table = np.array([[pool[key].get(seed, np.nan) for seed in seeds] for key in keys])
    while len(keys) > 2:
        tails = _tails(table, floor)
        index = int(np.argmin(np.minimum(tails, 1 - tails)))
        if _UNUSUAL < tails[index] < 1 - _UNUSUAL:
            break
        key = keys.pop(index)
        table = np.delete(table, index, axis=0)
        if tails[index] < 0.5:
            wider.add(key)
    fit = _fit(*_sums(table)) if keys else _Fit(0, 0)
    variance = max(floor, fit.squares / max(1, fit.degrees_of_freedom))
    return Noise(variance, fit.degrees_of_freedom, len(keys), frozenset(wider))


def _sums(
    table: NDArray[np.float64],
) -> tuple[NDArray[np.float64], NDArray[np.float64], float, int]:
    """The normal equations of the seed effects, once each variant's mean is taken off."""
    present = np.isfinite(table).astype(float)
    centred = np.nan_to_num(table - np.nanmean(table, axis=1, keepdims=True))
    matrix = (
        np.diag(present.sum(axis=0)) - (present / present.sum(axis=1, keepdims=True)).T @ present
    )
    return matrix, centred.sum(axis=0), float((centred**2).sum()), int(present.sum()) - len(table)


def _fit(
    matrix: NDArray[np.float64], totals: NDArray[np.float64], squares: float, count: int
) -> _Fit:
    effects, _, rank, _ = np.linalg.lstsq(matrix, totals, rcond=1e-9)
    return _Fit(max(0.0, squares - float(effects @ totals)), count - int(rank))


def _tails(table: NDArray[np.float64], floor: float) -> NDArray[np.float64]:
    """For each variant, the chance of adding as much to the residuals if its spread were usual."""
    sums = _sums(table)
    whole, tails = _fit(*sums), []
    for row in table:
        own = _sums(row[None])
        rest = _fit(sums[0] - own[0], sums[1] - own[1], sums[2] - own[2], sums[3] - own[3])
        degrees_of_freedom = whole.degrees_of_freedom - rest.degrees_of_freedom
        if degrees_of_freedom < 1 or rest.degrees_of_freedom < 1:
            tails.append(0.5)
        else:
            added = max(floor, (whole.squares - rest.squares) / degrees_of_freedom)
            ratio = added / max(floor, rest.squares / rest.degrees_of_freedom)
            tails.append(float(special.fdtrc(degrees_of_freedom, rest.degrees_of_freedom, ratio)))
    return np.array(tails)


def difference(
    scores: Scores, baseline: Scores, keys: Collection[Hashable], noise: Noise, comparisons: int
) -> Difference | None:
    """`keys` are the two variants' in the pool. The interval has Bonferroni's correction."""
    gaps = [scores[seed] - baseline[seed] for seed in sorted(scores.keys() & baseline.keys())]
    if len(gaps) < 2:
        return Difference(gaps[0], 1) if gaps else None
    seeds, mean = len(gaps), float(np.mean(gaps))
    pooled = noise.wider.isdisjoint(keys) and noise.degrees_of_freedom > 0
    # With few seeds a wide spread often escapes the F-test, so the pair's own counts if larger.
    variance = max(2 * noise.variance, float(np.var(gaps, ddof=1)))
    degrees_of_freedom = noise.degrees_of_freedom if pooled else seeds - 1

    # Each further seed adds as many degrees of freedom as each has so far.
    counts = np.arange(seeds, max(seeds, MOST_SEEDS) + 1)
    degrees, errors = degrees_of_freedom * (counts - 1) / (seeds - 1), np.sqrt(variance / counts)
    level = 1 - ALPHA / (2 * comparisons)

    def detectable(index: int) -> float:
        return float(special.stdtrit(degrees[index], [level, POWER]).sum() * errors[index])

    enough = bisect_left(range(len(counts)), True, key=lambda index: detectable(index) <= abs(mean))
    return Difference(
        mean=mean,
        seeds=seeds,
        margin=float(special.stdtrit(degrees_of_freedom, level) * errors[0]),
        detectable=detectable(0),
        seeds_needed=int(counts[enough]) if enough < len(counts) else None,
    )


def pareto_front(points: Sequence[tuple[float, float]]) -> list[bool]:
    """For each (cost, accuracy), whether no other point is as good in both and better in one."""
    best, front = -math.inf, set()
    for cost, accuracy in sorted(points, key=lambda point: (point[0], -point[1])):
        if accuracy > best:
            best = accuracy
            front.add((cost, accuracy))
    return [point in front for point in points]


def rank_correlation(pairs: Sequence[tuple[float, float]]) -> float | None:
    """Spearman's. None for fewer than three pairs, or where one side is all ties."""
    if len(pairs) < 3 or any(len(set(side)) == 1 for side in zip(*pairs, strict=True)):
        return None

    return float(stats.spearmanr([a for a, _ in pairs], [b for _, b in pairs]).statistic)

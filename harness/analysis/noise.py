"""How far each row of a study varies from seed to seed. docs/statistics.md gives the method.

The model is top-1 = row + seed + noise. Each row has a noise variance of its own, which a few
seeds estimate badly, so it is moderated: drawn towards the variance pooled over the study.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

lazy import numpy as np
lazy from numpy.typing import NDArray
lazy from scipy import special

_PRIOR_DEGREES = 4  # the most that the pool counts for in a row; benchmarks.verdicts tests it
_FEWEST_ROWS = 3  # two rows have only their difference, and nothing to lend each other
_OUTLIER_RATIO = 10**2  # of variances
_WINSOR_TAIL = 0.01
_MOST_ITERATIONS = 50

type Scores = Mapping[int, float]
type _Floats = NDArray[np.float64]
type _Indices = NDArray[np.intp]


class Spread(NamedTuple):
    """The variance of one run of a row, in squared points of top-1."""

    variance: float
    degrees_of_freedom: float


@dataclass(frozen=True)
class Noise:
    """A study's scores and their noise. Where `variants` is 0, nothing could be pooled."""

    scores: Mapping[Hashable, Scores]
    rounding: float  # the least variance of a run, since accuracy moves in steps of one image
    variants: int = 0  # the rows in the pool
    variance: float | None = None  # of one run, pooled
    degrees_of_freedom: float = 0  # the pool's; fewer, the more its rows' spreads differ
    spreads: Mapping[Hashable, Spread] = field(default_factory=dict)
    outliers: frozenset[Hashable] = frozenset()  # too steady or too erratic for the pool


def fit_noise(study: Mapping[Hashable, Scores], test_images: int) -> Noise:
    """Estimates each row's noise from top-1 by seed. Pass each distinct experiment once."""
    scores = {key: dict(sorted(row.items())) for key, row in study.items()}
    rounding = (100 / test_images) ** 2 / 12
    # Sorted by content, so that not even the last bit depends on the order of the rows.
    keys = sorted(scores, key=lambda key: (list(scores[key]), list(scores[key].values())))
    row, seed, top1 = _runs([scores[key] for key in keys])
    if not np.isfinite(top1).all():
        raise ValueError("Every score must be finite: leave out the runs that diverged.")
    usual = _usual_rows(row, top1, len(keys), rounding)
    kept = _paired_runs(row, seed, usual)
    fitted, row = np.unique(row[kept], return_inverse=True)
    pool = usual[fitted]
    if pool.sum() < _FEWEST_ROWS:
        return Noise(scores, rounding)
    seeds, seed = np.unique(seed[kept], return_inverse=True)
    own = _residual_variances(row, seed, top1[kept], pool, rounding)
    degrees = np.bincount(row).astype(float) - 1
    pooled, capped = _winsorise(own[pool], degrees[pool])
    # Satterthwaite's degrees of freedom, less those that the seed effects took.
    pooled_degrees = (degrees[pool] @ capped) ** 2 / (degrees[pool] @ capped**2) - (len(seeds) - 1)
    prior = pool * np.clip(pooled_degrees - degrees, 0, np.minimum(_PRIOR_DEGREES, 2 * degrees))
    moderated = np.maximum(own, (prior * pooled + degrees * own) / (prior + degrees))
    spreads = map(Spread, moderated.tolist(), (prior + degrees).tolist(), strict=True)
    return Noise(
        scores,
        rounding,
        variants=int(pool.sum()),
        variance=pooled,
        degrees_of_freedom=float(max(pooled_degrees, degrees[pool].min())),
        spreads={keys[index]: spread for index, spread in zip(fitted, spreads, strict=True)},
        outliers=frozenset(keys[index] for index in fitted[~pool]),
    )


def _runs(rows: Sequence[Scores]) -> tuple[_Indices, _Indices, _Floats]:
    """Returns the row index, seed index and top-1 of every run."""
    index_of = {seed: index for index, seed in enumerate(sorted(set[int]().union(*rows)))}
    return (
        np.repeat(np.arange(len(rows)), [len(scores) for scores in rows]),
        np.array([index_of[seed] for scores in rows for seed in scores], np.intp),
        np.array([top1 for scores in rows for top1 in scores.values()], float),
    )


def _usual_rows(row: _Indices, top1: _Floats, rows: int, rounding: float) -> NDArray[np.bool_]:
    """Marks the rows that are neither stuck at one score nor erratic."""
    counts = np.bincount(row, minlength=rows)
    centred = top1 - np.bincount(row, top1)[row] / counts[row]
    variances = np.bincount(row, centred**2, rows) / np.maximum(1, counts - 1)
    varied = np.sort(variances[variances > rounding])
    # Above the median, because taking stuck rows for the usual ones would narrow the intervals.
    usual = varied[2 * (len(varied) - 1) // 3] if len(varied) else math.inf
    lowest = max(rounding, usual / _OUTLIER_RATIO)
    return (variances > lowest) & (variances < usual * _OUTLIER_RATIO)


def _paired_runs(row: _Indices, seed: _Indices, pool: NDArray[np.bool_]) -> _Indices:
    """Selects the runs that leave a residual: two a row or more, at seeds of two pooled rows."""
    kept = np.arange(len(row))
    while True:
        rows, seeds = row[kept], seed[kept]
        paired = (np.bincount(rows)[rows] > 1) & (np.bincount(seeds, pool[rows])[seeds] > 1)
        if paired.all():
            return kept
        kept = kept[paired]


def _residual_variances(
    row: _Indices, seed: _Indices, top1: _Floats, pool: NDArray[np.bool_], rounding: float
) -> _Floats:
    """Returns each row's variance about the pool's seed effects, by reweighted least squares."""
    counts = np.bincount(row)
    degrees, weights, effects = counts.astype(float) - 1, pool.astype(float), np.zeros(len(row))
    for _ in range(_MOST_ITERATIONS):
        share = weights[row] / np.bincount(seed, weights[row])[seed]
        centred = top1 - (np.bincount(row, top1 - effects) / counts)[row]
        previous, effects = effects, np.bincount(seed, share * centred)[seed]
        # A run pulls its seed's effect towards itself, which leaves this part of its variance.
        left = 1 - 2 * share + np.bincount(seed, share**2)[seed]
        squares = np.bincount(row, (centred - effects) ** 2)
        variances = np.maximum(rounding, squares * counts / (degrees * np.bincount(row, left)))
        pooled, capped = _winsorise(variances[pool], degrees[pool])
        if np.abs(effects - previous).max() < 1e-3 * math.sqrt(pooled):
            break
        weights[pool] = capped / variances[pool]
    return variances


def _winsorise(variances: _Floats, degrees: _Floats) -> tuple[float, _Floats]:
    """Returns the variances' mean with each capped at what that mean allows, and those capped."""
    limits = special.chdtri(degrees, _WINSOR_TAIL) / degrees
    over = np.zeros(len(variances), bool)
    while True:
        mean = (degrees * variances)[~over].sum() / (degrees.sum() - (degrees * limits)[over].sum())
        newly_over = ~over & (variances > limits * mean)
        if not newly_over.any():
            return float(mean), np.minimum(variances, limits * mean)
        over |= newly_over

"""How often the verdicts go wrong in simulated studies. Run it from the project's root."""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.analysis.effects import terms
from harness.analysis.statistics import Difference, contrast, fit_noise

SEED = 2027
DEVIATION = 0.2  # of a usual row's runs, in points: the unit of every size below
TEST_IMAGES = 10_000
CHANCE = 10.0


@dataclass(frozen=True)
class Scenario:
    """A chain of steps, or a grid, whose rows differ only by what is planted."""

    rows: int = 13
    seeds: int = 3
    seed_effect: float = 1.5
    spread: float = 1  # of the middle row
    noisy_rows: int = 1  # more than one: every other row, from the middle outward
    stuck: int = 0  # the last rows stay at chance
    stuck_spread: float = 0
    family_effect: float = 0  # a further seed effect, which only the later half of the rows has
    missing: float = 0  # the share of runs that are lost
    effect: float = 0  # of the step to the middle row
    grid: bool = False  # of factors with two levels; the first factor splits the halves

    def means(self) -> NDArray[np.float64]:
        means = np.full(self.rows, 85.0)
        means[self.rows // 2 :] += self.effect * DEVIATION
        means[self.rows - self.stuck :] = CHANCE
        return means

    def contrasts(self) -> Sequence[Mapping[Hashable, float]]:
        if not self.grid:
            return [{row: 1, row - 1: -1} for row in range(1, self.rows)]
        cells = itertools.product((0, 1), repeat=int(math.log2(self.rows)))
        found = terms({row: dict(zip("abcdef", c, strict=False)) for row, c in enumerate(cells)})
        return [term.weights for term in found]

    def draw(self, random: np.random.Generator) -> dict[Hashable, dict[int, float]]:
        middle, live = self.rows // 2, self.rows - self.stuck
        noise = random.normal(size=(self.rows, self.seeds))
        noise[middle - self.noisy_rows + 1 : middle + self.noisy_rows : 2] *= self.spread
        noise[live:] *= self.stuck_spread
        noise[:live] += random.normal(0, self.seed_effect, self.seeds)
        noise[middle:live] += random.normal(0, self.family_effect, self.seeds)
        table = np.round(self.means()[:, None] + DEVIATION * noise, 2).tolist()  # whole images
        lost = random.random(noise.shape) < self.missing
        return {
            row: {seed: top1 for seed, top1 in enumerate(scores) if not lost[row, seed]}
            for row, scores in enumerate(table)
        }


def _studies(scenario: Scenario, count: int) -> Iterator[list[Difference | None]]:
    random, contrasts = np.random.default_rng(SEED), scenario.contrasts()
    for _ in range(count):
        noise = fit_noise(scenario.draw(random), TEST_IMAGES)
        yield [contrast(weights, noise, len(contrasts)) for weights in contrasts]


def error_rate(scenario: Scenario, count: int) -> float:
    """Returns the share of studies in which any interval misses the true difference."""
    means = scenario.means()
    truths = [sum(w * means[row] for row, w in each.items()) for each in scenario.contrasts()]
    wrong = sum(
        any(
            found and found.margin and abs(found.mean - truth) > found.margin
            for found, truth in zip(study, truths, strict=True)
        )
        for study in _studies(scenario, count)
    )
    return wrong / count


def power(scenario: Scenario, count: int) -> float:
    """Returns the share of studies that call the step to the middle row better."""
    random, middle = np.random.default_rng(SEED), scenario.rows // 2
    noises = (fit_noise(scenario.draw(random), TEST_IMAGES) for _ in range(count))
    steps = (contrast({middle: 1, middle - 1: -1}, noise, scenario.rows - 1) for noise in noises)
    return sum(step is not None and step.verdict == "better" for step in steps) / count


ERRORS = {
    **{f"One row's spread ×{f}": (Scenario(spread=f), 4000) for f in (1, 2, 3, 5, 10)},
    "Six rows stuck at chance, no seed effect": (Scenario(stuck=6, seed_effect=0), 4000),
    "Four rows stuck, and a seed effect of 5": (Scenario(stuck=4, seed_effect=5), 1000),
    "Six rows nearly stuck, at spread ×0.1": (Scenario(stuck=6, stuck_spread=0.1), 1000),
    "×3, no seed effect": (Scenario(spread=3, seed_effect=0), 1000),
    "×3, a seed effect of 10": (Scenario(spread=3, seed_effect=10), 1000),
    "×3, 4 seeds, a fifth of the runs lost": (Scenario(spread=3, seeds=4, missing=0.2), 1000),
    "Three rows ×3": (Scenario(spread=3, noisy_rows=3), 1000),
    **{
        f"{seeds} seeds, ×{f}": (Scenario(seeds=seeds, spread=f), 1000)
        for seeds in (2, 5)
        for f in (3, 10)
    },
    **{
        f"{rows} rows, ×{f}": (Scenario(rows=rows, spread=f), 1000)
        for rows in (3, 4, 5)
        for f in (3, 10)
    },
    "Grid of 2 × 2 × 2, ×3": (Scenario(rows=8, grid=True, spread=3), 1000),
    "The same at ×1, one level with its own seed effect of 2": (
        Scenario(rows=8, grid=True, family_effect=2),
        1000,
    ),
}
POWERS = {
    "4 deviations": (Scenario(effect=4), 4000),
    **{f"25, beside a row ×{f}": (Scenario(effect=25, spread=f), 1000) for f in (3.3, 5, 10)},
    "4, at 2 seeds": (Scenario(effect=4, seeds=2), 1000),
    "4, at 5 seeds": (Scenario(effect=4, seeds=5), 1000),
    "4, in 3 rows": (Scenario(effect=4, rows=3), 1000),
    "4, in 5 rows": (Scenario(effect=4, rows=5), 1000),
}


def main() -> None:
    for heading, measure, cases in (
        ("Scenario | Studies with a false verdict", error_rate, ERRORS),
        ("Effect | Found", power, POWERS),
    ):
        print(f"| {heading} | Studies |\n|---|--:|--:|")
        for name, (scenario, count) in cases.items():
            print(f"| {name} | {measure(scenario, count):.1%} | {count:,} |", flush=True)
        print()


if __name__ == "__main__":
    main()

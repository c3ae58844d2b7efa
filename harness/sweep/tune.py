"""The search for a row's learning rate. docs/fair-comparisons.md gives the method."""

import math
from collections.abc import Callable, Generator, Mapping

from harness.store.results import Training

FACTOR = 3.0
MOST_STEPS = 6  # from the recipe's rate, either way
USUAL_TRIALS = 3.5


def rate_at(recipe_rate: float, step: float) -> float:
    return float(f"{recipe_rate * FACTOR**step:.3g}")


def step_of(recipe_rate: float, rate: float) -> int:
    """Returns the whole step that is nearest to a rate, and of two the one nearer the recipe's."""
    return math.trunc(round(2 * math.log(rate / recipe_rate, FACTOR)) / 2)


def merit(result: Training) -> float:
    """Scores a trial. Higher is better."""
    if result.top1 is None:
        return -math.inf
    return result.top1 - result.epochs[-1].test_loss


def search(start: int) -> Generator[list[int], list[float], float]:
    """Yields the steps to try and takes their merits, until the best has a worse one on each side.

    Returns the step to train at.
    """
    merits: dict[int, float] = {}
    wanted = [start, start + 1] if start <= 0 else [start - 1, start]
    while wanted:
        merits |= zip(wanted, (yield wanted), strict=True)
        best = max(sorted(merits), key=merits.__getitem__)  # of equals, the lowest rate
        wanted = [s for s in (best - 1, best + 1) if s not in merits and abs(s) <= MOST_STEPS]
    return _peak(merits, best)


def search_here(trial: Callable[[int], Training]) -> tuple[float, dict[int, Training]]:
    """Searches from the recipe's rate, one trial after another. Returns the step and the trials."""
    steps, trials = search(0), dict[int, Training]()
    wanted = next(steps)
    while True:
        trials |= {step: trial(step) for step in wanted}
        try:
            wanted = steps.send([merit(trials[step]) for step in wanted])
        except StopIteration as stop:
            return stop.value, trials


def _peak(merits: Mapping[int, float], best: int) -> float:
    """Returns the half step that is nearest to the top of a parabola through the best three."""
    below, above = (merits[best] - merits.get(best + side, -math.inf) for side in (-1, 1))
    if not 0 < below + above < math.inf:
        return best
    return best + round((below - above) / (below + above)) / 2

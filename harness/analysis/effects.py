"""The main effects and two-way interactions of a full grid, as weights for `contrast`."""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

type Cell = Mapping[str, Hashable]  # each factor's level
type Grid = Mapping[Hashable, Cell]  # each row's cell


class GridError(ValueError):
    """The rows are not a full grid, with one row in each cell."""


@dataclass(frozen=True)
class Term:
    """A main effect (one factor) or an interaction (two), averaged over the other factors."""

    factors: tuple[str, ...]
    levels: tuple[Hashable, ...]
    baselines: tuple[Hashable, ...]  # the factors' first levels, which `levels` are set against
    weights: Mapping[Hashable, float]


def factor_levels(grid: Grid) -> dict[str, list[Hashable]]:
    """Returns the levels of each factor that varies, in the order in which the rows have them."""
    factors = next(iter(grid.values()), {}).keys()
    if any(cell.keys() != factors for cell in grid.values()):
        raise GridError("Every row of a grid needs a level of each factor.")
    levels = {name: list(dict.fromkeys(cell[name] for cell in grid.values())) for name in factors}
    return {name: each for name, each in levels.items() if len(each) > 1}


def missing_cells(grid: Grid) -> Iterator[Cell]:
    """Yields each combination of the factors' levels that no row has."""
    levels = factor_levels(grid)
    present = {tuple(cell[name] for name in levels) for cell in grid.values()}
    for combination in itertools.product(*levels.values()):
        if grid and combination not in present:
            yield dict(zip(levels, combination, strict=True))


def terms(grid: Grid) -> list[Term]:
    """Returns the main effects, then the two-way interactions. The first row is the baseline.

    A main effect is a level less its factor's first. An interaction is how much one factor's
    effect grows when the other goes from its first level to the one named.
    """
    levels = factor_levels(grid)
    if (missing := next(missing_cells(grid), None)) is not None:
        raise GridError(f"The grid has no row for {missing}.")
    if len(grid) > math.prod(map(len, levels.values())):
        raise GridError("Two rows of the grid have the same level of every factor.")
    return [
        _term(grid, factors, chosen, tuple(levels[name][0] for name in factors))
        for order in (1, 2)
        for factors in itertools.combinations(levels, order)
        for chosen in itertools.product(*(levels[name][1:] for name in factors))
    ]


def _term(
    grid: Grid,
    factors: tuple[str, ...],
    levels: tuple[Hashable, ...],
    baselines: tuple[Hashable, ...],
) -> Term:
    sides = list(zip(factors, levels, baselines, strict=True))
    signs = {
        key: math.prod((cell[name] == level) - (cell[name] == base) for name, level, base in sides)
        for key, cell in grid.items()
    }
    averaged = sum(map(abs, signs.values())) / 2 ** len(factors)
    weights = {key: sign / averaged for key, sign in signs.items() if sign}
    return Term(factors, levels, baselines, weights)

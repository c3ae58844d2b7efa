"""A grid's effects, against least squares and in simulation."""

import itertools

import numpy as np
import pytest

from benchmarks.verdicts import Scenario, error_rate
from harness.analysis.effects import GridError, factor_levels, missing_cells, terms
from harness.analysis.statistics import contrast, fit_noise


def grid_of(**factors):
    cells = itertools.product(*factors.values())
    return {row: dict(zip(factors, cell, strict=True)) for row, cell in enumerate(cells)}


def estimates(grid, table):
    noise = fit_noise({row: dict(enumerate(table[row].tolist())) for row in grid}, 10_000)
    found = terms(grid)
    return {(t.factors, t.levels): contrast(t.weights, noise, len(found)) for t in found}


def test_two_by_two_gives_the_textbook_contrasts():
    found = terms(grid_of(act=["relu", "gelu"], kernel=[7, 3]))
    assert [(t.factors, t.levels, t.baselines, t.weights) for t in found] == [
        (("act",), ("gelu",), ("relu",), {0: -0.5, 1: -0.5, 2: 0.5, 3: 0.5}),
        (("kernel",), (3,), (7,), {0: -0.5, 1: 0.5, 2: -0.5, 3: 0.5}),
        (("act", "kernel"), ("gelu", 3), ("relu", 7), {0: 1, 1: -1, 2: -1, 3: 1}),
    ]


@pytest.mark.parametrize("shape", [(2,), (4,), (2, 2), (3, 4), (2, 3, 2), (3, 2, 2, 3)])
def test_the_effects_are_the_coefficients_of_a_regression_on_centred_indicators(shape):
    factors = {name: range(levels) for name, levels in zip("abcd", shape, strict=False)}
    grid = grid_of(**factors)
    table = np.random.default_rng(0).normal(80, 3, (len(grid), 3))
    columns = {
        ((name,), (level,)): np.array([cell[name] == level for cell in grid.values()])
        - 1 / len(levels)
        for name, levels in factors.items()
        for level in levels[1:]
    }
    for (one, x), (other, y) in itertools.combinations(list(columns.items()), 2):
        if one[0] != other[0]:
            columns[one[0] + other[0], one[1] + other[1]] = x * y
    design = np.column_stack([np.ones(len(grid)), *columns.values()]).repeat(3, axis=0)
    expected = dict(zip(columns, np.linalg.lstsq(design, table.ravel())[0][1:], strict=True))
    found = {term: effect.mean for term, effect in estimates(grid, table).items()}
    assert found == pytest.approx(expected)


def test_a_planted_effect_and_interaction_are_found_and_just_those():
    grid, random = grid_of(a=[0, 1], b=[0, 1], c=[0, 1, 2]), np.random.default_rng(0)
    # Centred, the interaction adds nothing to the main effects of b and c.
    means = [
        85 + 0.6 * cell["a"] - 1.5 * (cell["b"] - 0.5) * (cell["c"] == 2) + 0.5 * (cell["b"] - 0.5)
        for cell in grid.values()
    ]
    planted = {(("a",), (1,)): "better", (("b", "c"), (1, 2)): "worse"}
    both, others = [], []
    for _ in range(400):
        table = np.c_[means] + random.normal(0, 0.3, 3) + random.normal(0, 0.2, (12, 3))
        verdicts = {term: effect.verdict for term, effect in estimates(grid, table).items()}
        both.append(planted.items() <= verdicts.items())
        others.append(any(verdicts[term] != "unresolved" for term in verdicts.keys() - planted))
    assert np.mean(both) > 0.9
    assert np.mean(others) <= 0.05


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario(grid=True, rows=4),
        Scenario(grid=True, rows=8, spread=3),
        Scenario(grid=True, rows=16, seeds=8, family_effect=2),
    ],
)
def test_a_grids_intervals_hold_together(scenario):
    assert error_rate(scenario, 500) <= 0.05


def test_missing_cells_are_named_and_give_no_effects():
    grid = grid_of(act=["relu", "gelu"], kernel=[3, 5, 7])
    assert list(missing_cells(grid)) == []
    absent = [grid.pop(1), grid.pop(5)]
    assert sorted(missing_cells(grid), key=lambda cell: cell["kernel"]) == absent
    with pytest.raises(GridError, match=r"no row for .*relu.*5"):
        terms(grid)


def test_rows_that_are_no_grid_are_refused():
    grid = grid_of(a=[0, 1], b=[0, 1])
    with pytest.raises(GridError, match="same level"):
        terms(grid | {"again": grid[0]})
    with pytest.raises(GridError, match="each factor"):
        terms(grid | {"short": {"a": 0}})


def test_a_factor_with_one_level_has_no_effect():
    grid = grid_of(a=[0, 1], b=["only"])
    assert factor_levels(grid) == {"a": [0, 1]}
    assert [term.weights for term in terms(grid)] == [{0: -1, 1: 1}]
    assert terms({}) == []

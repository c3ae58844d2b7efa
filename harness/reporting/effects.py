"""A grid's effects as values, as a table and in words."""

from typing import Any

from harness.analysis.effects import Term
from harness.analysis.grids import Grid
from harness.core.text import counted
from harness.reporting import wording
from harness.reporting.cells import Cell
from harness.reporting.sheet import Sheet

ONE_SEED = "One seed gives no verdict; try --seeds 3."


def describe_grid(grid: Grid) -> str:
    factors = wording.listed([wording.field(name) for name in grid.study.factors])
    matched = f", at equal {grid.study.match[0]}" if grid.study.match else ""
    return f"Effects of {factors} on {wording.listed(grid.variants)}{matched}"


def describe_term(term: Term) -> str:
    """Returns `kernel_size=7`, or for an interaction `kernel_size=7 × norm=layer`."""
    pairs = zip(term.factors, term.levels, strict=True)
    return " × ".join(f"{wording.field(factor)}={level}" for factor, level in pairs)


def effect_values(sheet: Sheet, grid: Grid) -> list[dict[str, Any]]:
    return [
        {
            "term": describe_term(term),
            "against": " × ".join(map(str, term.baselines)),
            "interaction": len(term.factors) > 1,
            "effect": gap.mean,
            "interval_low": gap.interval and gap.interval[0],
            "interval_high": gap.interval and gap.interval[1],
            "verdict": gap.verdict,
            "seeds": gap.seeds,
            "variant": ", ".join(grid.variants),
            "setting": sheet.heading,
        }
        for term, gap in grid.effects
    ]


def effect_cells(grid: Grid) -> list[dict[str, Cell]]:
    return [
        {
            "Term": Cell(describe_term(term)),
            "Against": Cell(" × ".join(map(str, term.baselines))),
            "Effect": Cell(wording.signed(gap.mean), gap.mean),
            "95% interval": Cell(wording.interval(gap.interval), (gap.interval or [None])[0]),
            "Verdict": Cell(gap.verdict or wording.MISSING),
        }
        for term, gap in grid.effects
    ]


def effect_notes(grid: Grid) -> list[str]:
    notes = []
    if grid.left_out:
        names = wording.listed(grid.left_out)
        notes.append(f"Effects need an accuracy in every cell of a grid, which leaves out {names}.")
    if grid.effects:
        notes.append("A main effect is in points of top-1, averaged over the other factors.")
    if any(len(term.factors) > 1 for term, _ in grid.effects):
        notes.append("An interaction (×) is what two changes give together, beyond their sum.")
    if tested := sum(gap.verdict is not None for _, gap in grid.effects):
        notes.append(f"The intervals hold together at 95% ({counted(tested, 'term')}).")
    elif grid.effects:
        notes.append(ONE_SEED)
    return notes

"""The effects of the factors of the grids among some rows."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from harness.analysis.comparison import grouped
from harness.analysis.effects import Cell, Term, factor_levels, terms
from harness.analysis.rows import Row
from harness.analysis.statistics import Difference
from harness.analysis.studies import Studies, Study


class Effect(NamedTuple):
    term: Term
    difference: Difference


class Grid(NamedTuple):
    study: Study
    variants: list[str]  # that --set was applied to
    effects: list[Effect]
    left_out: list[str]  # rows beyond the largest whole grid that has an accuracy in every cell


def grids(shown: Iterable[Row], studies: Studies) -> Iterator[Grid]:
    """Yields each grid that two of the rows are of, with all its stored rows.

    Several variants under one grid are a factor too.
    """
    for study, some in grouped((row for row in shown if row.label.factors), Study.of).items():
        rows = [row for row in studies.rows(study) if row.current]
        if len(some) < 2 or len(rows) < 2:
            continue
        cells = _whole(
            {r: {"variant": r.label.origin} | dict(r.label.factors) for r in rows if r.scores}
        )
        found, pool = terms(cells), studies.pool([study])
        weights: Any = [term.weights for term in found]
        differences = [pool.contrast(each, len(found)) for each in weights]
        yield Grid(
            study,
            variants=list(dict.fromkeys(str(row.label.origin) for row in cells or rows)),
            effects=[Effect(t, gap) for t, gap in zip(found, differences, strict=True) if gap],
            left_out=[row.name for row in rows if row not in cells],
        )


def _whole(cells: dict[Any, Cell]) -> dict[Any, Cell]:
    """Drops the level that has the most holes, until there are none."""
    while len(cells) < math.prod(map(len, (levels := factor_levels(cells)).values())) and cells:
        counts = Counter(pair for cell in cells.values() for pair in cell.items())
        filled = {
            (f, level): counts[f, level] * len(levels[f]) for f in levels for level in levels[f]
        }
        worst = min(reversed(filled), key=filled.__getitem__)
        cells = {row: cell for row, cell in cells.items() if worst not in cell.items()}
    return cells

"""The command lines that reproduce some rows."""

import math
import shlex
from collections.abc import Iterable, Iterator

from harness.analysis.comparison import grouped
from harness.analysis.rows import Row


def commands(rows: Iterable[Row]) -> list[str]:
    """Rows that were run with the same words share a command, and so do the cells of a grid."""

    def shared(row: Row) -> tuple[tuple[str, ...], ...]:
        label, seeds = row.label, 1 + row.runs[-1].inputs.seed
        options = (*label.options, "--seeds", str(seeds), "--tune" if label.tuned else "--no-tune")
        return options, label.match, tuple(field for field, _ in label.factors)

    lines = []
    for (options, match, _), alike in grouped((row for row in rows if row.current), shared).items():
        for targets, settings in _grids(alike):
            words = [*match[1:], "--match", match[0]] if match else targets
            lines.append(shlex.join(["harness", "run", *words, *settings, *options]))
    return list(dict.fromkeys(lines))


def _grids(rows: list[Row]) -> Iterator[tuple[list[str], list[str]]]:
    """Yields the targets and `--set` words of the grid if it is whole, or else of each row."""
    targets = list(dict.fromkeys(row.label.target[0] for row in rows))
    pairs = dict.fromkeys(pair for row in rows for pair in row.label.factors)
    levels = grouped(pairs, lambda pair: pair[0])
    if len(rows) < len(targets) * math.prod(map(len, levels.values())):
        yield from (([row.label.target[0]], list(row.label.target[1:])) for row in rows)
        return
    settings = [f"{field}={','.join(v for _, v in values)}" for field, values in levels.items()]
    yield targets, [word for setting in settings for word in ("--set", setting)]

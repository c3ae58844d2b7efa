"""The command lines that reproduce some rows."""

import itertools
import math
import re
import shlex
from collections.abc import Iterable, Iterator

from ablations import protocols
from ablations.specs.variant import SCRATCH, is_path
from harness.analysis.comparison import grouped
from harness.analysis.rows import Row
from harness.reporting.wording import listed

DOWNLOADED = ("cifar10", "cifar100", "fashion-mnist", "imagenette")
"""The data sets that `--data` knows by name. Their reader needs torch, so a test compares."""


def commands(rows: Iterable[Row]) -> list[str]:
    """Rows that were run with the same words share a command, and so do the cells of a grid."""

    def shared(row: Row) -> tuple[tuple[str, ...], ...]:
        label, seeds = row.label, _seeds([run.inputs.seed for run in row.runs])
        options = (*label.options, "--seeds", seeds, "--tune" if label.tuned else "--no-tune")
        return options, label.match, tuple(field for field, _ in label.factors)

    lines = []
    for (options, match, _), alike in grouped((row for row in rows if row.current), shared).items():
        for targets, settings in _grids(alike):
            words = [*match[1:], "--match", match[0]] if match else targets
            lines.append(shlex.join(["harness", "run", *words, *settings, *options]))
    return list(dict.fromkeys(lines))


def _seeds(seeds: list[int]) -> str:
    """Spells sorted seeds as `--seeds` reads them: a count if they start at 0 and have no gap."""
    if seeds == list(range(len(seeds))):
        return str(len(seeds))
    spans = grouped(enumerate(seeds), lambda pair: pair[1] - pair[0]).values()
    ends = [(span[0][1], span[-1][1]) for span in spans]
    # One number alone would be read as a count.
    return ",".join(f"{a}" if a == b and len(seeds) > 1 else f"{a}-{b}" for a, b in ends)


def paths_note(rows: Iterable[Row]) -> str | None:
    """Says which words of the commands are files or folders, since records hold no paths."""
    words = []
    for label in (row.label for row in rows if row.current):
        files = (re.match(r".*?\.(?:toml|py)\b", w) for w in (label.target[0], *label.match[1:]))
        words += [file[0] for file in files if file]
        words += re.findall(r"([\w.~-]+\.py):", " ".join(value for _, value in label.factors))
        start = dict(label.factors).get("weights", SCRATCH)
        words += [start] * is_path(start)
        for option, value in itertools.pairwise(label.options):
            fetched = value in DOWNLOADED or value.startswith("hf:")
            own_protocol = option == "--protocol" and value not in protocols.BUILT_IN
            words += [value] * (
                own_protocol or option == "--labels" or (option == "--data" and not fetched)
            )
    if not (names := list(dict.fromkeys(words))):
        return None
    them = "its path" if len(names) == 1 else "their paths"
    return f"Run it in the folder that holds {listed(names, most=len(names))}, or fill in {them}."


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

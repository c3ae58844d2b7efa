"""`--rows` and `--columns`: which of the analysed rows and columns are shown, and in what order.

A choice comes after the analysis, so it moves no difference, interval or speed.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from ablations import catalogue
from ablations.errors import HarnessError, unknown_name
from harness.analysis.studies import Study
from harness.reporting.columns import columns
from harness.reporting.sheet import Sheet

type Names = str | Iterable[str] | None
"""A list of names, or one text with commas between them."""


def names_in(given: Names, option: str) -> list[str]:
    """Reads a list of names. A comma within brackets is part of a name, as in `a[b=1,c=2]`."""
    if given is None:
        return []
    names = _split(given) if isinstance(given, str) else given
    names = list(names) if isinstance(names, Iterable) else []
    if not names or not all(isinstance(name, str) and name for name in names):
        raise HarnessError(f"{option} takes names, as a list or with commas between: {given!r}.")
    return list(dict.fromkeys(names))


def _split(text: str) -> list[str]:
    names, depth = [""], 0
    for piece in re.split(r"([\[\],])", text):
        depth += (piece == "[") - (piece == "]")
        if piece == "," and depth <= 0:
            names.append("")
        else:
            names[-1] += piece
    return [name.strip() for name in names]


def stored_name(name: str, known: Sequence[str], kind: str = "row") -> str:
    """Returns the known name that a name, an alias or `study.toml:name` stands for."""
    if name in known:
        return name
    with suppress(HarnessError):
        base, *grid = name.partition("[")
        variant = catalogue.variant(base)
        for meant in (f"{variant.study}:{variant.name}", variant.name):
            if (whole := meant + "".join(grid)) in known:
                return whole
    raise unknown_name(kind, name, known)


def chosen(sheets: Sequence[Sheet], rows: Names, keys: Names) -> list[Sheet]:
    """Returns the sheets that have any of the rows, with only those rows and those columns."""
    known = list(dict.fromkeys(entry.name for sheet in sheets for entry in sheet.entries))
    if names := [stored_name(name, known) for name in names_in(rows, "--rows")]:
        sheets = [part for sheet in sheets if (part := with_rows(sheet, names)).entries]
    wanted = names_in(keys, "--columns")
    offered = dict.fromkeys(column.key for sheet in sheets for column in columns(sheet))
    if unknown := [key for key in wanted if key not in offered]:
        raise unknown_name("column", unknown[0], offered)
    return [replace(sheet, keys=wanted) for sheet in sheets]


def with_rows(sheet: Sheet, names: Iterable[str]) -> Sheet:
    """Returns a sheet with those of the named rows that it has, in the order of the names."""
    by_name = {entry.name: entry for entry in sheet.entries}
    entries = {name: by_name[name] for name in names if name in by_name}
    sittings = [
        sitting._replace(speeds=speeds)
        for sitting in sheet.sittings
        if (speeds := {name: sitting.speeds[name] for name in entries if name in sitting.speeds})
    ]
    studies = [Study.of(entry.row) for entry in entries.values() if entry.row]
    return replace(
        sheet,
        entries=list(entries.values()),
        sittings=sittings,
        bench=sheet.bench if any(entry.speed for entry in entries.values()) else None,
        grids=[grid for grid in sheet.grids if studies.count(grid.study) > 1],
    )

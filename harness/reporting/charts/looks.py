"""A colour and a shape for each series, and their legend. Shapes survive a print in grey."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import altair as alt

from ablations.catalogue import BUILT_IN
from harness.reporting.charts.style import BLUE, ORANGE, WIDTH, lines_of, width_of
from harness.reporting.sheet import Entry

_STAR = "M0,-1.2L.35,-.45L1.15,-.37L.55,.2L.7,1L0,.6L-.7,1L-.55,.2L-1.15,-.37L-.35,-.45Z"
_HOURGLASS = "M-1,-1H1L.2,0L1,1H-1L-.2,0Z"
# Seven colours and eight shapes make 56 pairs before one repeats.
_COLOURS = (BLUE, ORANGE, "#009E73", "#CC79A7", "#000000", "#E69F00", "#56B4E9")
_SHAPES = ("circle", "triangle-up", "square", "diamond", "cross", "triangle-down")
_FAMILIES = {"convnet": "ConvNet", "swin": "Swin", "cvt": "CvT", "vit": "ViT"}
_LINE = 10  # Vega's, in a legend
_SYMBOL = 17  # a legend's symbol, with the room on both sides of it


class Look(NamedTuple):
    colour: str
    shape: str


def looks() -> Iterator[Look]:
    return map(Look, itertools.cycle(_COLOURS), itertools.cycle((*_SHAPES, _STAR, _HOURGLASS)))


def family(entry: Entry) -> str | None:
    """Returns the family of a built-in variant. A user's variant is a series of its own."""
    label = entry.row.label if entry.row else None
    if entry.study not in BUILT_IN or (label and (label.factors or label.match)):
        return None
    return _FAMILIES.get(entry.network.model.family)


def entry_looks(entries: Sequence[Entry]) -> dict[str, Look]:
    """Returns each entry's look by its name: its family's, or one that no family here has."""
    of_family = dict(zip(_FAMILIES.values(), looks(), strict=False))
    taken = {of_family[name] for name in map(family, entries) if name}
    free = (look for look in looks() if look not in taken)
    return {e.name: of_family[name] if (name := family(e)) else next(free) for e in entries}


def series_channels(
    series: Mapping[str, Look], listed: Sequence[str], left: float, top: float, width: float = WIDTH
) -> dict[str, Any]:
    """Returns colour and shape for the field `series`, with a legend of those `listed`.

    The legend starts `left` of the plot, and cuts no name short.
    """
    texts = {name: lines_of(name, width - _SYMBOL) for name in listed}
    legend = alt.Legend(
        title=None,
        values=list(listed),
        labelExpr=f"{lookup(list(texts.values()))}[datum.index]",
        columns=_columns(listed, width),
        direction="horizontal",
        orient="none",
        legendX=-left,
        legendY=top,
    )
    colours, shapes = map(list, zip(*series.values(), strict=True))
    shown = legend if listed else None
    return {
        "color": alt.Color("series:N", legend=shown).scale(domain=list(series), range=colours),
        "shape": alt.Shape("series:N", legend=shown).scale(domain=list(series), range=shapes),
    }


def legend_height(listed: Sequence[str], width: float = WIDTH) -> float:
    rows = itertools.batched(listed, _columns(listed, width), strict=False)
    return sum(1 + _LINE * max(len(lines_of(name, width - _SYMBOL)) for name in r) for r in rows)


def lookup(texts: Sequence[Sequence[str]]) -> str:
    """Writes texts of several lines as a list in Vega's expressions, where they stay text."""
    return json.dumps([lines[0] if len(lines) == 1 else lines for lines in texts])


def _columns(names: Sequence[str], width: float) -> int:
    return next(n for n in (5, 4, 3, 2, 1) if n == 1 or _row_width(names, n) <= width)


def _row_width(names: Sequence[str], columns: int) -> float:
    return sum(
        max(map(width_of, names[column::columns])) + _SYMBOL
        for column in range(min(columns, len(names)))
    )

"""The axis of a figure that has a row for each variant, with its name whole."""

import itertools
from collections.abc import Sequence, Sized
from typing import Any, NamedTuple

import altair as alt

from harness.reporting.charts.looks import lookup
from harness.reporting.charts.style import LINE, lines_of, width_of
from harness.reporting.names import step_numbers
from harness.reporting.sheet import Entry

MOST_ROWS = 80
_LABEL_PADDING = 4


class Rows(NamedTuple):
    centres: list[float]  # in points from the top
    names: list[list[str]]  # each in lines
    bottoms: list[float]

    @classmethod
    def of(cls, entries: Sequence[Entry], widest: float, least_height: float = 12) -> Rows:
        """Wraps the names to a width, and gives each row the height of its lines."""
        numbers = step_numbers(entry.name for entry in entries)
        texts = [
            (f"{numbers[e.name]}: {e.title}" if e.name in numbers else e.name) + e.mark
            for e in entries
        ]
        names = [lines_of(text, widest) for text in texts]
        heights = [max(least_height, LINE * len(lines) + 3) for lines in names]
        bottoms = list(itertools.accumulate(heights))
        return cls([b - h / 2 for b, h in zip(bottoms, heights, strict=True)], names, bottoms)

    @property
    def height(self) -> float:
        return self.bottoms[-1]

    @property
    def width(self) -> float:
        """The room that the names take."""
        return max(width_of(line) for lines in self.names for line in lines) + _LABEL_PADDING

    def y(self, named: bool = True) -> alt.Y:
        """Returns the channel for the field `y`, which holds a row's centre."""
        pairs = zip(self.centres, self.names, strict=True)
        first_lines = [centre - LINE * (len(lines) - 1) / 2 for centre, lines in pairs]
        axis: Any = alt.Axis(
            values=first_lines,
            labelExpr=f"{lookup(self.names)}[indexof({first_lines}, datum.value)]",
            labelPadding=_LABEL_PADDING,
            labelOverlap=False,
            labelFlush=False,
            ticks=False,
            domain=False,
            grid=False,
        )
        scale = alt.Scale(domain=[self.height, 0], nice=False)
        return alt.Y("y:Q", title=None, axis=axis if named else None, scale=scale)


def cut_note(rows: Sized) -> list[str]:
    return [f"These are the first {MOST_ROWS} of {len(rows)} rows."] * (len(rows) > MOST_ROWS)

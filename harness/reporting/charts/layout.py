"""Chooses a scatter plot's height and labels, so that every name is whole and near its mark."""

import itertools
import string
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from harness.reporting.charts import labels
from harness.reporting.charts.style import PLOT_WIDTH, Span, width_of

type Segment = tuple[float, float, float, float]  # x and y of both ends, in the axes' units

_HEIGHTS = (150, 200, 250)
_LETTER = 16  # a name no wider than this gains nothing by giving way to a letter


class Layout(NamedTuple):
    across: Span
    up: Span
    texts: dict[int, str]  # by the point's index: its name, or a letter for the legend to explain
    groups: dict[int, list[int]]  # the points that share a label, by the one that it leads to
    boxes: dict[int, labels.Box]  # of the groups that there is room to label

    @property
    def labelled(self) -> set[int]:
        return {index for anchor in self.boxes for index in self.groups[anchor]}


def lay_out(
    points: Sequence[dict[str, Any]], names: dict[int, str], lines: Sequence[Segment]
) -> Layout:
    """Tries the names themselves, then letters for ever shorter ones, each at several heights."""
    across = Span.of_costs([p[end] for p in points for end in ("left", "right")], PLOT_WIDTH)
    ends = [point[end] for point in points for end in ("low", "high")]
    bars = [(p["x"], p["low"], p["x"], p["high"]) for p in points if p["high"] > p["low"]]
    bars += [(p["left"], p["y"], p["right"], p["y"]) for p in points if p["right"] > p["left"]]
    attempts = dict.fromkeys(
        (tuple(_lettered(names, widest).items()), height)
        for widest in (PLOT_WIDTH / 2, PLOT_WIDTH / 4, _LETTER)
        for height in _HEIGHTS
        if height >= min(10 * len(points), _HEIGHTS[-1])
    )
    tried = []
    for texts, height in attempts:
        up = Span.around(ends, 0.3, height)
        plot = labels.Plot(
            (across.length, up.length),
            [(across.to_points(point["x"]), up.to_points(point["y"])) for point in points],
            _on_page(bars, across, up),
            _on_page(lines, across, up),
        )
        together = labels.coinciding({index: plot.marks[index] for index in names})
        groups = dict(sorted((group[len(group) // 2], group) for group in together))
        joined = {anchor: _joined(dict(texts), group) for anchor, group in groups.items()}
        tried.append(Layout(across, up, dict(texts), groups, labels.place(plot, joined)))
        if len(tried[-1].labelled) == len(names):
            break
    return max(tried, key=lambda layout: len(layout.labelled))


def label_fields(layout: Layout, index: int, point: dict[str, Any]) -> dict[str, Any]:
    """Returns a label's text, centre and box, and the end of its leader, in the axes' units."""
    across, up, box = layout.across, layout.up, layout.boxes[index]
    spot = across.to_points(point["x"]), up.to_points(point["y"])
    places = {"label": box.centre, "end": box.nearest(spot), "from": box[:2], "to": box[2:]}
    fields = {
        "label": _joined(layout.texts, layout.groups[index]),
        "x": point["x"],
        "y": point["y"],
    }
    for part, (x, y) in places.items():
        fields |= {f"{part}_x": across.to_value(x), f"{part}_y": up.to_value(y)}
    return fields


def _joined(texts: dict[int, str], group: list[int]) -> str:
    return ", ".join(texts[index] for index in group)


def _lettered(names: dict[int, str], widest: float) -> dict[int, str]:
    letters = (letter for letter in _letters() if letter not in names.values())
    return {i: name if width_of(name) <= widest else next(letters) for i, name in names.items()}


def _letters() -> Iterator[str]:
    """Yields A to Z, then AA and so on, without the two that look like digits."""
    alphabet = [letter for letter in string.ascii_uppercase if letter not in "IO"]
    for length in itertools.count(1):
        yield from map("".join, itertools.product(alphabet, repeat=length))


def _on_page(
    segments: Sequence[Segment], across: Span, up: Span
) -> list[tuple[labels.Point, labels.Point]]:
    return [
        ((across.to_points(x), up.to_points(y)), (across.to_points(x2), up.to_points(y2)))
        for x, y, x2, y2 in segments
    ]

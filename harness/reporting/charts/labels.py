"""Places a scatter plot's labels near their marks, clear of marks and of each other. In points."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.reporting.charts.style import FONT_SIZE, width_of

Point = tuple[float, float]
Array = NDArray[np.float64]

MARK_RADIUS = 3.0
FARTHEST = 26  # from a mark to its label
_DIRECTIONS = 24
_ATTEMPTS = 4
_MOST_IN_A_LABEL = 4
# What each fault costs, in points of distance. A label hides the piece of a line that it is on.
_ON_A_BAR, _ON_A_LINE, _CROSSING, _NEARER_TO_ANOTHER = 40, 7, 12, 5


class Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float

    @property
    def centre(self) -> Point:
        return (self.left + self.right) / 2, (self.bottom + self.top) / 2

    def nearest(self, point: Point) -> Point:
        return min(max(point[0], self.left), self.right), min(max(point[1], self.bottom), self.top)


class Plot(NamedTuple):
    size: Point
    marks: Sequence[Point]
    bars: Sequence[tuple[Point, Point]]
    lines: Sequence[tuple[Point, Point]]


def coinciding(marks: dict[int, Point]) -> list[list[int]]:
    """Groups the marks that cover one another's centres, from the highest down."""
    groups: list[list[int]] = []
    for index in sorted(marks, key=lambda index: -marks[index][1]):
        for group in groups:
            near = all(math.dist(marks[index], marks[other]) < MARK_RADIUS for other in group)
            if near and len(group) < _MOST_IN_A_LABEL:
                group.append(index)
                break
        else:
            groups.append([index])
    return groups


def place(plot: Plot, texts: dict[int, str]) -> dict[int, Box]:
    """Returns a box for the text of each mark that there is room for, the most crowded first."""
    marks = np.array(plot.marks)
    bars, lines = _dots(plot.bars), _dots(plot.lines)
    choices = {i: _choices(plot, marks, i, text, bars, lines) for i, text in texts.items()}
    order, best = sorted(texts, key=lambda index: len(choices[index][0])), dict[int, Box]()
    for _ in range(_ATTEMPTS):
        best = max(best, boxes := _in_order(marks, order, choices), key=len)
        if len(boxes) == len(texts):
            break
        order.sort(key=lambda index: index in boxes)
    return best


def _choices(
    plot: Plot, marks: Array, index: int, text: str, bars: Array, lines: Array
) -> tuple[Array, Array]:
    """Returns the boxes in rings around a mark that cover no mark, and the cost of each."""
    spot, half = marks[index], np.array([width_of(text) / 2 + 0.8, 0.52 * FONT_SIZE])
    angles = np.arange(_DIRECTIONS) * 2 * math.pi / _DIRECTIONS
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    gaps = np.arange(MARK_RADIUS + 0.5, FARTHEST, 3)[:, None, None]
    # Far enough along each direction for the box's edge, not its centre, to keep the gap.
    reach = half * np.clip(1.5 * directions, -1, 1)
    centres = (spot + gaps * directions + reach).reshape(-1, 2)
    costs = (gaps[..., 0] + np.abs(directions[:, 1]) - 0.5 * directions[:, 0]).ravel()
    boxes = np.concatenate([centres - half, centres + half], axis=1)
    covered = np.concatenate([marks - MARK_RADIUS, marks + MARK_RADIUS], axis=1)
    free = ((centres >= half) & (centres <= np.array(plot.size) - half)).all(axis=1)
    free &= ~_overlaps(boxes, covered).any(axis=1)
    boxes, costs = boxes[free], costs[free]
    distances = np.hypot(*(marks[:, None].clip(boxes[:, :2], boxes[:, 2:]) - marks[:, None]).T)
    rivals = (distances < distances[:, index, None] + 2).sum(axis=1) - 1
    apart = np.hypot(*(marks - spot).T) > MARK_RADIUS
    return boxes, (
        costs
        + _ON_A_BAR * _overlaps(boxes, bars).any(axis=1)
        + _ON_A_LINE * _overlaps(boxes, lines).any(axis=1)
        + _CROSSING * _crossed(_leaders(spot, boxes), covered[apart]).sum(axis=1)
        + _NEARER_TO_ANOTHER * np.minimum(rivals, 3)
    )


def _in_order(
    marks: Array, order: list[int], choices: dict[int, tuple[Array, Array]]
) -> dict[int, Box]:
    """Gives each its cheapest box such that no label meets another, or another's leader."""
    placed: dict[int, Box] = {}
    taken, drawn = np.empty((0, 4)), np.empty((0, 4))
    for index in order:
        boxes, costs = choices[index]
        leaders = _leaders(marks[index], boxes)
        blocked = _overlaps(boxes, np.vstack([taken, drawn])).any(axis=1)
        blocked |= _crossed(leaders, taken).any(axis=1)
        if not blocked.all():
            tangled = _crossed(leaders[4:], drawn + np.array([-1, -1, 1, 1])).any(axis=1)
            best = int(np.argmin(np.where(blocked, np.inf, costs + _CROSSING * tangled)))
            placed[index] = Box(*boxes[best].tolist())
            # Side by side, two labels would read as one.
            taken = np.vstack([taken, boxes[best] + np.array([-2.5, 0, 2.5, 0])])
            drawn = np.vstack([drawn, np.tile(leaders[:, best], 2)])
    return placed


def _leaders(spot: Array, boxes: Array) -> Array:
    """Returns dots along the line from a mark to each box: (dot, box, x and y)."""
    ends = spot.clip(boxes[:, :2], boxes[:, 2:])
    return spot + np.linspace(0.1, 1, 12)[:, None, None] * (ends - spot)


def _crossed(leaders: Array, boxes: Array) -> NDArray[np.bool_]:
    """Returns whether each leader passes through each box."""
    return _overlaps(np.tile(leaders, 2), boxes).any(axis=0)


def _dots(segments: Sequence[tuple[Point, Point]]) -> Array:
    """Returns boxes of no size, close together along the segments."""
    dots = [np.linspace(a, b, 2 + int(math.dist(a, b) / 3)) for a, b in segments]
    return np.tile(np.vstack([np.empty((0, 2)), *dots]), 2)


def _overlaps(boxes: Array, others: Array) -> NDArray[np.bool_]:
    left, bottom, right, top = np.moveaxis(boxes, -1, 0)[..., None]
    return (
        (left < others[:, 2])
        & (others[:, 0] < right)
        & (bottom < others[:, 3])
        & (others[:, 1] < top)
    )

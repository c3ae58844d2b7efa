"""Places the labels of a scatter plot so that none covers another, or a point. Units are pixels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Point = tuple[float, float]

_MARK_RADIUS = 4.5
_DIRECTIONS = 24
_CROSSING = 12  # how many pixels of distance it is worth for a leader not to cross something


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


def text_width(text: str, font_size: float) -> float:
    """A little more than it takes in Arial."""

    def ems(letter: str) -> float:
        if letter in "MW@" or not letter.isascii():
            return 1.0
        return (
            0.34
            if letter in "fijlrt.,:-[]() "
            else 0.84
            if letter in "mw" or letter.isupper()
            else 0.58
        )

    return font_size * sum(map(ems, text))


def place(
    points: Sequence[Point], texts: Sequence[str | None], font_size: float, area: Point
) -> list[Box | None]:
    """A free box for each text, the most crowded first. None where there is no text or no room."""
    spots = np.array(points)
    taken = np.concatenate([spots - _MARK_RADIUS, spots + _MARK_RADIUS], axis=1)
    leaders = np.empty((0, 2))  # points along the lines from labels to their marks
    boxes: list[Box | None] = [None] * len(points)
    wanted = [(index, text) for index, text in enumerate(texts) if text]
    wanted.sort(key=lambda item: -int((np.hypot(*(spots - spots[item[0]]).T) < 25).sum()))
    for index, text in wanted:
        half = np.array([text_width(text, font_size) / 2 + 1.5, 0.58 * font_size])
        candidates, costs = _candidates(spots[index], half, area)
        free = ~_overlaps(candidates, taken).any(axis=1)
        candidates, costs = candidates[free][:120], costs[free][:120]
        if not len(candidates):
            continue
        ends = spots[index].clip(candidates[:, :2], candidates[:, 2:])
        lines = spots[index] + np.linspace(0.1, 1, 12)[:, None, None] * (ends - spots[index])
        others = np.delete(taken, index, axis=0)
        crossed = _overlaps(np.tile(lines, 2).reshape(-1, 4), others).reshape(*lines.shape[:2], -1)
        crossings = (
            crossed.any(axis=0).sum(axis=1)
            + _overlaps(candidates, np.tile(leaders, 2)).any(axis=1) * 3
        )
        # A label without a leader must be nearer to its own mark than to any other.
        gaps = np.hypot(
            *(spots[:, None].clip(candidates[:, :2], candidates[:, 2:]) - spots[:, None]).T
        )
        rivals = (gaps < gaps[:, index, None] + 2).sum(axis=1) - 1
        best = int(np.argmin(costs + _CROSSING * crossings + 4 * np.minimum(rivals, 3)))
        boxes[index] = Box(*candidates[best].tolist())
        taken = np.vstack([taken, candidates[best]])
        leaders = np.vstack([leaders, lines[:, best]])
    return boxes


def _candidates(
    spot: NDArray[np.float64], half: NDArray[np.float64], area: Point
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Boxes in rings around the spot, nearest and most level first, with a cost for each."""
    angles = np.arange(_DIRECTIONS) * 2 * math.pi / _DIRECTIONS
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    gaps = np.arange(_MARK_RADIUS + 1, max(area) / 2, 4)[:, None, None]
    # Far enough along each direction for the box's edge, not its centre, to keep the gap.
    reach = (half / np.maximum(np.abs(directions), 1e-9)).min(axis=1, keepdims=True)
    centres = (spot + (gaps + reach) * directions).reshape(-1, 2)
    costs = (gaps[..., 0] + 2 * np.abs(directions[:, 1]) - 0.5 * directions[:, 0]).ravel()
    inside = ((centres >= half) & (centres <= np.array(area) - half)).all(axis=1)
    return np.concatenate([centres - half, centres + half], axis=1)[inside], costs[inside]


def _overlaps(boxes: NDArray[np.float64], others: NDArray[np.float64]) -> NDArray[np.bool_]:
    left, bottom, right, top = boxes.T[..., None]
    return (
        (left < others[:, 2])
        & (others[:, 0] < right)
        & (bottom < others[:, 3])
        & (others[:, 1] < top)
    )

"""Places the labels of a scatter plot so that none covers another, or a point. Units are pixels."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Point = tuple[float, float]

_MARK_RADIUS = 5
_DIRECTIONS = 16


class Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float

    @classmethod
    def around(cls, centre: Point, half_width: float, half_height: float) -> "Box":
        x, y = centre
        return cls(x - half_width, y - half_height, x + half_width, y + half_height)

    @property
    def centre(self) -> Point:
        return (self.left + self.right) / 2, (self.bottom + self.top) / 2

    def overlaps(self, other: "Box") -> bool:
        apart = self.right <= other.left or other.right <= self.left
        return not (apart or self.top <= other.bottom or other.top <= self.bottom)

    def nearest(self, point: Point) -> Point:
        return min(max(point[0], self.left), self.right), min(max(point[1], self.bottom), self.top)


def place(
    points: Sequence[Point], texts: Sequence[str], font_size: float, area: Point
) -> list[Box | None]:
    """The nearest free box for each label, the most crowded first; None if there is no room."""
    taken = [Box.around(point, _MARK_RADIUS, _MARK_RADIUS) for point in points]
    boxes: list[Box | None] = [None] * len(points)
    crowding = [sum(math.dist(point, other) < 40 for other in points) for point in points]
    for index in sorted(range(len(points)), key=lambda index: -crowding[index]):
        half = (0.29 * font_size * len(texts[index]) + 2, 0.6 * font_size)
        for box in _candidates(points[index], half, area):
            if not any(box.overlaps(other) for other in taken):
                boxes[index] = box
                taken.append(box)
                break
    return boxes


def _candidates(point: Point, half: Point, area: Point) -> Iterator[Box]:
    angles = (2 * math.pi * turn / _DIRECTIONS for turn in range(_DIRECTIONS))
    sideways_first = sorted(angles, key=lambda angle: round(abs(math.sin(angle)), 3))
    for gap in range(_MARK_RADIUS + 1, int(max(area)), 6):
        for angle in sideways_first:
            x = point[0] + (gap + half[0]) * math.cos(angle)
            y = point[1] + (gap + half[1]) * math.sin(angle)
            if half[0] <= x <= area[0] - half[0] and half[1] <= y <= area[1] - half[1]:
                yield Box.around((x, y), *half)

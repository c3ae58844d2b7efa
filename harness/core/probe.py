"""What code does, as a few numbers. Two records of equal inputs are alike only if these agree."""

from typing import Self

from ablations.specs.base import Frozen, Items

_PRECISE, _ROUGH = 1e-6, 2e-3


class Probe(Frozen):
    """The numbers are of a size near 1, and may differ by rounding from one machine to another."""

    code: Items[str] = ()  # digests of the user's modules that were loaded
    precise: Items[float] = ()  # computed in fp64
    rough: Items[float] = ()  # in fp32

    def __add__(self, other: Self) -> Probe:
        return Probe(**{name: values + getattr(other, name) for name, values in self})

    def agrees(self, other: Probe | None) -> bool:
        return (
            other is not None
            and self.code == other.code
            and _close(self.precise, other.precise, _PRECISE)
            and _close(self.rough, other.rough, _ROUGH)
        )


def _close(one: tuple[float, ...], other: tuple[float, ...], tolerance: float) -> bool:
    return len(one) == len(other) and all(
        abs(a - b) <= tolerance for a, b in zip(one, other, strict=True)
    )

"""What every family's spec can do."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from ablations.specs.base import Frozen

Width = Annotated[int, Field(gt=0, le=8192)]
Depth = Annotated[int, Field(gt=0, le=256)]
Heads = Annotated[int, Field(gt=0, le=256)]
Kernel = Annotated[int, Field(gt=0, le=101)]
Ratio = Annotated[float, Field(gt=0, le=64)]


class Architecture(Frozen, ABC):
    SIZE_BOUND: ClassVar[tuple[str, ...]] = ()
    """The fields that stop mattering in a block whose map is small."""

    HIDDEN_RATIO: ClassVar[str | None] = None
    """The field that sets the blocks' hidden width, a finer way to resize than the width itself."""

    @abstractmethod
    def scaled(self, width_multiplier: float, window: int = 7) -> Self:
        """Returns the same topology at a protocol's width, and its window if the spec has none."""

    def reach(self, image_size: int) -> list[Hashable]:
        """Returns what the `SIZE_BOUND` fields amount to in each block, at this image size."""
        return []

    def code_files(self) -> dict[str, str]:
        """Returns the user's files that building it runs, each with a digest of its syntax."""
        return {}

    def in_folder(self, folder: Path | None) -> Self:
        """Returns the spec with those files in this folder, which no record stores."""
        return self

    def settings(self) -> dict[str, Any]:
        """Returns the fields that a variant can change."""
        return self.model_dump(mode="json")

    def identity(self) -> dict[str, Any]:
        """Returns the fields that a record's key covers."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def changed(self, diff: dict[str, Any]) -> dict[str, Any]:
        """Returns the fields of a child, still to be validated."""
        return dict(self) | diff


def channels(width: float, multiple: int = 1) -> int:
    """Rounds to the nearest positive multiple."""
    return max(1, round(width / multiple)) * multiple


def require_odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("must be odd, so that padding keeps the map's size")
    return size


def require_divisible(widths: list[int], heads: list[int]) -> None:
    for width, count in zip(widths, heads, strict=True):
        if width % count:
            raise ValueError(f"heads: {count} heads do not divide the width {width}")

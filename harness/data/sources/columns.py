"""Which columns of a table hold the file, the label, the split and the group."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ablations.errors import HarnessError
from harness.data.sources.names import is_image
from harness.data.sources.table import SAMPLE_ROWS, NoImages, Row, Table

_FILE = re.compile(r"(image|img)?(file)?(name|path|id)?s?")
_LABELS = (
    re.compile(r"labels?"),
    re.compile(r"(class|category|label|target)(name|label|id|index|idx)?|classes|y"),
    re.compile(r"diagnosis|dx|species|breed"),
)
_SPLIT = re.compile(r"split|set|subset|partition|usage|dataset|is(train|training|val|valid|test)")
_GROUP = re.compile(r"(group|patient|subject|video|lesion)(id)?")


class Columns(NamedTuple):
    names: list[str]  # in lower case, with letters and digits only
    file: int
    label: int | None
    split: int | None
    group: int | None

    @property
    def label_is_guessed(self) -> bool:
        """Whether the label is merely the only other column."""
        name = "" if self.label is None else self.names[self.label]
        return not any(pattern.fullmatch(name) for pattern in _LABELS)


def cell(row: Row, column: int | None) -> str:
    return row.cells[column] if column is not None and column < len(row.cells) else ""


def find_columns(path: str, table: Table, exists: Callable[[str], object]) -> Columns:
    sample = table.rows[:SAMPLE_ROWS]
    width = len(table.header) or max((len(row.cells) for row in sample), default=0)
    names = [re.sub(r"[\W_]", "", name.lower()) for name in table.header] or [""] * width
    values = [{cell(row, column) for row in sample} - {""} for column in range(width)]

    def matching(pattern: re.Pattern[str]) -> list[int]:
        return [n for n, name in enumerate(names) if name and pattern.fullmatch(name)]

    # Row numbers and numeric labels may look like the names of files without their suffix.
    def fit(column: int) -> tuple[bool, bool, int]:
        found = [value for value in values[column] if exists(value)]
        return any(map(is_image, found)), bool(found) and column in matching(_FILE), len(found)

    file = max(range(width), key=fit, default=None)
    if file is None or not fit(file)[2]:
        raise NoImages(f"{path} names none of the images. Each row needs a file name and a label.")
    # A column called "dataset" may say where an image came from.
    splits = [n for n in matching(_SPLIT) if names[n] != "dataset" or _has_train(values[n])]
    split, group = (next(iter(found), None) for found in (splits, matching(_GROUP)))
    for pattern in _LABELS:
        if labels := [column for column in matching(pattern) if column != file]:
            _require_agreement(path, table, labels)
            return Columns(names, file, labels[0], split, group)
    others = [
        column
        for column in range(width)
        if column not in (file, split, group) and (names[column] or not table.header)
    ]
    if not table.header and len(others) == 5 and all(map(_are_numbers, values[2:])):
        others = others[:1]  # a label and its bounding box, as Tiny ImageNet has them
    return Columns(names, file, others[0] if len(others) == 1 else None, split, group)


def _has_train(values: set[str]) -> bool:
    return any(value.lower().startswith(("train", "val", "test")) for value in values)


def _are_numbers(values: set[str]) -> bool:
    return all(value.isdecimal() for value in values)


def _require_agreement(path: str, table: Table, columns: list[int]) -> None:
    """Accepts several label columns if they make the same classes, as a name and a number do."""
    rows = {tuple(cell(row, column) for column in columns) for row in table.rows}
    if any(len(set(values)) < len(rows) for values in zip(*rows, strict=True)):
        one, other = (table.header[column] for column in columns[:2])
        raise HarnessError(
            f"{path}: `{one}` and `{other}` could each be the label. Call only one `label`."
        )

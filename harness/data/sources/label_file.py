"""A label file's rows, each matched to its image and its split."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.data.sources.columns import Columns, cell, find_columns
from harness.data.sources.names import UNSPLIT, composed, plain_number, split_named
from harness.data.sources.table import Row, read_table

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "?", "-"}
# A fraction, a list, a spreadsheet's error, or text with a control character in it.
_NO_CLASS = re.compile(
    r"-?(\d*[.,]\d+(e[+-]?\d+)?|inf)|\[.*\]|\{.*\}|#[a-z/0]+[!?]|.*[\x00-\x1f].*",
    re.IGNORECASE | re.DOTALL,
)
_EXPONENT = re.compile(r"-?\d(\.\d+)?e[+-]\d\d?", re.IGNORECASE)
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}

type Finder = Callable[[str, str], list[str]]
"""Returns the images that a name may mean, given the split that its row is in."""


class Entry(NamedTuple):
    label: str
    group: str
    line: int


@dataclass(frozen=True)
class LabelFile:
    path: str
    header: list[str]
    columns: Columns
    splits: dict[str, dict[str, Entry]] = field(default_factory=dict)  # then by the image's path
    faults: dict[str, str] = field(default_factory=dict)  # the first in each split


def read_label_file(
    path: str, content: bytes, split: str, find: Finder, split_of: Callable[[str], str]
) -> LabelFile:
    """Reads the rows. A row's split is its own cell, else `split`, else that of its image."""

    def exists(name: str) -> list[str]:
        return find(name, split)

    table = read_table(path, content, exists)
    columns = find_columns(path, table, exists)
    file = LabelFile(path, table.header, columns)
    if columns.label is None:
        return file
    for row in table.rows:
        name, own = cell(row, columns.file), _split(row, columns, split)
        images = find(name, own or split)
        if own == UNSPLIT and len(images) == 1:
            own = split_of(images[0])
        label = _label(cell(row, columns.label))
        entry = Entry(label, cell(row, columns.group), row.line)
        if own is None:
            fault = f"the split {cell(row, columns.split)!r} is none of train, val and test"
        elif len(row.cells) > len(columns.names):
            fault = "it has more cells than there are columns. Put quotes around such a label"
        elif not images:
            fault = f"there is no image {name!r}"
        elif len(images) > 1:
            fault = f"{name!r} may be {images[0]} or {images[1]}. Give its whole path"
        elif (first := file.splits.setdefault(own, {}).setdefault(images[0], entry)).label != label:
            fault = f"{name} is {label!r}, but {first.label!r} on line {first.line}"
        else:
            continue
        file.faults.setdefault(own or UNSPLIT, f"{path}, line {row.line}: {fault}.")
    for name, entries in list(file.splits.items()):
        if all(_is_missing(entry.label) or entry.label == "-1" for entry in entries.values()):
            del file.splits[name]  # an unlabelled split
        elif found := _label_fault(entries):
            file.faults.setdefault(name, f"{path}, {found}.")
    return file


def _split(row: Row, columns: Columns, default: str) -> str | None:
    """Returns a row's split, or None if its cell names none."""
    if columns.split is None:
        return default
    name, value = columns.names[columns.split], cell(row, columns.split)
    if not name.startswith("is"):
        split = "val" if value.lower() == "dev" else split_named(value)
        return None if split == UNSPLIT else split
    if (truth := _TRUTH.get(plain_number(value.lower()))) is None:
        return None
    meant = split_named(name.removeprefix("is"))
    return meant if truth else "test" if meant == "train" else "train"


def _label(text: str) -> str:
    """Returns a cell as a class's name: a whole number in plain digits, or text in plain spaces."""
    number = unicodedata.normalize("NFKC", text)
    if _EXPONENT.fullmatch(number) and float(number).is_integer():  # as numpy.savetxt writes
        return str(int(float(number)))
    if re.fullmatch(r"-?[0-9]+", number := plain_number(number)):
        return number
    return composed(text).replace("\N{NO-BREAK SPACE}", " ")


def _is_missing(label: str) -> bool:
    return label.lower() in _MISSING


def _label_fault(entries: dict[str, Entry]) -> str | None:
    """Returns what is wrong with the first label that is no class, or is a class spelled anew."""
    lines = {entry.label: entry.line for entry in reversed(entries.values())}
    texts = Counter(e.label for e in entries.values() if not e.label.lstrip("-").isdecimal())
    spellings: dict[str, str] = {}
    for label in sorted(lines, key=lines.__getitem__):
        where = f"line {lines[label]}"
        if _is_missing(label) or (label == "-1" and "0" in lines):
            return f"{where}: {label!r} stands for no label. Give the row one, or remove it"
        if _NO_CLASS.fullmatch(label):
            return f"{where}: the label {label!r:.60} must be one name or one whole number"
        if texts.total() == texts[label] == 1 and len(entries) > len(lines):
            return f"{where}: {label!r} is the only label that is not a number. Correct it"
        key = " ".join(label.casefold().split())
        # Single letters may well be classes in both cases, as in sets of handwriting.
        if len(label) > 1 and (first := spellings.setdefault(key, label)) != label:
            return f"{where}: {label!r} is {first!r} on line {lines[first]}. Spell a class one way"
    return None

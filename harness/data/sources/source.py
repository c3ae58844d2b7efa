"""What every kind of source yields, and the names that splits go by."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.core.digest import digest
from harness.data.images import Images

_SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
UNSPLIT = "all"

_LITTER = ("__macosx", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin", "__pycache__")


@dataclass(frozen=True, eq=False)
class Labelled:
    images: Images
    labels: NDArray[np.int64]  # positions in `classes`
    classes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Source:
    """`train` may be missing, and so may the held-out split. An unsplit source has only `whole`."""

    name: str
    train: Labelled | None = None
    test: Labelled | None = None
    whole: Labelled | None = None
    notes: list[str] = field(default_factory=list)


def split_named(name: str) -> str:
    """The split that the last such word of a name stands for, as in `x_train` or `Training set`."""
    words = (word.removesuffix("set") for word in re.findall("[a-z]+", name.lower())[::-1])
    return next((_SPLITS[word] for word in words if word in _SPLITS), UNSPLIT)


def choose_splits(found: Iterable[str], notes: list[str]) -> dict[str, str]:
    """Each field of `Source` with the split that fills it. Test splits often have no labels."""
    names = set(found)
    if {"val", "test"} <= names:
        notes.append("Scores are on the validation split; the test split is left alone.")
    roles = {"train": "train", "test": "val" if "val" in names else "test", "whole": UNSPLIT}
    return {role: split for role, split in roles.items() if split in names}


def is_litter(name: str) -> bool:
    """Hidden files, and what archives and file browsers leave behind."""
    return name.startswith(".") or name.lower() in _LITTER


def class_name(text: str) -> str:
    """macOS stores an accent as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", text)


def distinct(names: list[str]) -> list[str]:
    """Two classes may share a name, as ImageNet's two cranes do. Those get their numbers."""
    counts = Counter(names)
    return [f"{name} ({n})" if counts[name] > 1 else name for n, name in enumerate(names)]


def stat_signature(paths: Iterable[Path]) -> str:
    """Unlike the time of modification, the time of change survives no edit or copy."""

    def facts(path: Path) -> tuple[int, ...]:
        try:
            stat = path.stat()
        except OSError:
            return ()
        return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    return digest([(str(path.absolute()), facts(path)) for path in paths])

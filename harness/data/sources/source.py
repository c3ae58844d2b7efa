"""What every kind of source yields, and the names that splits go by."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.data.images import Images
from harness.records import digest

SPLITS = {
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


def stat_signature(paths: Iterable[Path]) -> str:
    """Unlike the time of modification, the time of change survives no edit or copy."""
    stats = ((path, path.stat()) for path in paths if path.exists())
    return digest([(str(p.absolute()), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for p, s in stats])

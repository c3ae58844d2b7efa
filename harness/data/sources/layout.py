"""Tells splits, classes and mere wrappers apart, and stops where it cannot."""

import re
from collections import Counter

from ablations.errors import HarnessError
from harness.data.sources.names import (
    UNSPLIT,
    is_generic,
    own_words,
    split_named,
    splits_named,
)
from harness.data.sources.tree import Folder

_UNLABELLED = {"unknown", "unlabeled", "unlabelled"}
_BESIDE_SPLITS = _UNLABELLED | {
    *("pred", "predict", "prediction", "predictions", "inference", "extra"),
    *("dev", "eval", "evaluation", "holdout", "sample", "samples", "examples"),
}
_GROUP_NAME = re.compile(
    r"(patient|subject|person|case|study|scan|slide|video|vid|clip|seq|session|[psv])[ _-]?\d+",
    re.IGNORECASE,
)
_MOST_SPLITS = 5


def wrappers(top: Folder) -> list[Folder]:
    """Returns `top` and each lone folder that merely wraps the rest, as archives have them."""
    if len(top.image_folders) != 1:
        return [top]
    only = top.image_folders[0]
    split, inner = split_named(only.name), only.image_folders
    if split == UNSPLIT:
        wraps = bool(inner) or is_generic(only.name) or only.name.lower() in _UNLABELLED
    else:
        wraps = split == split_named(top.name) or _are_a_pair(_named(wrappers(only)[-1]))
    return [top, *wrappers(only)] if wraps else [top]


def class_folders(top: Folder) -> list[Folder]:
    """Returns the folders that would be the classes of a split. A flat one has none."""
    return wrappers(top)[-1].image_folders


def split_folders(root: Folder, listed: set[str]) -> dict[str, Folder]:
    """Returns the folder of each split, if any. Those in `listed` have a label file."""
    named = _named(root)
    if not named or not _are_splits(root, named, listed):
        return {}
    splits: dict[str, Folder] = {}
    # Of two folders for one split, a flat one may be unlabelled and so of no use.
    for folder in sorted(named, key=lambda folder: not class_folders(folder)):
        split = split_named(folder.name)
        first = splits.setdefault(split, folder)
        needed = class_folders(folder) or not class_folders(first)
        if first is not folder and needed and (split != "test" or class_folders(folder)):
            raise HarnessError(f"{first.path} and {folder.path} name one split. Move one away.")
    return splits


def check_classes(folders: list[Folder]) -> None:
    """Refuses would-be classes that may as well be splits, or that hold the splits."""
    advice = "Use train/CLASS and val/CLASS, or give the labels with --labels."
    if len(folders) > 1 and (found := [f for f in folders if f.name.lower() == "images"]):
        raise HarnessError(f"{found[0].path} does not look like a class. {advice}")
    inner = [{each.name for each in folder.image_folders} for folder in folders]
    counts = Counter(name for names in inner for name in names if not _GROUP_NAME.fullmatch(name))
    shared = sorted(name for name, count in counts.items() if count > 1)
    alike = len(shared) > 1 and (
        all(names == inner[0] for names in inner[:20])
        or (len(folders) <= _MOST_SPLITS and 2 * len(shared) > sorted(map(len, inner))[-2])
    )
    splits = [name for name in shared if splits_named(name) and not own_words(name)]
    if alike or splits:
        name = (splits or shared)[0]
        one, other, *_ = (f for f, names in zip(folders, inner, strict=True) if name in names)
        raise HarnessError(
            f"{one.path} and {other.path} both hold a folder {name}, so it is unclear which are"
            f" the classes. {advice}"
        )


def _named(root: Folder) -> list[Folder]:
    return [folder for folder in root.image_folders if splits_named(folder.name)]


def _are_a_pair(named: list[Folder]) -> bool:
    """Whether two differ only in the split, as `seg_train` and `seg_test`, or share classes."""
    seen: dict[object, str] = {}
    for folder in named:
        split = split_named(folder.name)
        for trait in [own_words(folder.name), *(each.name for each in class_folders(folder))]:
            if seen.setdefault(trait, split) != split:
                return True
    return False


def _are_splits(root: Folder, named: list[Folder], listed: set[str]) -> bool:
    """Whether folders with a split's word in their names are splits. `freight_train` is a class."""
    if _are_a_pair(named) or any(split_named(folder.name) in listed for folder in named):
        return True
    nested = [folder for folder in named if class_folders(folder)]
    plain = [folder for folder in named if not own_words(folder.name)]
    others = [
        folder
        for folder in root.image_folders
        if folder not in named
        and not is_generic(folder.name)
        and not _BESIDE_SPLITS.intersection(own_words(folder.name))
    ]
    if not others:
        kinds = {split_named(folder.name) for folder in named}
        return bool(nested) or len(kinds) == len(named)
    if not plain and len(others) > len(named) and all(map(class_folders, others)):
        return False
    # Among cars and buses, a folder of images called "train" is a class.
    if doubtful := nested + [folder for folder in plain if folder.name.lower() != "train"]:
        raise HarnessError(
            f"{doubtful[0].path} may be a split, or a class like {others[0].path}. If it is a"
            " class, rename it. If it is a split, give that folder as the data, or put the other"
            " images in a split too, as in train/CLASS and val/CLASS."
        )
    return False

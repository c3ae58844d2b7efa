"""A folder for each class, inside a folder for each split or not."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ablations.errors import HarnessError
from harness.data.images import Files
from harness.data.sources.source import (
    UNSPLIT,
    Labelled,
    Source,
    choose_splits,
    class_name,
    is_litter,
    split_named,
    stat_signature,
)

# HEIC and the rest cannot be decoded. They are here so that they are refused, not passed over.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".jxl", ".jp2"),
)


def read_folder(root: Path, name: str) -> Source:
    root, notes = _unwrapped(root), list[str]()
    folders = _subfolders(root)
    splits: dict[str, Path] = {}
    # Among cars and buses, "train" is a class. A split has folders in it.
    named = [
        folder for folder in folders if split_named(folder.name) != UNSPLIT and _subfolders(folder)
    ]
    for folder in named:
        if (first := splits.setdefault(split_named(folder.name), folder)) != folder:
            raise HarnessError(f"{first} and {folder} name one split. Rename or remove one.")
    if named:
        others = (folder for folder in folders if folder not in named)
        notes += [
            f"{folder} is not a split with a folder for each class, and is left out."
            for folder in others
        ]
    else:
        splits[UNSPLIT] = root
        _refuse_unknown_splits(folders)
    chosen = choose_splits(splits, notes)
    return Source(
        name, notes=notes, **{r: _classes(_unwrapped(splits[s]), notes) for r, s in chosen.items()}
    )


def _unwrapped(root: Path) -> Path:
    """Steps into the folder that an archive puts around everything, unless that is a lone split."""
    folders = _subfolders(root)
    if (
        len(folders) != 1
        or not _subfolders(folders[0])
        or root.resolve().is_relative_to(folders[0].resolve())
    ):
        return root
    inner = split_named(folders[0].name)
    return _unwrapped(folders[0]) if inner in (UNSPLIT, split_named(root.name)) else root


def _refuse_unknown_splits(folders: list[Path]) -> None:
    """Where every folder holds the same few folders, either level could be the classes."""
    inner = {tuple(entry.name for entry in _subfolders(folder)) for folder in folders[:20]}
    if len(folders) > 1 and len(inner) == 1 and len(names := inner.pop()) > 1:
        raise HarnessError(
            f"{folders[0]} and {folders[1]} both hold the folders {names[0]} and {names[1]},"
            " so it is unclear which are the classes. Use train/CLASS and val/CLASS."
        )


def _classes(root: Path, notes: list[str]) -> Labelled:
    found: dict[str, list[Path]] = {}
    skipped = [entry for entry in _entries(root) if not entry.is_dir()]
    for folder in _subfolders(root):
        files = list(_files(folder, inside=frozenset({root.resolve()})))
        skipped += [file for file in files if file.suffix.lower() not in _SUFFIXES]
        if images := [file for file in files if file.suffix.lower() in _SUFFIXES]:
            found.setdefault(class_name(folder.name), []).extend(images)
        else:
            notes.append(f"{folder} holds no images, so it is no class there.")
    if not found:
        raise HarnessError(
            f"{root} holds no folders of images. Put each class's images in a folder of its own,"
            f" as in {root / 'cat' / '1.jpg'}."
        )
    if skipped:
        notes.append(
            f"Left out {len(skipped)} files that are not images in a class's folder,"
            f" such as {skipped[0]}."
        )
    classes = sorted(found)
    paths = [path for name in classes for path in found[name]]
    labels = np.repeat(np.arange(len(classes)), [len(found[name]) for name in classes])
    start = len(str(root / "x")) - 1
    files_of_split = Files(root, [str(path)[start:] for path in paths], stat_signature(paths))
    return Labelled(files_of_split, labels, tuple(classes))


def _entries(folder: Path) -> list[Path]:
    try:
        names = [name for name in os.listdir(folder) if not is_litter(name)]  # noqa: PTH208
    except OSError as error:
        raise HarnessError(f"Cannot read {folder}: {error.strerror}.") from error
    return [folder / name for name in sorted(names, key=class_name)]


def _subfolders(folder: Path) -> list[Path]:
    entries = _entries(folder)
    if broken := [entry for entry in entries if not entry.exists() and not entry.suffix]:
        raise HarnessError(f"{broken[0]} is a link to nothing. Mend it or remove it.")
    return [entry for entry in entries if entry.is_dir()]


def _files(folder: Path, inside: frozenset[Path]) -> Iterator[Path]:
    """Follows links, but not back into a folder that it is in."""
    if (real := folder.resolve()) not in inside:
        for entry in _entries(folder):
            yield from _files(entry, inside | {real}) if entry.is_dir() else [entry]

"""A tree of images, with a folder for each class or with label files, in splits or not."""

from pathlib import Path

import numpy as np

from ablations.errors import HarnessError
from harness.core.text import counted
from harness.data.sources.groups import folder_groups, numbered_groups
from harness.data.sources.label_choice import choose_label_files
from harness.data.sources.label_file import Entry, LabelFile
from harness.data.sources.label_search import candidates, named_candidate, read_candidates
from harness.data.sources.layout import check_classes, class_folders, split_folders, wrappers
from harness.data.sources.names import UNSPLIT, composed, is_image
from harness.data.sources.source import Labelled, Source, choose_splits
from harness.data.sources.tree import Folder


def read_folder(top: Folder, name: str, labels: str | Path | None = None) -> Source:
    root, notes = wrappers(top)[-1], list[str]()
    found = ([] if labels is None else [named_candidate(top, labels)]) + candidates(top)
    splits = split_folders(root, {candidate.split for candidate in found})
    found += [each for split, folder in splits.items() for each in candidates(folder, split)]
    folders = splits or {UNSPLIT: root}
    search = read_candidates(top, splits, found)
    files = choose_label_files(search, folders, labels is not None, notes)

    usable = set(files)
    if splits or not files.keys() & {UNSPLIT, "train"}:
        usable |= {split for split, folder in folders.items() if class_folders(folder)}
    if not usable or ("train" in folders and not usable & {"train", UNSPLIT}):
        where = folders.get("train", root).path
        reasons = "".join(f" {error}" for error in list(search.failures.values())[:3])
        raise HarnessError(
            f"{where} holds no folders of images, and no file gives their labels.{reasons} Put each"
            f" class in a folder of its own, as in {where}/cat/1.jpg, or name a CSV with --labels."
        )
    if splits:
        used = [folder for split, folder in splits.items() if split in usable]
        notes += [
            f"{folder.path} is not a split with labelled images, and is left out."
            for folder in root.image_folders
            if folder not in used and not _is_listed(folder, files)
        ]
    if files:
        _note_unlisted([f for s, f in folders.items() if s in files or not splits], files, notes)
    parts = {
        role: _from_file(top, files[split].splits[split])
        if split in files
        else _from_folders(folders[split], notes)
        for role, split in choose_splits(usable, notes).items()
    }
    return Source(name, notes=notes, **parts)


def _is_listed(folder: Folder, files: dict[str, LabelFile]) -> bool:
    return any(path in file.splits[s] for s, file in files.items() for path in folder.walk())


def _note_unlisted(folders: list[Folder], files: dict[str, LabelFile], notes: list[str]) -> None:
    notes.append(f"Labels are from {' and '.join(sorted({f.path for f in files.values()}))}.")
    listed = {path for split, file in files.items() for path in file.splits[split]}
    if rest := [p for folder in folders for p in folder.walk() if p not in listed and is_image(p)]:
        notes.append(f"No label file lists {counted(len(rest), 'image')}, such as {rest[0]}.")


def _from_file(top: Folder, entries: dict[str, Entry]) -> Labelled:
    """Orders the images as class folders would, so that the order of the rows changes nothing."""
    paths = sorted(entries, key=lambda path: (entries[path].label, composed(path).split("/")))
    labels, groups = [entries[p].label for p in paths], [entries[p].group for p in paths]
    return _labelled(top, paths, labels, groups if any(groups) else folder_groups(paths, labels))


def _from_folders(top: Folder, notes: list[str]) -> Labelled:
    root = wrappers(top)[-1]
    check_classes(root.image_folders)
    paths, labels, skipped = list[str](), list[str](), root.files()
    for folder in root.folders:
        before = len(paths)
        for path in folder.walk():
            (paths if is_image(path) else skipped).append(path)
        labels += [composed(folder.name)] * (len(paths) - before)
        if len(paths) == before:
            notes.append(f"{folder.path} holds no images, so it is no class there.")
    if skipped:
        notes.append(
            f"Left out {counted(len(skipped), 'file')} other than images in a class's folder,"
            f" such as {skipped[0]}."
        )
    return _labelled(top, paths, labels, folder_groups(paths, labels))


def _labelled(top: Folder, paths: list[str], labels: list[str], groups: list[str]) -> Labelled:
    positions = {name: position for position, name in enumerate(sorted(set(labels)))}
    numbers = np.array([positions[label] for label in labels], np.int64)
    return Labelled(top.images(paths), numbers, tuple(positions), numbered_groups(groups))

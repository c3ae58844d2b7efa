"""Decides, for each split, whether a label file or the class folders give its labels."""

from ablations.errors import HarnessError
from harness.data.sources.label_file import LabelFile
from harness.data.sources.label_search import Search, may_hold_labels
from harness.data.sources.layout import class_folders
from harness.data.sources.names import UNSPLIT, is_generic
from harness.data.sources.tree import Folder


def choose_label_files(
    search: Search, folders: dict[str, Folder], named: bool, notes: list[str]
) -> dict[str, LabelFile]:
    """Returns the file of each split that takes its labels from one. `named`: by `--labels`."""
    chosen = dict.fromkeys(search.files[0].splits, search.files[0]) if named else {}
    settled = set(chosen)
    if UNSPLIT in settled or (UNSPLIT in folders and len(settled) > 1):
        return _checked(chosen)
    for file in search.files[named:]:
        for split in sorted(file.splits.keys() - settled):
            if _has_other_column(file, search) or (
                not (named and split not in folders) and _folders_win(file, split, folders, notes)
            ):
                continue
            first = chosen.setdefault(split, file)
            if first is not file and _labels(first, split) != _labels(file, split):
                raise HarnessError(
                    f"{first.path} and {file.path} could each be meant. Name one with --labels."
                )
    if UNSPLIT in chosen and "train" in chosen:
        unused = chosen.pop(UNSPLIT)
        notes.append(f"Only the rows of {unused.path} that belong to a split are used.")
    for candidate, error in search.failures.items():
        if may_hold_labels(candidate, error):
            if _is_missed(candidate.split, folders, chosen):
                raise error
            notes.append(f"Not used: {error}")
    return _checked(chosen)


def _labels(file: LabelFile, split: str) -> dict[str, str]:
    return {path: entry.label for path, entry in file.splits[split].items()}


def _has_other_column(file: LabelFile, search: Search) -> bool:
    """Whether a file's only other column is one that another file has beside its labels."""
    if file.columns.label is None or not file.columns.label_is_guessed:
        return False
    name = file.columns.names[file.columns.label]
    return bool(name) and any(
        name in other.columns.names and not other.columns.label_is_guessed for other in search.files
    )


def _folders_win(file: LabelFile, split: str, folders: dict[str, Folder], notes: list[str]) -> bool:
    """Whether the file only repeats the images' class folders. Stops if the two differ."""
    home = folders.get(split) or folders.get(UNSPLIT) or folders.get("train")
    classes = class_folders(home) if home else []
    if len(classes) < 2 and split not in folders:
        return False
    if not classes or any(is_generic(folder.name) for folder in classes):
        return False
    labels = _labels(file, split)
    pairs = {(f.path, labels[path]) for f in classes for path in f.walk() if path in labels}
    found = {label for _, label in pairs}
    if not pairs or (len(classes) == 1 and len(found) > 1):
        return False
    if len(pairs) == len(found) == len(dict(pairs)):
        # The file may still say which of them are held out.
        return split in folders or (split == "train" and "train" in folders)
    if file.columns.label_is_guessed and 2 * len(found) > len(labels):
        notes.append(f"Not used: {file.path}, in which most images have a value of their own.")
        return True
    raise HarnessError(
        f"{file.path} and the folders, such as {classes[0].path}, give different classes. To use"
        " the file, name it with --labels. To use the folders, move it away."
    )


def _is_missed(split: str, folders: dict[str, Folder], chosen: dict[str, LabelFile]) -> bool:
    """Whether the data would be read in another way, had a file for this split been usable."""
    labelled = set(chosen)
    if UNSPLIT not in folders or not chosen:
        labelled |= {name for name, folder in folders.items() if class_folders(folder)}
    if split == UNSPLIT:
        return not labelled or (
            UNSPLIT not in folders and not labelled >= folders.keys() - {"test"}
        )
    if split in labelled or (split == "test" and "val" in labelled):
        return False
    return split in folders or bool(chosen) or not labelled


def _checked(chosen: dict[str, LabelFile]) -> dict[str, LabelFile]:
    """Raises the first fault in the rows that will be used."""
    if "val" in chosen:
        used = {split: file for split, file in chosen.items() if split != "test"}
    else:
        used = chosen
    for file in used.values():
        for split, fault in file.faults.items():
            if split != "test" or used.get(split) is file:
                raise HarnessError(fault)
    if (test := used.get("test")) and len(set(_labels(test, "test").values())) == 1:
        raise HarnessError(
            f"{test.path} gives every test image one label, which looks like a placeholder."
            " Remove those labels, or call the split val to score it."
        )
    return chosen

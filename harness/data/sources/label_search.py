"""Finds the label files that lie with a tree of images, and reads them."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePath
from typing import NamedTuple

from ablations.errors import HarnessError
from ablations.paths import user_path
from harness.data.sources.label_file import LabelFile, read_label_file
from harness.data.sources.layout import wrappers
from harness.data.sources.lookup import Lookup
from harness.data.sources.names import TABLE_SUFFIXES, UNSPLIT, split_named, splits_named, words
from harness.data.sources.table import NoImages
from harness.data.sources.tree import Folder, read_file

_MOST_TABLES = 20  # a folder with more has one for each image: captions, or boxes
_NOT_LABELS = {"submission", "prediction", "predictions", "preds", "readme", "license", "licence"}


class Candidate(NamedTuple):
    path: str
    split: str
    content: bytes | None = None  # of the file that the user named


@dataclass(frozen=True)
class Search:
    files: list[LabelFile] = field(default_factory=list)  # the one that the user named is first
    failures: dict[Candidate, HarnessError] = field(default_factory=dict)


def named_candidate(top: Folder, labels: str | Path) -> Candidate:
    """Returns the file that `--labels` names, on disk or else inside the data."""
    if (path := user_path(labels)).is_file():
        name, content = path.as_posix(), read_file(path)
    elif (name := f"{top.path}/{path.as_posix()}") in top.walk():
        content = top.read(name)
    else:
        raise HarnessError(f"--labels: there is no file {str(labels)!r}.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".json", ".parquet", ".mat"):
        raise HarnessError(f"--labels: {path} must be saved as CSV, TSV, text or JSON lines.")
    return Candidate(name, _split_of_name(name), content)


def candidates(top: Folder, split: str = UNSPLIT) -> list[Candidate]:
    """Returns the tables beside the images of `top`, and in imageless folders next to those."""
    found = []
    for level in wrappers(top):
        for folder in [level, *(f for f in level.folders if f not in level.image_folders)]:
            paths = [path for path in folder.files() if path.lower().endswith(TABLE_SUFFIXES)]
            if len(paths) > _MOST_TABLES:
                paths = [path for path in paths if not path.lower().endswith(".txt")]
            for path in paths:
                if not _NOT_LABELS.intersection(words(PurePath(path).name)):
                    own = _split_of_name(path)
                    found.append(Candidate(path, split if own == UNSPLIT else own))
    return found


def read_candidates(top: Folder, splits: dict[str, Folder], found: list[Candidate]) -> Search:
    """Reads each file. A split that has a folder gets its images from there alone."""

    @cache
    def lookup(split: str) -> Lookup:
        folder = splits.get(split, top)
        starts = [
            [each.path for each in wrappers(folder)],
            [each.path for other in splits.values() for each in wrappers(other)],
        ]
        return Lookup(top.path, folder.walk(), starts)

    def split_of(image: str) -> str:
        return next((s for s, f in splits.items() if image.startswith(f"{f.path}/")), UNSPLIT)

    def find(name: str, split: str) -> list[str]:
        return lookup(split if split in splits else UNSPLIT).find(name)

    search = Search()
    for candidate in found:
        path, split, content = candidate
        try:
            content = top.read(path) if content is None else content
            file = read_label_file(path, content, split, find, split_of)
            if not file.splits:
                _explain_empty(file)
            search.files.append(file)
        except HarnessError as error:
            if candidate.content is not None:
                raise
            search.failures[candidate] = error
    return search


class NoLabels(HarnessError):
    """A file lists images, but gives them no labels."""


def may_hold_labels(candidate: Candidate, error: HarnessError) -> bool:
    """Whether a file that could not be used looks meant to label images, so that it matters."""
    if candidate.split == "test":
        return not isinstance(error, NoLabels)
    if candidate.split != UNSPLIT or "label" in PurePath(candidate.path).name.lower():
        return not (candidate.split == UNSPLIT and isinstance(error, NoImages))
    return not isinstance(error, NoImages) and not candidate.path.lower().endswith(".txt")


def _explain_empty(file: LabelFile) -> None:
    if file.faults:
        raise HarnessError(next(iter(file.faults.values())))
    if file.columns.label is not None or len(file.columns.names) == 1:
        raise NoLabels(f"{file.path} lists images, but gives them no labels.")
    found = f"Its columns are: {', '.join(file.header)}." if file.header else "It has no header."
    raise NoLabels(f"{file.path} has no clear column of labels. {found} Head one `label`.")


def _split_of_name(path: str) -> str:
    """Returns the one split in a file's name. `train_test_split.csv` is of none."""
    name = PurePath(path).stem
    return split_named(name) if len(set(splits_named(name))) == 1 else UNSPLIT

"""A tree of folders, each listed at most once. A file is known by the path that messages show."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from ablations.errors import HarnessError
from harness.data.cache import stat_signature
from harness.data.images import Files, Images
from harness.data.sources.names import composed, is_image, is_litter

MOST_FILE_BYTES = 2**30


class Folder(ABC):
    def __init__(self, path: str) -> None:
        self.path, self.name = path, path.rpartition("/")[2]

    @abstractmethod
    def _list(self) -> dict[str, Folder | None]:
        """Returns the entries by name, with None for a file."""

    @abstractmethod
    def read(self, path: str) -> bytes:
        """Returns the content of any file in the tree."""

    @abstractmethod
    def images(self, paths: Sequence[str]) -> Images:
        """Returns files anywhere in the tree as images."""

    @cached_property
    def entries(self) -> dict[str, Folder | None]:
        found = self._list()
        return {name: found[name] for name in sorted(found, key=composed)}

    @cached_property
    def folders(self) -> list[Folder]:
        return [folder for folder in self.entries.values() if folder]

    @cached_property
    def image_folders(self) -> list[Folder]:
        """The subfolders that hold images, at any depth."""
        return [folder for folder in self.folders if any(map(is_image, folder.walk()))]

    def files(self) -> list[str]:
        return [f"{self.path}/{name}" for name, folder in self.entries.items() if not folder]

    def walk(self) -> Iterator[str]:
        """Yields the files at any depth, in the order of their names."""
        for name, folder in self.entries.items():
            if folder:
                yield from folder.walk()
            else:
                yield f"{self.path}/{name}"


class DiskFolder(Folder):
    """Follows links, but not back into a folder that it is in."""

    def __init__(self, path: str, ancestors: tuple[str, ...] = ()) -> None:
        super().__init__(path)
        self._lineage = ancestors or (os.path.realpath(path),)  # real paths, ending in its own

    def _list(self) -> dict[str, Folder | None]:
        found: dict[str, Folder | None] = {}
        try:
            with os.scandir(self.path) as entries:
                for entry in entries:
                    if is_litter(entry.name):
                        continue
                    if entry.is_dir():
                        found |= self._subfolder(entry)
                    elif "." not in entry.name and not Path(entry).exists():
                        raise HarnessError(f"{entry.path} is a link to nothing. Mend or remove it.")
                    else:
                        found[entry.name] = None
        except OSError as error:
            raise HarnessError(f"Cannot read {error.filename}: {error.strerror}.") from error
        return found

    def _subfolder(self, entry: os.DirEntry[str]) -> dict[str, Folder]:
        real = f"{self._lineage[-1]}{os.sep}{entry.name}"
        if entry.is_symlink() or entry.is_junction():
            real = os.path.realpath(entry)
            if any(Path(ancestor).is_relative_to(real) for ancestor in self._lineage):
                return {}
        return {entry.name: DiskFolder(f"{self.path}/{entry.name}", (*self._lineage, real))}

    def read(self, path: str) -> bytes:
        return read_file(Path(path))

    def images(self, paths: Sequence[str]) -> Images:
        return Files(paths, stat_signature(paths))


def read_file(path: Path) -> bytes:
    """Returns a file's content, unless it is past the limit."""
    try:
        check_size(str(path), path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise HarnessError(f"Cannot read {path}: {error.strerror}.") from error


def check_size(path: str, size: int) -> None:
    if size > MOST_FILE_BYTES:
        raise HarnessError(f"{path} has {size:,} bytes, past the limit of {MOST_FILE_BYTES:,}.")

"""The cache's place, and writing a file so that it is either whole or untouched."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs

from ablations.errors import HarnessError
from ablations.paths import user_path


class WriteError(HarnessError):
    """Nothing more can be stored, so a sweep stops."""


def cache_folder(name: str) -> Path:
    """Returns a folder for what can be made again, such as decoded data and checkpoints."""
    root = os.environ.get("HARNESS_CACHE") or platformdirs.user_cache_dir("ablation-harness")
    return user_path(root).absolute() / name


@contextmanager
def _writing_to(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        in_cache = place.is_relative_to(cache_folder(""))
        cure = "set HARNESS_CACHE to another folder" if in_cache else "choose another place"
        raise WriteError(f"Cannot write to {place}: {reason}. Fix that, or {cure}.") from error


def check_writable(folder: Path) -> None:
    """Fails now, rather than when there is a result to lose."""
    with _writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\0")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens a file whose readers see the old content or the new, whatever interrupts the write."""
    with _writing_to(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    with _writing_to(path):
        try:
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)

"""Writing a file so that it is either whole or untouched."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ablations.errors import HarnessError


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
    """Turns a refusal by the file system into a message that names the place."""
    try:
        yield
    except OSError as error:
        reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise HarnessError(f"Cannot write to {place}: {reason}. Choose another place.") from error


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old content or the new, whatever interrupts the write."""
    with writing_to(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    with writing_to(path):
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

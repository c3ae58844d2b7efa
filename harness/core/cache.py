"""Keeps the cache within its size limit."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ablations.errors import HarnessError
from harness.core.files import cache_folder, check_writable

DEFAULT_LIMIT_GB = 20.0

# How many days a file is safe for after its last use. A checkpoint is work that would be lost.
_PRUNED = {"data": 0, "measured": 0, "checkpoints": 30}


@contextmanager
def using_cache() -> Iterator[None]:
    """Marks the cache as in use. Afterwards, prunes it unless another command is using it."""
    limit, began, users = _limit_bytes(), time.time() - 1, cache_folder("users")
    check_writable(users)
    mine = users / uuid.uuid4().hex
    with FileLock(mine):
        yield
    mine.unlink(missing_ok=True)
    if not any(map(_is_held, users.iterdir())):
        _prune(limit, began)


def _limit_bytes() -> float:
    text = os.environ.get("HARNESS_CACHE_GB") or DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if (limit := float(text)) >= 0:
            return limit * 1e9
    raise HarnessError(f"HARNESS_CACHE_GB must be a number of gigabytes, not {text!r}.")


def _is_held(lock: Path) -> bool:
    try:
        with FileLock(lock, blocking=False):
            lock.unlink(missing_ok=True)  # its command was killed
    except Timeout:
        return True
    return False


def _prune(limit: float, began: float) -> None:
    """Deletes the files that were used longest ago, but none that this command has used."""
    with suppress(FileNotFoundError):  # another command is pruning
        files = [(path, path.stat()) for name in _PRUNED for path in cache_folder(name).glob("*")]
        excess = sum(stat.st_size for _, stat in files) - limit
        for path, stat in sorted(files, key=lambda file: file[1].st_mtime):
            if excess > 0 and stat.st_mtime < began - 86400 * _PRUNED[path.parent.name]:
                path.unlink()
                excess -= stat.st_size

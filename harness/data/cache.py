"""Files in the data cache, any of which may be deleted at any time."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harness.core.files import cache_folder


def cache_file(name: str) -> Path:
    """Returns where a file is cached. If it is there, it is marked as just used."""
    path = cache_folder("data") / name
    with suppress(OSError):
        os.utime(path)
    return path


def stat_signature(paths: Iterable[str | Path]) -> str:
    """Returns a key that changes with the files. No edit or copy keeps the time of change."""
    hashed = hashlib.sha256()
    for path in paths:
        hashed.update(os.fsencode(path))
        with suppress(OSError):  # reading the file will say what is wrong
            stat = os.stat(path)  # noqa: PTH116
            facts = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            hashed.update(b"\0%d %d %d %d\0" % facts)
    return hashed.hexdigest()[:16]

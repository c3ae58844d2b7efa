"""Paths as users type them."""

import os.path
from pathlib import Path


def user_path(text: str | Path) -> Path:
    """Expands `~`. An unknown `~name` stays as it is, as in a shell, where pathlib would raise."""
    return Path(os.path.expanduser(text))  # noqa: PTH111

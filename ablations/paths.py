"""Paths as users type them."""

import os
from pathlib import Path

from ablations.errors import HarnessError


def user_path(text: str | Path) -> Path:
    """Expands `~`. An unknown `~name` stays as it is, as in a shell, where pathlib would raise."""
    if "\0" in (text := os.fspath(text)):
        raise HarnessError(f"The path {text!r} has a NUL character in it.")
    return Path(os.path.expanduser(text))  # noqa: PTH111

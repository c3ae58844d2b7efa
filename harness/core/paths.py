"""Paths as users type them."""

import os
from pathlib import Path


def user_path(text: str | Path) -> Path:
    """Expands `~`. That of an unknown user stays as typed, as in a shell, where pathlib raises."""
    return Path(os.path.expanduser(text))  # noqa: PTH111

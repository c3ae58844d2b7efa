"""A short, stable name for data."""

import hashlib
import json
from typing import Any


def digest(value: Any) -> str:
    """Returns a short, stable name for JSON data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]

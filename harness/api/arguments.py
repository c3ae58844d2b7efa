"""Arguments that take one value or several."""

from collections.abc import Iterable
from typing import Any

from ablations.errors import HarnessError


def several(value: Any) -> list[Any]:
    """Returns the distinct values of a list, or else the one value in a list."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    if not (values := list(dict.fromkeys(value))):
        raise HarnessError("A list of data sets, epochs, image sizes or widths is empty.")
    return values

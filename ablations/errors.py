"""The error that stands for a user's mistake, and the wording of common ones."""

import itertools
from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError


class HarnessError(Exception):
    """A problem that the user can cure. The message names the cause; no traceback is needed."""


class ModelError(HarnessError):
    """One network cannot be built or run. The rest of a sweep still can."""


def unknown_name(kind: str, name: str, known: Iterable[str], advice: str = "") -> HarnessError:
    """An error that suggests near names, and gives `advice` or else every choice."""
    choices = list(known)
    near = get_close_matches(name.lower(), choices, n=3)
    guess = f" Did you mean {', '.join(near)}?" if near else ""
    advice = advice or f"The choices are: {', '.join(choices) or 'none'}."
    return HarnessError(f"Unknown {kind} {name!r}.{guess} {advice}")


def explain(error: ValidationError, prefix: str = "") -> str:
    """The first few faults of a failed validation, each with the path of its field."""
    faults = []
    for fault in error.errors()[:3]:
        # pydantic's paths also name the member of a union, which nobody wrote.
        steps = itertools.pairwise(("", prefix, *map(str, fault["loc"])))
        path = ".".join(step for before, step in steps if _is_written(before, step))
        text = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            text = "unknown key"
        elif path and isinstance(fault["input"], str | int | float):
            text += f" (got {fault['input']!r:.60})"
        faults.append(f"{path}: {text}" if path else text)
    return "; ".join(faults)


def _is_written(before: str, step: str) -> bool:
    inner = step in ("", "conditions") or step.startswith(("literal[", "constrained-"))
    return not inner and before != "model"

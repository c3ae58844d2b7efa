"""Phrases that messages and reports share."""


def counted(number: int, noun: str) -> str:
    """Returns "1 run" or "1,200 runs"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

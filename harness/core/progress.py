"""Progress on standard error: bars on a terminal, and plain lines in a log."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

Advance = Callable[[float], None]
"""Takes the share of a task that is done, from 0 to 1."""

console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def ignore(share: float) -> None:
    """An `Advance` that shows nothing."""


@contextmanager
def task(description: str, visible: bool) -> Iterator[Advance]:
    """Draws only when advanced: a refresh thread would disturb the timings."""
    if not visible:
        yield ignore
        return
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_interactive,
    )
    identity = bar.add_task(description, total=1.0)
    started = shown = time.monotonic()

    def advance(share: float) -> None:
        nonlocal shown
        now = time.monotonic()
        if now - shown < (0.2 if console.is_interactive else 10) or not 0 < share < 1:
            return
        shown = now
        if console.is_interactive:
            bar.update(identity, completed=share, refresh=True)
        else:
            left = timedelta(seconds=round((now - started) * (1 - share) / share))
            console.print(f"{description}: {share:.0%}, {left} left", soft_wrap=True)

    with bar:
        yield advance


def each[Item](description: str, items: Collection[Item], visible: bool) -> Iterator[Item]:
    """The items, as a task that advances with each."""
    with task(description, visible) as advance:
        for done, item in enumerate(items, start=1):
            yield item
            advance(done / len(items))


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(record.getMessage(), soft_wrap=True)  # above any bar, not through it


def log_to_stderr() -> None:
    """For a process that is ours alone. A program that imports harness keeps its own logging."""
    log = logging.getLogger("harness")
    log.handlers = [_Lines()]
    log.setLevel(logging.INFO)


def use_plain_lines() -> None:
    """For a process that shares its terminal with others."""
    console.is_interactive = False

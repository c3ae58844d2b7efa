"""Progress on standard error: bars on a terminal or in a notebook, and plain lines in a log."""

import html
import importlib
import logging
import sys
import time
import warnings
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
    if console.is_jupyter:
        with _notebook_task(description) as advance_bar:
            yield advance_bar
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
            console.print(_status(description, share, now - started), soft_wrap=True)

    with bar:
        yield advance


def _status(description: str, share: float, seconds: float) -> str:
    left = timedelta(seconds=round(seconds * (1 - share) / share))
    return f"{description}: {share:.0%}, {left} left"


@contextmanager
def _notebook_task(description: str) -> Iterator[Advance]:
    """One output that is redrawn, and emptied at the end. It needs no widgets."""
    output = importlib.import_module("IPython.display").DisplayHandle()
    started = shown = time.monotonic()

    def advance(share: float) -> None:
        nonlocal shown
        if (now := time.monotonic()) - shown >= 0.5 and 0 < share < 1:
            text = _status(description, share, now - started)
            bar = f'<progress value="{share:.3f}"></progress> {html.escape(text)}'
            draw = output.display if shown == started else output.update
            draw({"text/html": bar, "text/plain": text}, raw=True)
            shown = now

    try:
        yield advance
    finally:
        if shown != started:
            output.update({"text/html": "", "text/plain": ""}, raw=True)


@contextmanager
def logging_in_a_notebook(visible: bool) -> Iterator[None]:
    """Prints the plan and each run's result meanwhile, unless the notebook has set up logging."""
    log, handler = logging.getLogger("harness"), logging.StreamHandler(sys.stdout)
    level = log.level
    if visible and console.is_jupyter and not log.hasHandlers():
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        warnings.filterwarnings("ignore", "IProgress not found")  # tqdm's, as timm imports it
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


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

"""Tables for people and JSON for programs."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

from pydantic import BaseModel
from rich import box
from rich.console import Console
from rich.table import Table

console = Console(markup=False, highlight=False, emoji=False)


def quietly[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """What a user's model or a library prints goes to standard error, and spoils no JSON."""

    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with redirect_stdout(sys.stderr):
            return function(*args, **kwargs)

    return call


def print_json(rows: Iterable[Mapping[str, Any]]) -> None:
    print(json.dumps(list(rows), indent=2, allow_nan=False))


def print_models(rows: Iterable[BaseModel]) -> None:
    print_json(row.model_dump(mode="json") for row in rows)


def print_table(
    title: str, rows: Sequence[Mapping[str, str]], notes: Iterable[str] = (), text_columns: int = 1
) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(rows[0]):
        # Headings break at their first space, to keep the columns narrow.
        grid.add_column(heading.replace(" ", "\n", 1), no_wrap=True)
        grid.columns[-1].justify = "left" if index < text_columns else "right"
    for row in rows:
        grid.add_row(*row.values())
    # Rich would cut the digits off a number to fit a narrow terminal.
    grid.width = console.measure(grid, options=console.options.update_width(10_000)).maximum
    console.print(title, style="bold", soft_wrap=True)
    console.print(grid, crop=False)
    for note in notes:
        console.print(note, style="dim", soft_wrap=not console.is_terminal)
    console.print()


def print_sections(sections: Mapping[str, Sequence[str]]) -> None:
    """Each heading that has any lines, with them."""
    for heading, lines in sections.items():
        if lines:
            console.print(heading, style="bold", soft_wrap=True)
            console.print("".join(f"  {line}\n" for line in lines), soft_wrap=True)

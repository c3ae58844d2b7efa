"""Tables as LaTeX: floats with a caption, a label and notes, or else bare `tabular`s."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

from harness.reporting.cells import Cell, Table
from harness.reporting.templating import fill
from harness.reporting.typesetting import text_width

FIRST_WORDS = r"% Needs \usepackage{booktabs}"

# In points, for a two-column article.
_COLUMN, _PAGE, _FONT_SIZE, _GAP, _NARROWEST_TEXT = 230, 468, 8, 7, 105
_MOST_LINES = 48


def latex(tables: Sequence[Table], bare: bool = False) -> str:
    """Returns the tables' source. A note that all of them have is printed under the first."""
    shared = [n for n in tables[0].notes if all(n in t.notes for t in tables)] * (len(tables) > 1)
    floats = []
    for table in tables:
        layout = _layout(table)
        most = max(1, _MOST_LINES // layout["lines"])
        parts = [table.rows] if bare else batched(table.rows, most, strict=False)
        floats.append(
            layout
            | {"table": table, "parts": list(parts)}
            | {"notes": [note for note in table.notes if note not in shared]}
        )
    return fill("table.tex", floats=floats, shared=shared, bare=bare, first_words=FIRST_WORDS)


def _layout(table: Table) -> dict[str, Any]:
    """Chooses one column or both, and which columns of text must wrap to fit the page."""
    columns = {heading: [row[heading] for row in table.rows] for heading in table.rows[0]}
    is_text = {h: all(cell.value is None for cell in cells) for h, cells in columns.items()}
    headings = [_stacked(heading, cells) for heading, cells in columns.items()]
    natural = {
        heading: max(text_width(text, _FONT_SIZE) for text in [*lines, *(c.text for c in cells)])
        for (heading, cells), lines in zip(columns.items(), headings, strict=True)
    }
    limit = max(natural.values())

    def width() -> float:
        return sum((min(w, limit) if is_text[h] else w) + _GAP for h, w in natural.items())

    # Up to a tenth too wide, a table looks better scaled than wrapped.
    while width() > 1.1 * _PAGE and limit > _NARROWEST_TEXT:
        limit -= 5
    wrapped = [heading for heading in columns if is_text[heading] and natural[heading] > limit]
    return {
        "environment": "table" if width() <= _COLUMN else "table*",
        "alignment": "".join("l" if text else "r" for text in is_text.values()),
        "headings": [[["", *lines][n] for lines in headings] for n in (-2, -1)],
        "wrapped": dict.fromkeys(wrapped, round(limit)),
        "lines": max((int(natural[heading] / limit) + 1 for heading in wrapped), default=1),
    }


def _stacked(heading: str, cells: list[Cell]) -> list[str]:
    """Splits a heading that is wider than its cells over two lines, as evenly as it can."""

    def width(texts: Sequence[str]) -> float:
        return max(text_width(text, _FONT_SIZE) for text in texts)

    if width([heading]) <= width([cell.text for cell in cells]):
        return [heading]
    splits = [[heading[:n], heading[n + 1 :]] for n, letter in enumerate(heading) if letter == " "]
    return min([[heading], *splits], key=width)

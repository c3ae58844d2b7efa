"""The header and rows of a CSV, TSV, text or JSON-lines file that names images."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ablations.errors import HarnessError
from harness.data.sources.names import IMAGE_SUFFIXES, JSON_SUFFIXES, is_image

SAMPLE_ROWS = 1000

_DELIMITERS = ",;\t| "
_NAME_FIRST = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))\s+(.*)", re.I)


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    header: list[str]  # empty if there is none
    rows: list[Row]


class NoImages(HarnessError):
    """A file names none of the images, so it may be about something else."""


def read_table(path: str, content: bytes, exists: Callable[[str], object]) -> Table:
    """Parses a file. The images that it names show its delimiter, and where its rows start."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise HarnessError(f'{path} is not UTF-8. Save it as UTF-8, or "CSV UTF-8".') from error
    lines = io.StringIO(text, newline=None).readlines()
    if path.lower().endswith(JSON_SUFFIXES):
        return _json_lines(path, lines)

    def fit(delimiter: str) -> tuple[int, int]:
        named: list[Row] = []
        with suppress(HarnessError):
            for row in itertools.islice(_rows(path, lines, delimiter), SAMPLE_ROWS):
                named += [row] * any(map(exists, row.cells))
        return sum(len(row.cells) > 1 for row in named), len(named)

    delimiter = max(_DELIMITERS, key=fit)
    if not fit(delimiter)[1]:
        raise NoImages(f"{path} names none of the images. Each row needs a file name and a label.")
    rows = list(_rows(path, lines, delimiter))
    start = next(n for n, row in enumerate(rows) if any(map(exists, row.cells)))
    width = len(rows[start].cells)
    while start and len(rows[start - 1].cells) == width and _is_lost_row(rows[start - 1]):
        start -= 1
    # The header is the nearest full row above the data. Any others are titles.
    above = [row.cells for row in rows[:start] if sum(map(bool, row.cells)) >= min(2, width)]
    header = max(reversed(above), key=lambda cells: len(cells) >= width, default=[])
    return Table(header, [row for row in rows[start:] if row.cells != header])


def _is_lost_row(row: Row) -> bool:
    """Whether a row that names no existing image is data all the same."""
    return any(is_image(cell) or cell.isdecimal() for cell in row.cells)


def _rows(path: str, lines: list[str], delimiter: str) -> Iterator[Row]:
    """Yields the rows that are not empty, with no spaces around cells and no empty last ones."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for number, found in enumerate(map(_spaced, lines) if delimiter == " " else reader, 1):
            cells = [cell.strip() for cell in found]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not (cells[0] == "#" or cells[0].startswith("# ")):
                yield Row(reader.line_num or number, cells)
    except csv.Error as error:
        raise HarnessError(f"{path}, line {reader.line_num}: bad quoting ({error}).") from error


def _spaced(line: str) -> list[str]:
    """Splits at spaces, but for those in a file's name or between the words of a label."""
    if not (found := _NAME_FIRST.match(line.strip())):
        return line.split()
    rest = found[2].split()
    return [found[1], *(rest if any(word[0].isdigit() for word in rest) else [" ".join(rest)])]


def _json_lines(path: str, lines: list[str]) -> Table:
    records: dict[int, dict[str, Any]] = {}
    for number, line in enumerate(lines, start=1):
        if line.strip():
            with suppress(ValueError, RecursionError):
                records[number] = json.loads(line)
            if not isinstance(records.get(number), dict):
                raise HarnessError(f"{path}, line {number}: each line must be one JSON object.")
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = [Row(n, [_cell(record.get(key)) for key in header]) for n, record in records.items()]
    return Table(header, rows)


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "" if value is None else str(value).strip()

"""Tables of single classes: where two variants differ, and the commonest confusions."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from ablations.errors import HarnessError
from harness.analysis.classes import class_differences, commonest_confusions, counts_by_seed
from harness.analysis.comparison import grouped
from harness.analysis.rows import Row
from harness.core.text import counted
from harness.reporting import wording
from harness.reporting.cells import Cell, Table
from harness.reporting.effects import ONE_SEED
from harness.reporting.sheet import Sheet

log = logging.getLogger(__name__)

_EACH_END = 15  # classes shown of a long table's losses, and of its gains
_CONFUSIONS, _FEWEST_FOR_A_ROW = 10, 2


def class_values(sheets: Sequence[Sheet]) -> list[dict[str, Any]]:
    """Returns a row for each class of each variant that is set against another."""
    found, problems = [], []
    for sheet in sheets:
        rows = {row.name: row for row in sheet.comparison.rows} if sheet.comparison else {}
        for row, base in ((e.row, rows[e.against]) for e in sheet.entries if e.row and e.against):
            if not (differences := class_differences(row, base)):
                problems.append(_why_not(row, base))
            for name, images, base_top1, top1, gap in differences:
                low, high = _possible(gap.interval) if gap.interval else (None, None)
                found.append(
                    {"variant": row.name, "against": base.name, "class": name, "images": images}
                    | {"against_top1": base_top1, "top1": top1, "difference": gap.mean}
                    | {"interval_low": low, "interval_high": high, "verdict": gap.verdict}
                    | {"paired_seeds": gap.seeds, "setting": sheet.heading}
                )
    if not found:
        raise HarnessError(problems[0] if problems else "There are no two variants to compare.")
    for problem in dict.fromkeys(problems):
        log.warning("Left out: %s", problem)
    return found


def _possible(interval: tuple[float, float]) -> tuple[float, float]:
    """Cuts an interval to the differences that two percentages can have."""
    return max(-100.0, interval[0]), min(100.0, interval[1])


def _why_not(row: Row, base: Row) -> str:
    if old := [each.name for each in (base, row) if _lacks_counts(each)]:
        return (
            f"The runs of {wording.listed(old)} were stored before records held counts by class."
            " `harness run --fresh` with the same options trains them again."
        )
    return f"{base.name} and {row.name} have no seed at which both gave an accuracy."


def _lacks_counts(row: Row) -> bool:
    return len(counts_by_seed(row)) < len(row.scores)


def class_tables(values: Sequence[Mapping[Any, Any]]) -> list[Table]:
    """Returns a table for each pair of variants. A long one keeps its two ends."""
    tables = []
    pairs = grouped(values, lambda row: (row["against"], row["variant"], row["setting"]))
    for (base, name, setting), rows in pairs.items():
        seeds, classes = rows[0]["paired_seeds"], len(rows)
        notes = [
            f"Means over {counted(seeds, 'paired seed')}. Intervals cover seed noise on these"
            f" images, and are corrected for the {classes} classes."
            if seeds > 1
            else ONE_SEED
        ]
        if classes > 2 * _EACH_END:
            rows = rows[:_EACH_END] + rows[-_EACH_END:]
            notes.append(f"The {_EACH_END} classes at each end; --json gives all {classes}.")
        caption = f"{base} → {name} by class, {setting}"
        tables.append(Table("classes", caption, list(map(_cells, rows)), notes))
    return tables


def _cells(row: Mapping[Any, Any]) -> dict[str, Cell]:
    texts = {
        "Class": row["class"],
        "Images": str(row["images"]),
        "Top-1 before": wording.percent(row["against_top1"]),
        "Top-1 after": wording.percent(row["top1"]),
        "Difference": wording.signed(row["difference"]),
    }
    if row["paired_seeds"] > 1:
        texts["95% interval"] = wording.interval((row["interval_low"], row["interval_high"]))
        texts["Verdict"] = row["verdict"]
    return {heading: Cell(text) for heading, text in texts.items()}


def confusion_tables(sheet: Sheet, name: str) -> list[Table]:
    """Returns the table of each row's commonest confusions, unless no run has them."""
    most = max(_FEWEST_FOR_A_ROW, _CONFUSIONS // max(1, len(sheet.rows)))
    rows = [
        {
            "Variant": Cell(row.name),
            "Class": Cell(each.true),
            "Taken for": Cell(each.predicted),
            "Images": Cell(f"{each.images:.1f}", each.images),
            "% of the class": Cell(f"{each.percent:.1f}", each.percent),
        }
        for row in sheet.rows
        for each in commonest_confusions(row, most)
    ]
    notes = ["Held-out images after the last epoch, as a mean over the seeds."]
    if old := [row.name for row in sheet.rows if _lacks_counts(row)]:
        notes.append(f"Older runs of {wording.listed(old)} hold no such counts, and are left out.")
    return [Table(name, "Commonest confusions", rows, notes)] * bool(rows)

"""A sheet as a table for people."""

from typing import NamedTuple

from harness.analysis.statistics import MOST_SEEDS
from harness.reporting import wording
from harness.reporting.findings import agreement
from harness.reporting.sheet import Entry, Sheet


class Cell(NamedTuple):
    text: str
    value: float | None = None  # to sort by


_NONE = Cell(wording.MISSING)
_DETAILS = ("Seeds needed", "Paper's step")


def cells(sheet: Sheet, details: bool = True) -> list[dict[str, Cell]]:
    """Each entry's cells by heading, without the columns that no entry has a figure for."""
    rows = [_cells(sheet, entry) for entry in sheet.entries]
    kept = [
        name
        for name in rows[0]
        if any(row[name].text != wording.MISSING for row in rows)
        and (details or name not in _DETAILS)
    ]
    return [{name: row[name] for name in kept} for row in rows]


def texts(rows: list[dict[str, Cell]]) -> list[dict[str, str]]:
    return [{heading: cell.text for heading, cell in row.items()} for row in rows]


def _cells(sheet: Sheet, entry: Entry) -> dict[str, Cell]:
    """A star marks a row whose recipe is not the usual one."""
    row, paper, against = entry.row, entry.paper, "baseline" if sheet.baseline else "parent"
    starred = row and sheet.comparison and row.recipe != sheet.comparison.usual_recipe
    found = {
        "Variant": Cell(entry.name + "*" * bool(starred)),
        "Params": Cell(wording.count(entry.params), entry.params),
        "MACs": Cell(wording.count(entry.macs), entry.macs),
    }
    if row:
        speed = row.speed.images_per_s if row.speed else None
        found |= {
            "Images/s": Cell(wording.rate(speed), speed),
            "Seeds": Cell(str(len(row.scores)), len(row.scores)),
            "Top-1": _percent(row.top1, row.top1_std) if row.scores else Cell("diverged"),
            "Balanced top-1": _percent(row.mean("balanced_top1")),
            "EMA top-1": _percent(row.mean("top1_ema")),
            **_difference(entry, against),
        }
    return found | {
        "Paper top-1": _percent(paper.top1, None if row else paper.std) if paper else _NONE,
        f"Paper vs {against}": Cell(wording.signed(entry.paper_difference), entry.paper_difference),
        "Paper's step": Cell((sheet.speaks_to_papers and agreement(entry)) or wording.MISSING),
    }


def _percent(mean: float | None, std: float | None = None) -> Cell:
    return Cell(wording.percent(mean, std), mean)


def _difference(entry: Entry, against: str) -> dict[str, Cell]:
    mean = ends = verdict = needed = _NONE
    if gap := entry.difference:
        mean = Cell(wording.signed(gap.mean), gap.mean)
        ends = Cell(wording.interval(gap.interval), gap.interval[0] if gap.interval else None)
        verdict = Cell(gap.verdict or wording.MISSING)
        if gap.verdict == "unresolved":
            needed = Cell(
                str(gap.seeds_needed or f">{MOST_SEEDS}"), gap.seeds_needed or MOST_SEEDS + 1
            )
    return {f"vs {against}": mean, "95% interval": ends, "Verdict": verdict, "Seeds needed": needed}


def speed_tables(sheet: Sheet) -> dict[str, list[dict[str, Cell]]]:
    """A table for each bench, by its description. Speeds of two benches are never side by side."""
    tables: dict[str, list[dict[str, Cell]]] = {}
    for bench, speeds in sheet.timings:
        timed = [(e.name, speeds[e.network]) for e in sheet.entries if e.network in speeds]
        if timed:
            tables.setdefault(
                wording.describe_bench(bench),
                [
                    {
                        "Variant": Cell(name + " (noisy)" * speed.result.noisy),
                        "Inference images/s": Cell(
                            wording.rate(speed.images_per_s), speed.images_per_s
                        ),
                        "Training images/s": Cell(
                            wording.rate(speed.step_images_per_s), speed.step_images_per_s
                        ),
                        "Latency ms": _plain(1000 * speed.result.latency.median_s, ".2f"),
                        "Training peak MiB": _plain(speed.result.step_peak_bytes / 2**20, ",.0f"),
                    }
                    for name, speed in timed
                ],
            )
    return tables


def _plain(value: float, spec: str) -> Cell:
    return Cell(format(value, spec), value)

"""A comparison as a table: formatted for people, and as plain values for programs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from harness.records import ACCURACIES
from harness.reporting import wording
from harness.reporting.comparison import Comparison, Row

if TYPE_CHECKING:
    import pandas as pd


def cells(comparison: Comparison) -> list[dict[str, str]]:
    """Each row's text by column heading, without the columns that no row has a figure for."""
    rows = [_cells(comparison, row) for row in comparison.rows]
    filled = [name for name in rows[0] if any(row[name] != wording.MISSING for row in rows)]
    return [{name: row[name] for name in filled} for row in rows]


def _cells(comparison: Comparison, row: Row) -> dict[str, str]:
    """A star marks a row whose recipe is not the usual one."""
    paper, costs = row.published, row.costs()
    return {
        "Variant": row.name + ("*" if row.recipe != comparison.usual_recipe else ""),
        "Params": wording.count(costs["params"]),
        "MACs": wording.count(costs["macs"]),
        "Images/s": wording.rate(costs["images_per_s"]),
        "Seeds": str(len(row.scores)),
        "Top-1": wording.percent(row.top1, row.top1_std) if row.scores else "diverged",
        "Balanced top-1": wording.percent(row.mean("balanced_top1")),
        "EMA top-1": wording.percent(row.mean("top1_ema")),
        "vs parent": wording.signed(comparison.gain(row)),
        "Paper top-1": wording.percent(paper.top1 if paper else None),
        "Paper vs parent": wording.signed(comparison.published_gain(row)),
    }


def values(comparison: Comparison, row: Row) -> dict[str, Any]:
    """Values by the names that `table.csv` and wandb share. None is "not measured"."""
    setting, speed, paper = comparison.setting, row.speed, row.published
    return {
        "variant": row.name,
        **row.costs(),
        **{accuracy: row.mean(accuracy) for accuracy in ACCURACIES},
        "top1_std": row.top1_std,
        "seeds": len(row.scores),
        "diverged": row.diverged,
        "status": "ok" if row.scores else "diverged",
        "parent": row.label.parent,
        "top1_vs_parent": comparison.gain(row),
        "train_images_per_s": row.train_images_per_s,
        "paper_top1": paper.top1 if paper else None,
        "paper_gflops": paper.gflops if paper else None,
        "title": row.label.title,
        "study": row.label.study,
        "recipe": row.recipe.base,
        "protocol": setting.conditions.name,
        **setting.conditions.model_dump(exclude={"name"}),
        "epochs": row.runs[-1].inputs.epochs,
        "batch_size": row.runs[-1].inputs.batch_size,
        "finetuned": setting.finetuned,
        "precision": setting.precision,
        "data": comparison.data_name,
        "data_fingerprint": setting.data.fingerprint,
        "timed_on": wording.describe_bench(speed.inputs.bench) if speed else None,
    }


def frame(comparisons: Iterable[Comparison]) -> "pd.DataFrame":
    """One row for each variant of each comparison."""
    import pandas as pd

    rows = [values(comparison, row) for comparison in comparisons for row in comparison.rows]
    return pd.DataFrame(rows).astype({"params": "Int64", "macs": "Int64"})


def csv(comparisons: Iterable[Comparison]) -> str:
    table = frame(comparisons)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(_defused)
    return table.to_csv(index=False, float_format="%.10g", lineterminator="\n")


def _defused(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

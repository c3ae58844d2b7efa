"""A comparison as a table: formatted for people, and as plain values for programs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from harness.reporting import wording
from harness.reporting.comparison import Comparison, Row

if TYPE_CHECKING:
    import pandas as pd


def cells(comparison: Comparison, row: Row) -> dict[str, str]:
    """Text by column heading. A star marks a row whose recipe is not the usual one."""
    paper = row.published
    return {
        "Variant": row.name + ("*" if row.recipe != comparison.usual_recipe else ""),
        "Params": wording.count(row.cost.params if row.cost else None),
        "MACs": wording.count(row.cost.macs if row.cost else None),
        "Images/s": wording.rate(row.speed.images_per_s if row.speed else None),
        "Seeds": str(len(row.scores)),
        "Top-1": wording.percent(row.top1, row.top1_std) if row.scores else "diverged",
        "vs parent": wording.signed(comparison.gain(row)),
        "Paper top-1": wording.percent(paper.top1 if paper else None),
        "Paper vs parent": wording.signed(comparison.published_gain(row)),
    }


def values(comparison: Comparison, row: Row) -> dict[str, Any]:
    """Values by the names that `table.csv` and wandb share. None is "not measured"."""
    setting, speed, paper = comparison.setting, row.speed, row.published
    return {
        "variant": row.name,
        "params": row.cost and row.cost.params,
        "macs": row.cost and row.cost.macs,
        "images_per_s": speed.images_per_s if speed else None,
        "top1": row.top1,
        "top1_std": row.top1_std,
        "seeds": len(row.scores),
        "diverged": row.diverged,
        "status": "ok" if row.scores else "diverged",
        "parent": row.label.parent,
        "top1_vs_parent": comparison.gain(row),
        "step_images_per_s": speed.step_images_per_s if speed else None,
        "train_images_per_s": row.train_images_per_s,
        "noisy": speed.result.noisy if speed else None,
        "paper_top1": paper.top1 if paper else None,
        "paper_gflops": paper.gflops if paper else None,
        "title": row.label.title,
        "study": row.label.study,
        "recipe": row.recipe.base,
        "protocol": setting.conditions.name,
        **setting.conditions.model_dump(exclude={"name"}),
        "precision": setting.precision,
        "data": setting.data.name,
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

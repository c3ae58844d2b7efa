"""A sheet as plain values, under the names that JSON, `table.csv`, pandas and wandb share."""

from collections.abc import Iterable
from typing import Any

lazy import pandas as pd

from harness.reporting import wording
from harness.reporting.findings import agreement
from harness.reporting.sheet import Entry, Sheet
from harness.store.results import ACCURACIES

_WHOLE_NUMBERS = ("params", "macs", "seeds", "diverged", "paired_seeds", "seeds_needed", "epochs")


def summary(sheet: Sheet) -> list[dict[str, Any]]:
    """One row for each variant. None is "not measured" or "does not apply"."""
    front = sheet.pareto_front()
    return [
        {"variant": entry.name, "params": entry.params, "macs": entry.macs}
        | _measured(entry)
        | difference(sheet, entry)
        | {
            "pareto": entry.name in front,
            "paper_top1": entry.paper.top1 if entry.paper else None,
            "paper_gflops": entry.paper.gflops if entry.paper else None,
            "title": entry.title,
            "parent": entry.parent,
            "study": entry.study,
            "source": "measured" if entry.row else "published",
            "setting": sheet.heading,
        }
        | _setting(entry)
        for entry in sheet.entries
    ]


def _measured(entry: Entry) -> dict[str, Any]:
    if (row := entry.row) is None:
        return {}
    return {
        **row.costs(),
        "train_images_per_s": row.train_images_per_s,
        **{accuracy: row.mean(accuracy) for accuracy in ACCURACIES},
        "top1_std": row.top1_std,
        "seeds": len(row.scores),
        "diverged": row.diverged,
        "status": "ok" if row.scores else "diverged",
    }


def difference(sheet: Sheet, entry: Entry) -> dict[str, Any]:
    found = {"against": entry.against, "paper_difference": entry.paper_difference}
    if entry.row is None:
        return found
    gap = entry.difference
    low, high = (gap and gap.interval) or (None, None)
    return found | {
        "difference": gap and gap.mean,
        "interval_low": low,
        "interval_high": high,
        "verdict": gap and gap.verdict,
        "paired_seeds": gap and gap.seeds,
        "detectable": gap and gap.detectable,
        "seeds_needed": gap.seeds_needed if gap and gap.verdict == "unresolved" else None,
        "paper_step": agreement(entry) if sheet.speaks_to_papers else None,
    }


def _setting(entry: Entry) -> dict[str, Any]:
    if (row := entry.row) is None:
        return {"data": "ImageNet-1k", "image_size": entry.network.image_size}
    inputs = row.runs[-1].inputs
    return {
        "recipe": row.recipe.base,
        "protocol": inputs.conditions.name,
        "image_size": inputs.conditions.image_size,
        "width_multiplier": inputs.conditions.width_multiplier,
        "epochs": inputs.epochs,
        "batch_size": inputs.batch_size,
        "device_batch": inputs.device_batch,
        "precision": inputs.precision,
        "finetuned_from": inputs.initial_weights.source if inputs.initial_weights else None,
        "data": row.label.data,
        "data_fingerprint": inputs.data.fingerprint,
        "timed_on": wording.describe_bench(row.speed.inputs.bench) if row.speed else None,
    }


def single_runs(sheet: Sheet) -> list[dict[str, Any]]:
    """One row for each variant and seed."""
    return [
        {
            "variant": entry.name,
            "seed": run.inputs.seed,
            "status": run.result.status,
            **{accuracy: run.result.accuracy(accuracy) for accuracy in ACCURACIES},
            "train_images_per_s": run.result.train_images_per_s,
            "trained_on": run.result.machine.gpu or run.result.machine.cpu,
        }
        for entry in sheet.entries
        if entry.row
        for run in sorted(entry.row.runs, key=lambda run: run.inputs.seed)
    ]


def frame(sheets: Iterable[Sheet]) -> pd.DataFrame:

    table = pd.DataFrame([row for sheet in sheets for row in summary(sheet)])
    return table.astype({name: "Int64" for name in _WHOLE_NUMBERS if name in table})


def csv(sheets: Iterable[Sheet]) -> str:
    table = frame(sheets)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(_defused)
    return table.to_csv(index=False, float_format="%.10g", lineterminator="\n")


def _defused(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

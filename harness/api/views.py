"""`report`, `plot` and `sync`: views of what is stored. They measure nothing."""

from pathlib import Path

from ablations import catalogue
from ablations.errors import HarnessError, unknown_name
from harness.files import write_atomically
from harness.records import CostRecord, SpeedRecord, TrainingRecord
from harness.reporting.comparison import Comparison, comparisons
from harness.store import DEFAULT_RESULTS, Store
from harness.tracking.publish import Tracking, publish


def report(
    study: str | None = None,
    *,
    out: str | Path | None = None,
    results: str | Path = DEFAULT_RESULTS,
) -> list[Path]:
    """Writes the report's files to `out`, by default `report` in the results folder."""
    found = _stored(study, Path(results))
    from harness.reporting.page import report_files

    folder = Path(results, "report") if out is None else Path(out)
    files = report_files(f"Ablation results: {study}" if study else "Ablation results", found)
    for name, content in files.items():
        write_atomically(folder / name, content)
    return [folder / name for name in files]


def plot(
    study: str | None = None,
    *,
    x: str = "flops",
    out: str | Path | None = None,
    results: str | Path = DEFAULT_RESULTS,
) -> Path:
    """Draws accuracy against flops, params or throughput. The suffix of `out` sets the format."""
    found = _stored(study, Path(results))
    from harness.reporting import chart

    path = Path(results, f"accuracy-vs-{x}.png") if out is None else Path(out)
    write_atomically(path, chart.render(chart.scatter(found, x), path.suffix[1:].lower()))
    return path


def sync(*, results: str | Path = DEFAULT_RESULTS, progress: bool = True) -> Tracking:
    """Publishes the stored runs that the wandb project does not have from this folder yet."""
    tracking = publish(_stored(None, Path(results)), Path(results), progress, online_only=True)
    if tracking.mode == "failed":
        raise HarnessError(f"wandb failed: {tracking.problem}. The records are safe; try again.")
    if tracking.mode != "online":
        raise HarnessError(
            f"wandb is {tracking.mode}. Run `wandb login`, and unset WANDB_MODE if it is set."
        )
    return tracking


def _stored(study: str | None, results: Path) -> list[Comparison]:
    store = Store(results)
    runs = store.scan(TrainingRecord)
    known = sorted({run.label.study for run in runs} | set(catalogue.BUILT_IN))
    if study is not None and study not in known:
        raise unknown_name("study", study, known)
    runs = [run for run in runs if study in (None, run.label.study)]
    if not runs:
        raise HarnessError(
            f"{results} holds no runs{f' of {study}' if study else ''} yet."
            f" Start with `harness run {study or 'convnext-step4'}`, or give --results."
        )
    return comparisons(runs, store.scan(CostRecord), store.scan(SpeedRecord))

"""The output of `run`, `runs`, `remove` and `sync`."""

import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness import Outcome, Run
from harness.cli.output.console import print_table
from harness.core.text import counted
from harness.reporting import wording
from harness.store.folder import DEFAULT_RESULTS
from harness.tracking.publish import Tracking
lazy from harness.cli.output.sheets import print_scales, print_sheet


def print_outcome(outcome: Outcome) -> None:
    notes = []
    if reused := sum(run.reused for run in outcome.runs):
        notes.append(f"Reused {reused} of {counted(len(outcome.runs), 'run')} from the store.")
    if len(outcome.runs) == 1 and outcome.runs[0].weights:
        notes.append(f"Weights: {outcome.runs[0].weights}")
    for sheet in outcome.sheets:
        print_sheet(sheet, *notes * (sheet is outcome.sheets[-1]))
    print_scales(outcome.sheets)


def print_runs(title: str, runs: Sequence[Run], notes: Iterable[str] = ()) -> None:
    rows = [
        {
            "Variant": run.variant + _marks(run),
            "Setting": f"{run.protocol} on {run.data}, {run.image_size} px,"
            f" ×{run.width_multiplier:g}, {counted(run.epochs, 'epoch')}",
            "Seed": str(run.seed),
            "Learning rate": f"{run.learning_rate:g}",
            "Top-1": (wording.percent(run.top1) if run.status == "ok" else run.status)
            + " (replaced)" * run.replaced,
            "Created": f"{run.created.astimezone():%Y-%m-%d %H:%M}" if run.created else "",
            "Weights": "yes" if run.weights else "no",
        }
        for run in runs
    ]
    print_table(title, rows, [*wording.meanings(map(_marks, runs)), *notes], text_columns=2)


def _marks(run: Run) -> str:
    return wording.AT_CHANCE * bool(run.at_chance) + wording.SAW_IMAGENET * bool(run.saw_imagenet)


def failures(outcome: Outcome) -> str | None:
    """Sums up the runs that gave no accuracy."""
    lines = [
        f"  {run.variant}, seed {run.seed}: {run.error or run.status}"
        for run in outcome.runs
        if run.status != "ok"
    ]
    heading = f"{len(lines)} of {counted(len(outcome.runs), 'run')} gave no accuracy."
    return "\n".join([heading, *lines]) if lines else None


def print_tracking(tracking: Tracking, results: Path) -> None:
    sync = "harness sync"
    if results != DEFAULT_RESULTS:
        sync += f" --results {shlex.quote(str(results))}"
    match tracking.mode:
        case "offline":
            line = f"wandb is offline. To publish: wandb login && {sync}"
        case "online" if tracking.runs:
            line = f"wandb: published {tracking.runs} runs to {tracking.url}"
        case "online":
            line = "wandb: already published."
        case "failed":
            line = f"wandb failed: {tracking.problem}\nThe results are stored. To publish: {sync}"
        case "disabled":
            return
    print(line, file=sys.stderr)

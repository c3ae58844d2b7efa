"""The output of `run`, `runs`, `remove` and `sync`."""

import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness import Outcome, Run
from harness.api.one_run import runs_table
from harness.cli.output.console import print_table
from harness.core.text import counted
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
    rows, marks = runs_table(runs)
    print_table(title, rows, [*marks, *notes], text_columns=2)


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

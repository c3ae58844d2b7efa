"""`runs` and `remove`: what is stored, run by run."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ablations.errors import HarnessError
from ablations.paths import user_path
from harness.analysis.comparison import grouped
from harness.analysis.rows import Row
from harness.api.arguments import checked
from harness.api.one_run import Run, run_of, runs_html
from harness.api.shown import Shown
from harness.reporting.selection import Selection
from harness.store.folder import DEFAULT_RESULTS, Store
from harness.store.records import TrainingRecord
lazy from harness.data.inspection import inspect


@checked
def runs(
    *targets: str,
    protocol: str | Path | None = None,
    data: str | Path | None = None,
    results: str | Path = DEFAULT_RESULTS,
) -> list[Run]:
    """Lists the stored runs of some variants or studies, or all of them."""
    store = Store(user_path(results))
    if not targets and not store.contents().runs:
        return []
    selection = Selection(store, targets, protocol, data)
    return Shown((run for run, _, _ in _listed(store, selection, targets)), runs_html)


@checked
def remove(
    *targets: str,
    seed: int | None = None,
    protocol: str | Path | None = None,
    data: str | Path | None = None,
    dry_run: bool = False,
    results: str | Path = DEFAULT_RESULTS,
) -> list[Run]:
    """Deletes the runs of some variants or studies, with their weights, and returns them.

    A run is stored once, so it is gone under every name. A row's last run takes its trials along.
    """
    if not targets:
        raise HarnessError("Name the variants or studies to remove. `harness runs` lists them.")
    store = Store(user_path(results))
    if data and user_path(data).exists():  # two data sets may end in one name
        data = inspect(str(data)).dataset.info.fingerprint
    selection = Selection(store, targets, protocol, data)
    if data and len(found := {each.data.fingerprint for each in selection.headings}) > 1:
        raise HarnessError(
            f"Several data sets are called {data}. Give one of {', '.join(sorted(found))}."
        )
    chosen = [each for each in _listed(store, selection, targets) if seed in (None, each[0].seed)]
    if not chosen:
        at = "" if seed is None else f" at the seed {seed}"
        raise HarnessError(f"No run of {', '.join(targets)} is stored{at}.")
    everything = [row for comparison in selection.everything for row in comparison.rows]
    if not dry_run:
        doomed = {record.id for _, record, _ in chosen}
        emptied = [r for r in everything if all(run.id in doomed for run in r.runs + r.replaced)]
        trials = {t.run for row in emptied if row.record.tuning for t in row.record.tuning.trials}
        doomed |= trials
        records = [run for run in store.contents().runs if run.id in doomed]
        store.remove([*records, *(row.record for row in emptied)])
    twins = grouped(everything, lambda row: row.experiment)

    def noted(run: Run, row: Row) -> Run:
        others = sorted({twin.name for twin in twins[row.experiment]} - {row.name})
        notes = (f"It is also the run of {', '.join(others)}.",) if others else ()
        return run.model_copy(update={"notes": notes})

    return Shown((noted(run, row) for run, _, row in chosen), runs_html)


def _listed(
    store: Store, selection: Selection, targets: Sequence[str]
) -> Iterator[tuple[Run, TrainingRecord, Row]]:
    """Yields each run once, under the first name that it has among the targets."""
    found, seen = [selection.rows(target) for target in targets] or [selection.rows(None)], set()
    for comparison in selection.headings:
        rows = list(dict.fromkeys(row for each in found for row in each.get(comparison, [])))
        sheet = selection.sheet(comparison, rows)
        for entry, row in zip(sheet.entries, rows, strict=True):
            for record in sorted(row.runs + row.replaced, key=lambda run: run.inputs.seed):
                if record.id not in seen:
                    seen.add(record.id)
                    yield run_of(record, entry, sheet, store), record, row

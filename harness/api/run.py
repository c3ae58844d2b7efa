"""`run`: the main job."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ablations import catalogue
from ablations.errors import HarnessError
from ablations.paths import user_path
from harness.analysis.comparison import comparisons
from harness.api.arguments import Target, checked, seeds_in, several, target_names
from harness.api.one_run import Run, run_of, runs_html
from harness.api.shown import Shown
from harness.core.cache import using_cache
from harness.core.progress import logging_in_a_notebook
from harness.reporting.sheet import Sheet, measured_sheet
from harness.reporting.wording import describe_setting
from harness.store.folder import DEFAULT_RESULTS, Contents, Store
from harness.store.records import CostRecord, SpeedRecord, TrainingRecord
from harness.store.rows import RowRecord
from harness.sweep.match import check_cost
from harness.sweep.work import Work
from harness.tracking.messages import Order
from harness.tracking.publish import Publisher, Tracking
lazy from harness.analysis.comparison import Comparison
lazy from harness.data.sources import EMBEDDED_NAME
lazy from harness.reporting.display import sheets_html, table_html
lazy from harness.sweep.launch import carry_out
lazy from harness.sweep.request import Request
lazy from harness.sweep.schedule import SweepResult

MOST_SETTINGS = 100
MOST_JOBS = 1024


@dataclass(frozen=True)
class Outcome:
    """The runs asked for, a table for each setting with any stored parents, and wandb's part.

    Under torchrun, only the first process gets any runs.
    """

    runs: list[Run]
    sheets: list[Sheet]
    tracking: Tracking

    def __repr__(self) -> str:
        return f"<Outcome of {len(self.runs)} runs: {self.sheets}, {self.tracking}>"

    def _repr_html_(self) -> str:
        lost = [
            f"{r.variant}, seed {r.seed}: {r.error or r.status}"
            for r in self.runs
            if r.top1 is None
        ]
        notes = {"No accuracy": lost, "wandb": [self.tracking.problem or self.tracking.url or ""]}
        return sheets_html(self.sheets) + "".join(
            table_html(title, [], lines) for title, lines in notes.items() if any(lines)
        )


@checked
def run(
    *targets: Target | Sequence[Target],
    data: str | Path | Sequence[str | Path] | None = None,
    labels: str | Path | None = None,
    protocol: str | Path | None = None,
    seeds: int | str | Sequence[int] = 1,
    settings: str | Sequence[str] = (),
    tune: bool | None = None,
    match: str | None = None,
    pretrained: bool = False,
    epochs: int | Sequence[int] | None = None,
    image_size: int | Sequence[int] | None = None,
    width: float | Sequence[float] | None = None,
    batch_size: int | None = None,
    device_batch: int | None = None,
    device: str = "auto",
    jobs: int | None = None,
    precision: str = "auto",
    kernels: str = "auto",
    fresh: bool = False,
    slurm: bool = False,
    sbatch: str | Sequence[str] = (),
    results: str | Path = DEFAULT_RESULTS,
    wandb: bool = True,
    progress: bool = True,
) -> Outcome:
    """Counts, times, trains and evaluates each variant at each seed.

    A target is a name, or a function or class that builds a model. `seeds` is a count from 0, a
    list, or text such as "3-5". With any seed but 0, each variant first gets its own learning rate,
    unless `tune` is false.
    Several values of `data`, `epochs`, `image_size` or `width` give a setting for each.
    `jobs` runs train at once: by default, as many as is fastest within memory.
    """
    store, seeds = Store(user_path(results)), seeds_in(seeds)
    with logging_in_a_notebook(progress):
        variants = catalogue.select(target_names(targets, store.root), settings)
    if jobs is not None and not 1 <= jobs <= MOST_JOBS:
        raise HarnessError(f"Impossible setting. jobs: must be 1 to {MOST_JOBS} (got {jobs})")
    if jobs and slurm:
        raise HarnessError("--jobs has no effect with --slurm, where each run is a job.")
    if sbatch and not slurm:
        raise HarnessError("--sbatch has no effect without --slurm.")
    if pretrained and (match or width is not None):
        raise HarnessError("Released weights have one width. Leave out --match and --width.")
    for variant in variants:
        if pretrained and variant.weights:
            raise HarnessError(f"{variant.name} has its own `weights`. Leave out --pretrained.")
        if match and not variant.is_from_scratch:
            raise HarnessError(f"The weights of {variant.name} have one width. Leave out --match.")
    check_cost(match)
    store.check_writable(CostRecord, SpeedRecord, TrainingRecord, RowRecord)
    publisher = Publisher(store.root)
    request = Request(
        variants=variants,
        data=[EMBEDDED_NAME if each is None else str(each) for each in several(data)],
        labels=None if labels is None else user_path(labels),
        protocol=None if protocol is None else str(protocol),
        conditions={
            "epochs": several(epochs),
            "image_size": several(image_size),
            "width_multiplier": several(width),
            "batch_size": [batch_size],
            "device_batch": [device_batch],
        },
        seeds=seeds,
        pretrained=pretrained,
        tune=tune,
        match=match,
        device=device,
        jobs=jobs,
        precision=precision,
        kernels=kernels,
        sbatch=([sbatch] if isinstance(sbatch, str) else sbatch) if slurm else None,
        watcher=publisher if wandb else None,
    )
    if request.settings > MOST_SETTINGS:
        raise HarnessError(f"That is {request.settings:,} settings; the limit is {MOST_SETTINGS}.")
    with closing(publisher):
        with using_cache(), logging_in_a_notebook(progress):
            swept = carry_out(request, Work(store, progress, fresh))
        runs, sheets = _tabulated(swept, store)
        if not (wandb and sheets):
            return Outcome(runs, sheets, Tracking("disabled"))
        asked = [row.file_name for result in swept for row in result.rows.values()]
        return Outcome(runs, sheets, publisher.finish(Order(rows=asked), progress))


def _tabulated(swept: list[SweepResult], store: Store) -> tuple[list[Run], list[Sheet]]:
    contents = store.contents()
    found = comparisons(contents)
    tables = [(result, _sheet(result, found, contents)) for result in swept]
    runs = [run for result, sheet in tables for run in _runs(result, sheet, store)]
    return Shown(runs, runs_html), Shown((sheet for _, sheet in tables if sheet), sheets_html)


def _sheet(result: SweepResult, found: list[Comparison], contents: Contents) -> Sheet | None:
    """Tabulates the rows that were asked for, with their parents."""
    asked = {record.file_name for record in result.rows.values()}
    for comparison in found:
        if rows := [row for row in comparison.rows if row.record.file_name in asked]:
            wanted = {*rows, *map(comparison.parent, rows)}
            shown = [row for row in comparison.rows if row in wanted]
            heading = describe_setting(comparison)
            return measured_sheet(comparison, shown, contents.speeds, heading, None, result.bench)
    return None


def _runs(result: SweepResult, sheet: Sheet | None, store: Store) -> Iterator[Run]:
    entries = {e.row.record.file_name: e for e in (sheet.entries if sheet else ()) if e.row}
    for plan in result.plans:
        for seed, done in zip(result.seeds, result.runs[plan.name], strict=True):
            if sheet and done.record:
                entry = entries[result.rows[plan.name].file_name]
                run = run_of(done.record, entry, sheet, store)
                yield run.model_copy(update={"variant": plan.name, "reused": done.reused})
            else:
                yield Run.failed(plan.label, plan.inputs, seed, done.error)

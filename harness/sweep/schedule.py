"""A sweep from its plans to its records: tune each row, then train its seeds."""

import logging
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass, field

from harness.core.inputs import TrainingInputs
from harness.core.machine import Bench
from harness.store.records import TrainingRecord
from harness.store.rows import Names, RowRecord, Trial, Tuning
from harness.sweep import estimate, tune
from harness.sweep.jobs import Done, Executor, Job, Watcher
from harness.sweep.plan import Plan
from harness.sweep.prepare import Place, prepare_rows, time_rows
from harness.sweep.request import Sweep
from harness.sweep.work import Work

log = logging.getLogger(__name__)

type _Steps[Result] = Generator[list[Job], list[Done], Result]
"""Yields the jobs that it needs next, and is sent how they ended."""


@dataclass
class SweepResult:
    """By the names of the variants. One that failed before training has no row."""

    plans: list[Plan]
    seeds: tuple[int, ...]
    rows: dict[str, RowRecord] = field(default_factory=dict)
    runs: dict[str, list[Done]] = field(default_factory=dict)  # by seed
    bench: Bench | None = None


def run_sweep(sweep: Sweep, work: Work, place: Place, watcher: Watcher | None) -> SweepResult:
    """Counts, times, tunes and trains whatever is not stored."""
    if watcher:
        watcher.pause()  # or it would disturb the timings
    names = Names(work.store.contents().rows)
    found = prepare_rows(sweep, work, names, place)
    schedule = _Schedule(sweep, work, names, found.rows, watcher)
    # Reading all that is stored first means that a damaged record stops the sweep before it trains.
    stored = {name: schedule.count_stored(name) for name in found.rows}
    searches = {name for name in found.rows if schedule.needs_search(name)}
    estimate.say_plan(sweep, sum(stored.values()), len(searches), place.name)
    time_rows(sweep, work, names, found, place)
    result, trials = schedule.result, estimate.trial_runs(sweep)
    result.bench = next((speed.inputs.bench for speed in found.speeds.values()), None)
    missing = {name: len(sweep.seeds) - stored[name] for name in found.rows}
    left = {name: count + trials * (name in searches) for name, count in missing.items()}
    schedule.run(place.executor(sweep, found, left), pending=sum(missing.values()))
    for name, fault in found.faults.items():
        result.runs[name] = [Done(error=fault)] * len(sweep.seeds)
    return result


class _Schedule:
    def __init__(
        self,
        sweep: Sweep,
        work: Work,
        names: Names,
        rows: dict[str, RowRecord],
        watcher: Watcher | None,
    ) -> None:
        self._watcher = watcher
        self.result = SweepResult(sweep.plans, sweep.seeds)
        self._sweep, self._work, self._names, self._rows = sweep, work, names, rows
        self._plans = {plan.name: plan for plan in sweep.plans}
        self._find = work.store.finder(TrainingRecord)
        self._ready: deque[tuple[_Steps[None], list[Done] | None]] = deque()

    def needs_search(self, name: str) -> bool:
        return self._settled(name) is None

    def count_stored(self, name: str) -> int:
        row = self._settled(name)
        return sum(self._stored(job) is not None for job in self._seeds(row)) if row else 0

    def run(self, executor: Executor, pending: int) -> None:
        """Advances each row as the jobs that it waits for end."""
        self._ready.extend((self._steps(name), None) for name in self._rows)
        waiting: dict[Job, tuple[_Steps[None], dict[Job, Done | None]]] = {}
        trained = 0
        while self._ready or waiting:
            if self._ready:
                steps, answers = self._ready.popleft()
                if not (jobs := _advance(steps, answers)):
                    continue
                ends = {job: self._stored(job) for job in jobs}
                for job in (job for job in jobs if ends[job] is None):
                    waiting[job] = steps, ends
                    executor.submit(job)
            else:
                job, done = executor.next_done()
                steps, ends = waiting.pop(job)
                ends[job], trained = done, trained + (not job.is_trial)
                count = "" if job.is_trial else f"[{trained}/{max(trained, pending)}] "
                log.info("%s%s: %s", count, job, _ending(done))
            if None not in ends.values():
                self._ready.append((steps, list(filter(None, ends.values()))))
        for row in self.result.rows.values():  # so that twins of one command are equally recent
            self._claim(row)

    def _steps(self, name: str) -> _Steps[None]:
        row = self._settled(name) or (yield from self._tuned(self._rows[name]))
        if isinstance(row, RowRecord):
            self.result.rows[name] = row
            self._claim(row)
            jobs = self._seeds(row)
            if self._watcher and not all(map(self._stored, jobs)):
                self._watcher.follow(row, self._sweep.seeds)
            self.result.runs[name] = yield jobs
        else:
            self.result.runs[name] = [row] * len(self._sweep.seeds)

    def _settled(self, name: str) -> RowRecord | None:
        """Returns the row at its final rate, unless that has yet to be searched for."""
        row = self._rows[name]
        if not self._plans[name].is_tuned:
            return row
        for stored in [] if self._work.fresh else self._names.like(row.inputs, row.probe):
            if stored.tuning:
                return _at_rate(row, stored.inputs.recipe.learning_rate, stored.tuning)
        return None

    def _tuned(self, row: RowRecord) -> _Steps[RowRecord | Done]:
        """Searches the row's rate. Returns the row at that rate, or else why every trial failed."""
        recipe_rate, trials = row.inputs.recipe.learning_rate, []
        on_slice = row.inputs.model_copy(update={"data": self._sweep.validation})
        search = tune.search(self._first_step(row))
        steps = next(search)
        while True:
            rates = [tune.rate_at(recipe_rate, step) for step in steps]
            ends = yield [self._job(row, on_slice.tuned_to(rate), is_trial=True) for rate in rates]
            if failure := next((done for done in ends if done.record is None), None):
                return failure
            records = [done.record for done in ends if done.record]
            trials += [
                Trial(learning_rate=rate, top1=record.result.top1, run=record.id)
                for rate, record in zip(rates, records, strict=True)
            ]
            try:
                steps = search.send([tune.merit(record.result) for record in records])
            except StopIteration as stop:
                rate = tune.rate_at(recipe_rate, stop.value)
                log.info("%s: the learning rate is %g.", row.label.variant, rate)
                return _at_rate(row, rate, Tuning(recipe_rate=recipe_rate, trials=tuple(trials)))

    def _first_step(self, row: RowRecord) -> int:
        """Starts from a stored parent's rate. No search waits for another of the same command."""
        label, recipe = row.label, row.inputs.recipe
        if label.parent is None or label.parent in self._plans:
            return 0
        parent = self._names.latest(label.parent, row.setting)
        if parent and parent.tuning and parent.inputs.recipe.optimizer == recipe.optimizer:
            step = tune.step_of(recipe.learning_rate, parent.inputs.recipe.learning_rate)
            return max(-tune.MOST_STEPS, min(tune.MOST_STEPS, step))
        return 0

    def _seeds(self, row: RowRecord) -> list[Job]:
        return [self._job(row, row.inputs.at_seed(seed)) for seed in self._sweep.seeds]

    def _job(self, row: RowRecord, inputs: TrainingInputs, is_trial: bool = False) -> Job:
        name = row.label.variant
        old = frozenset(run.id for run in self._find(inputs.key)) if self._work.fresh else None
        assert row.network_probe is not None  # only a row of format 1 has none
        start = self._plans[name].start
        return Job(name, inputs, row.probe, row.network_probe, start, is_trial, old or frozenset())

    def _stored(self, job: Job) -> Done | None:
        records = job.reusable(self._find(job.inputs.key))
        return Done(records[0], reused=True) if records else None

    def _claim(self, row: RowRecord) -> None:
        if claimed := self._names.claim(row):
            self._work.store.save(claimed)


def _advance(steps: _Steps[None], answers: list[Done] | None) -> list[Job]:
    try:
        return next(steps) if answers is None else steps.send(answers)
    except StopIteration:
        return []


def _at_rate(row: RowRecord, rate: float, tuning: Tuning) -> RowRecord:
    inputs, decay = row.inputs.tuned_to(rate), row.inputs.recipe.weight_decay
    if inputs.recipe.weight_decay != decay:
        tuning = tuning.model_copy(update={"recipe_decay": decay})
    return row.model_copy(update={"inputs": inputs, "tuning": tuning})


def _ending(done: Done) -> str:
    if done.record is None:
        return f"failed. {done.error}"
    top1 = done.record.result.top1
    return "diverged" if top1 is None else f"top-1 {top1:.2f}"

"""A sweep as Slurm job arrays, through submitit."""

import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

lazy import submitit

from ablations.errors import HarnessError
from harness.core.digest import digest
from harness.core.files import write_atomically
from harness.core.inputs import TrainingInputs
from harness.core.machine import Precision
from harness.core.network import Network
from harness.core.progress import log_to_stderr
from harness.core.text import counted
from harness.model.runtime import choose_precision, choose_runtime
from harness.store.records import SpeedRecord
from harness.sweep import sbatch
from harness.sweep.assignment import Assignment
from harness.sweep.jobs import Done, Executor, Job
from harness.sweep.prepare import Prepared
from harness.sweep.request import Sweep
from harness.sweep.speeds import Guard, speeds
from harness.sweep.work import Work

log = logging.getLogger(__name__)

_MOST_REQUEUES = 100
_QUEUE_INTERVAL_S = 30


@dataclass(frozen=True)
class _Task:
    """Trains a job, or times all the networks on one node, so that their speeds compare."""

    assignment: Assignment
    device: str

    def __call__(self, work: Job | tuple[dict[str, Network], int, bool]) -> Done:
        log_to_stderr()
        try:
            trainer = self.assignment.trainer(self.device, progress=True)
            if isinstance(work, Job):
                return trainer.attempt(work, wait=True) or Done()
            networks, batch_size, fresh = work
            bench = trainer.runtime.bench(batch_size)
            speeds(Work(trainer.store, True, fresh), networks, bench, trainer.runtime)
        except HarnessError as error:
            return Done(error=str(error))
        return Done()

    def checkpoint(self, work: Any) -> Any:
        """submitit calls this before a pre-emption or the time limit. The run resumes by itself."""
        return submitit.helpers.DelayedSubmission(self, work)


def _best_precision(device: str) -> Precision | Done:
    try:
        return choose_runtime(device, "auto").precision
    except HarnessError as error:
        return Done(error=str(error))


class Cluster:
    """A sweep's place and its executor. Jobs that have come since the last wait are one array."""

    def __init__(self, options: Sequence[str], device: str, work: Work) -> None:
        given = sbatch.parse(options)
        self._device, self._work = sbatch.choose_device(device, given), work
        self._options = sbatch.with_defaults(given, self._device)
        self._folder = work.store.root.absolute() / "slurm"
        self.name = f"Slurm ({self._device})"
        self._unsent: list[Job] = []
        self._waiting: dict[Any, Job] = {}
        self._to_time: list[Any] = []
        self._timing: list[Any] = []
        self._missed: set[Any] = set()  # the tasks that the queue did not list last time
        self._gone: set[Any] = set()  # nor the time before
        self._asked = time.monotonic()

    def precision(self, asked: str) -> Precision:
        """Returns the precision. For `auto` on GPUs, the first command has a short job find it."""
        if asked != "auto" or self._device == "cpu":
            return choose_precision(asked, asked == "bf16")
        known = self._folder / f"precision-{digest(self._options)}.txt"
        if not known.exists():
            log.info("A short job finds out whether the GPUs have bf16. --precision skips it.")
            answer = _result(self._first_ended(self._send(_best_precision, [self._device])))
            if isinstance(answer, Done):
                raise HarnessError(f"On the node: {answer.error}")
            write_atomically(known, answer.encode())
        return choose_precision("auto", known.read_text() == "bf16")

    def require_room(self, name: str, inputs: TrainingInputs, sweep: Sweep) -> None:
        """The nodes' memory is not known here."""

    def time(
        self, networks: dict[str, Network], batch_size: int, guard: Guard
    ) -> dict[str, SpeedRecord]:
        """Has a node time the networks, if anything comes to be trained."""
        self._to_time = [(networks, batch_size, self._work.fresh)]
        return {}

    def executor(self, sweep: Sweep, found: Prepared, runs: Mapping[str, float]) -> Executor:
        self._task = _Task(sweep.assignment, self._device)
        return self

    def submit(self, job: Job) -> None:
        self._unsent.append(job)

    def next_done(self) -> tuple[Job, Done]:
        if self._unsent:
            tasks = self._send(self._task, [*self._unsent, *self._to_time])
            self._waiting |= zip(tasks, self._unsent, strict=False)
            self._timing += tasks[len(self._unsent) :]
            self._unsent, self._to_time = [], []
        task = self._first_ended(self._waiting)
        return self._waiting.pop(task), _result(task)

    def wait_for_timing(self) -> None:
        while self._timing:
            if error := _result(self._first_ended([self._timing.pop()])).error:
                log.warning("The networks were not timed. %s", error)

    def _send(self, function: Callable[[Any], Any], arguments: list[Any]) -> list[Any]:
        slurm = submitit.SlurmExecutor(self._folder, max_num_timeout=_MOST_REQUEUES)
        slurm.update_parameters(additional_parameters=self._options)
        try:
            tasks = slurm.map_array(function, arguments)
        except submitit.core.utils.FailedJobError as error:
            raise HarnessError(f"Slurm refused the jobs: {error}") from error
        log.info(
            "Submitted %s as %s, with logs in %s. Ctrl-C stops the waiting, not the jobs.",
            counted(len(tasks), "job"),
            tasks[0].job_id.partition("_")[0],
            self._folder,
        )
        return tasks

    def _first_ended(self, tasks: Collection[Any]) -> Any:
        """Waits for a result, or for a task that the queue has twice in a row not listed as live.

        Once could be a requeue under way, or a result that the file system does not show yet.
        submitit's own check needs sacct, and takes a suspended job for an ended one.
        """
        while True:
            results = {path.name for path in self._folder.glob("*_result.pkl")}
            for task in tasks:
                if task.paths.result_pickle.name in results or task in self._gone:
                    return task
            time.sleep(1)
            if time.monotonic() - self._asked > _QUEUE_INTERVAL_S:
                live, self._asked = sbatch.live_jobs(), time.monotonic()
                missed = {task for task in tasks if live is not None and task.job_id not in live}
                self._gone, self._missed = missed & self._missed, missed


def _result(task: Any) -> Any:
    if task.paths.result_pickle.exists():
        with suppress(submitit.core.utils.UncompletedJobError):
            return task.result()
    return Done(error=f"Slurm job {task.job_id} failed. See {task.paths.stderr}")

"""A sweep as Slurm job arrays, through submitit."""

import logging
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

lazy import submitit

from ablations.errors import HarnessError
from harness.core.network import Network
from harness.core.progress import log_to_stderr
from harness.sweep.assignment import Assignment
from harness.sweep.jobs import Done, Job
from harness.sweep.speeds import speeds
from harness.sweep.work import Work

log = logging.getLogger(__name__)

_MOST_REQUEUES = 100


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


def sbatch_parameters(options: Sequence[str], device: str) -> dict[str, Any]:
    """Checks that a submission can be made, and gives submitit's parameters for `KEY=VALUE`s."""
    if device not in ("cpu", "cuda"):
        raise HarnessError("With --slurm, --device is cpu or cuda: Slurm picks each job's GPU.")
    if shutil.which("sbatch") is None:
        raise HarnessError("--slurm needs Slurm's sbatch, which is not on the PATH.")
    if find_spec("submitit") is None:
        raise HarnessError("--slurm needs submitit. Run `pip install submitit`.")
    given = {}
    for option in options:
        key, _, value = option.partition("=")
        if not value or not option.isprintable():
            raise HarnessError(f"--sbatch {option}: expected KEY=VALUE, such as partition=gpu.")
        given[key.lstrip("-").replace("-", "_")] = value
    # submitit's own limit is five minutes.
    defaults = {"time": "24:00:00", "job_name": "harness"}
    if device == "cuda":
        defaults |= {"cpus_per_task": "8"} | ({} if "gres" in given else {"gpus_per_node": "1"})
    return {"additional_parameters": defaults | given}


class SlurmExecutor:
    """Sends the jobs that have come since the last wait as one array."""

    slots = 0  # as many as Slurm gives

    def __init__(self, assignment: Assignment, device: str, parameters: dict[str, Any]) -> None:
        self._task, self._folder = _Task(assignment, device), assignment.results / "slurm"
        self._slurm = submitit.SlurmExecutor(self._folder, max_num_timeout=_MOST_REQUEUES)
        self._slurm.update_parameters(**parameters)
        self._unsent: list[Job] = []
        self._waiting: dict[Any, Job] = {}
        self._to_time: list[Any] = []
        self._timing: list[Any] = []

    def time(self, networks: dict[str, Network], batch_size: int, fresh: bool) -> None:
        """Has a node time the networks, if anything comes to be trained."""
        self._to_time = [(networks, batch_size, fresh)]

    def submit(self, job: Job) -> None:
        self._unsent.append(job)

    def next_done(self) -> tuple[Job, Done]:
        if self._unsent:
            self._send()
        while not (task := next((task for task in self._waiting if task.done()), None)):
            time.sleep(1)
        return self._waiting.pop(task), _result(task)

    def wait_for_timing(self) -> None:
        for task in self._timing:
            if error := _result(task).error:
                log.warning("The networks were not timed. %s", error)

    def _send(self) -> None:
        try:
            tasks = self._slurm.map_array(self._task, [*self._unsent, *self._to_time])
        except submitit.core.utils.FailedJobError as error:
            raise HarnessError(f"Slurm refused the jobs: {error}") from error
        log.info(
            "Submitted %d jobs as %s, with logs in %s. Ctrl-C stops the waiting, not the jobs.",
            len(tasks),
            tasks[0].job_id.partition("_")[0],
            self._folder,
        )
        self._waiting |= zip(tasks, self._unsent, strict=False)
        self._timing += tasks[len(self._unsent) :]
        self._unsent, self._to_time = [], []


def _result(task: Any) -> Done:
    try:
        return task.result()
    except submitit.core.utils.UncompletedJobError:
        return Done(error=f"Slurm job {task.job_id} failed. See {task.paths.stderr}")

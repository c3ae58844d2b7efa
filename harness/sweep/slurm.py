"""A sweep as one Slurm job array, through submitit."""

import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

lazy import submitit

from ablations.errors import HarnessError
from harness.core.progress import log_to_stderr
from harness.sweep.assignment import Assignment
from harness.sweep.plan import Job
from harness.sweep.speeds import speeds
from harness.sweep.trainer import Done
from harness.sweep.work import Work

log = logging.getLogger(__name__)

_MOST_REQUEUES = 100


@dataclass(frozen=True)
class _Task:
    assignment: Assignment
    device: str

    def __call__(self, job: Job) -> Done:
        """Times the network too: the machine that submits is not the one whose speed matters."""
        log_to_stderr()
        try:
            trainer = self.assignment.trainer(self.device, progress=True)
            bench = trainer.runtime.bench(job.inputs.conditions.device_batch)
            work, name = Work(trainer.store, True), job.label.variant
            speed, _ = speeds(work, {name: job.inputs.network}, bench, trainer.runtime)[name]
            return replace(trainer.attempt(job, wait=True) or Done(job), speed=speed)
        except HarnessError as error:
            return Done(job, error=str(error))

    def checkpoint(self, job: Job) -> Any:
        """submitit calls this before a pre-emption or the time limit. The run resumes by itself."""
        return submitit.helpers.DelayedSubmission(self, job)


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


def on_slurm(
    assignment: Assignment, jobs: list[Job], device: str, parameters: dict[str, Any]
) -> Iterator[Done]:
    folder = assignment.results / "slurm"
    executor = submitit.SlurmExecutor(folder, max_num_timeout=_MOST_REQUEUES)
    executor.update_parameters(**parameters)
    try:
        submitted = executor.map_array(_Task(assignment, device), jobs)
    except submitit.core.utils.FailedJobError as error:
        raise HarnessError(f"Slurm refused the jobs: {error}") from error
    log.info(
        "Submitted %d jobs as %s, with logs in %s. Ctrl-C stops the waiting, not the jobs.",
        len(jobs),
        submitted[0].job_id.partition("_")[0],
        folder,
    )
    waiting = dict(zip(submitted, jobs, strict=True))
    while waiting:
        time.sleep(1)
        for task in [task for task in waiting if task.done()]:
            job = waiting.pop(task)
            try:
                yield task.result()
            except submitit.core.utils.UncompletedJobError:
                yield Done(job, error=f"Slurm job {task.job_id} failed. See {task.paths.stderr}")

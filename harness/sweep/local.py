"""Runs jobs on this machine, in the order that keeps its slots busy."""

import logging
from collections import deque

import torch

from ablations.errors import HarnessError
from harness.model import torch_settings
from harness.sweep.jobs import Done, Job
from harness.sweep.serve import Setup
from harness.sweep.trainer import Trainer
from harness.sweep.workers import Workers

log = logging.getLogger(__name__)


class LocalExecutor:
    """Trials go first, since rows wait for them, and jobs that another command has go last.

    With one slot, jobs train in this process. So does one that failed in a worker, where it may
    have lacked memory, or something that the caller's program had set up.
    """

    def __init__(self, trainer: Trainer, workers: Workers, setup: Setup) -> None:
        self._trainer, self._workers, self._setup, self._busy = trainer, workers, setup, 0
        self._trials, self._runs, self._taken = deque[Job](), deque[Job](), deque[Job]()
        self._failed = deque[Job]()
        self._open = setup.slots.count if setup.slots.count > 1 else 0  # slots in workers

    def submit(self, job: Job) -> None:
        (self._trials if job.is_trial else self._runs).append(job)

    def next_done(self) -> tuple[Job, Done]:
        while True:
            job, done = self._next_ended()
            if done is not None:
                return job, done
            self._taken.append(job)

    def _next_ended(self) -> tuple[Job, Done | None]:
        while True:
            while self._busy < self._open and (self._trials or self._runs or self._taken):
                self._workers.start(*self._next(), self._setup)
                self._busy += 1
            if not self._busy:
                self._workers.close()
                return self._here()
            job, done = self._workers.finish()
            self._busy -= 1
            if isinstance(done, HarnessError):  # such as a full disk, which would fail them all
                self._open = 0
            elif not (done and done.error):
                return job, done
            log.info("%s failed in a worker, and will be tried again alone.", job)
            self._failed.append(job)

    def _here(self) -> tuple[Job, Done | None]:
        job, wait = self._next()
        with torch_settings.restoring():
            torch.set_num_threads(self._setup.slots.threads)
            return job, self._trainer.attempt(job, wait)

    def _next(self) -> tuple[Job, bool]:
        """Takes the job that is due, and says whether to wait for any other command that has it."""
        queue = self._trials or self._runs or self._taken or self._failed
        if queue is self._taken:
            log.info("Waiting for %s, which is being trained elsewhere.", queue[0])
        return queue.popleft(), queue is self._taken

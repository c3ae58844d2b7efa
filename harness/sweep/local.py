"""Runs jobs on this machine, in the order that keeps its slots busy."""

import logging
from collections import deque
from typing import Protocol

from harness.sweep.jobs import Done, Job

log = logging.getLogger(__name__)


class Slots(Protocol):
    count: int

    def start(self, job: Job, wait: bool) -> None:
        """Gives a job to a free slot. With `wait`, it waits for any other command that has it."""

    def finish(self) -> tuple[Job, Done | None]:
        """Waits until a slot is free again. None means that another command has the job."""


class LocalExecutor:
    """Trials go first, since rows wait for them, and jobs that another command has go last."""

    def __init__(self, slots: Slots) -> None:
        self.slots, self._slots, self._busy = slots.count, slots, 0
        self._trials, self._runs, self._taken = deque[Job](), deque[Job](), deque[Job]()

    def submit(self, job: Job) -> None:
        (self._trials if job.is_trial else self._runs).append(job)

    def next_done(self) -> tuple[Job, Done]:
        while True:
            while self._busy < self.slots and (queue := self._trials or self._runs or self._taken):
                if queue is self._taken:
                    log.info("Waiting for %s, which is being trained elsewhere.", queue[0])
                self._slots.start(queue.popleft(), wait=queue is self._taken)
                self._busy += 1
            job, done = self._slots.finish()
            self._busy -= 1
            if done is not None:
                return job, done
            self._taken.append(job)

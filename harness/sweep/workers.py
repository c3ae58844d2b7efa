"""A worker process for each device.

They are plain subprocesses that talk in pickles. multiprocessing would run the caller's script
again, and would leave its workers behind if the command were killed.
"""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor
from concurrent.futures import wait as wait_for
from queue import SimpleQueue
from typing import Any, Self

import torch

from ablations.errors import HarnessError
from harness.core.progress import log_to_stderr, use_plain_lines
from harness.sweep.assignment import Assignment
from harness.sweep.jobs import Done, Job

_SERVE = "from harness.sweep.workers import serve; serve()"


class _Worker:
    def __init__(self, *setup: Any) -> None:
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": path},
        )
        self._unsent = [setup]

    def attempt(self, job: Job, wait: bool) -> Done | None:
        assert self.process.stdin and self.process.stdout  # noqa: PT018
        try:
            for message in (*self._unsent, (job, wait)):
                pickle.dump(message, self.process.stdin)
            self._unsent = []
            self.process.stdin.flush()
            answer = pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise HarnessError(
                "A worker ended, perhaps killed for want of memory. Finished runs are stored;"
                " the same command goes on from there."
            ) from error
        if isinstance(answer, HarnessError):
            raise answer
        return answer


class Workers:
    """Slots whose processes start with their first job."""

    def __init__(self, assignment: Assignment, devices: list[str], progress: bool) -> None:
        self.count = len(devices)
        threads = max(1, torch.get_num_threads() // self.count)
        self._unstarted = [(assignment, device, threads, progress) for device in reversed(devices)]
        self._free: list[_Worker] = []
        self._busy: dict[Future[Done | None], tuple[_Worker, Job]] = {}
        self._threads = ThreadPoolExecutor(self.count)

    def start(self, job: Job, wait: bool) -> None:
        if not self._free:
            gc.collect()
            torch.cuda.empty_cache()  # timing has left memory reserved on the first GPU
            self._free.append(_Worker(*self._unstarted.pop()))
        worker = self._free.pop()
        self._busy[self._threads.submit(worker.attempt, job, wait)] = worker, job

    def finish(self) -> tuple[Job, Done | None]:
        future, *_ = wait_for(self._busy, return_when=FIRST_COMPLETED).done
        worker, job = self._busy.pop(future)
        self._free.append(worker)
        return job, future.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        workers = [*self._free, *(worker for worker, _ in self._busy.values())]
        for worker in workers:
            worker.process.kill()
        self._threads.shutdown()
        for worker in workers:
            worker.process.communicate()


def serve() -> None:
    """Trains the jobs that come on standard input, and ends the moment that it closes."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a model prints is no answer
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command stops its workers
    multiprocessing.set_start_method("spawn")  # or Numba makes a semaphore, which a kill leaks
    use_plain_lines()
    log_to_stderr()
    messages: SimpleQueue[Any] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                messages.put(pickle.load(requests))
        finally:
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    assignment, device, threads, progress = messages.get()
    torch.set_num_threads(threads)
    if device != "cpu":
        torch.cuda.set_device(device)
    trainer = None
    while True:
        try:
            trainer = trainer or assignment.trainer(device, progress)
            answer = trainer.attempt(*messages.get())
        except HarnessError as error:
            answer = error
        pickle.dump(answer, answers)
        answers.flush()

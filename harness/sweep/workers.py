"""Worker processes, each with one slot or a few.

They are plain subprocesses that talk in pickles. multiprocessing would run the caller's script
again, and would leave its workers behind if the command were killed.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import torch

from ablations.errors import HarnessError
from harness.sweep.jobs import Done, Job
from harness.sweep.serve import READY, Setup, write

# What an import or a model prints is no answer. Searching torch for garbage would take a second.
_SERVE = """
import gc, os
answers = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
gc.disable()
from harness.sweep.serve import serve
serve(answers)
"""
_ENDED = (
    "A worker ended, perhaps killed for want of memory. Finished runs are stored; the same command"
    " goes on from there, and a lower --jobs needs less memory."
)

type _Answer = tuple[int, Done | HarnessError | None]  # after the number of its job


class _Worker:
    """The command's end of a worker. Threads do the talking, so that nothing here blocks."""

    def __init__(self, answers: SimpleQueue[_Answer]) -> None:
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": path},
        )
        self.is_idle = threading.Event()  # from the end of its imports
        self._sender = ThreadPoolExecutor(1)
        self._reader = threading.Thread(target=self._read, args=[answers], daemon=True)
        self._reader.start()

    def send(self, message: Any) -> None:
        self._sender.submit(write, self._process.stdin, pickle.dumps(message))

    def close(self) -> None:
        self._process.kill()
        self._sender.shutdown()
        self._reader.join(1)  # a child of a user's model may hold the pipe open
        with suppress(OSError), self._process:
            pass

    def _read(self, answers: SimpleQueue[_Answer]) -> None:
        assert self._process.stdout
        with suppress(Exception):
            next(line for line in self._process.stdout if line.endswith(READY))
            self.is_idle.set()
            while True:
                answers.put(pickle.load(self._process.stdout))
        self.is_idle.set()
        answers.put((-1, HarnessError(_ENDED)))


class Workers:
    """The processes of one sweep. Each starts with its first job, unless it was started early."""

    def __init__(self) -> None:
        self._workers: dict[int, _Worker] = {}  # by their number among the slots' processes
        self._spare: list[_Worker] = []
        self._jobs: dict[int, tuple[int, Job]] = {}  # with the number of its process
        self._answers: SimpleQueue[_Answer] = SimpleQueue()

    def start_early(self, count: int) -> None:
        """Starts processes that import torch while the command prepares the sweep."""
        self._spare += [_Worker(self._answers) for _ in range(count)]

    def wait_until_idle(self) -> None:
        for worker in self._spare:
            worker.is_idle.wait()

    def start(self, job: Job, wait: bool, setup: Setup) -> None:
        """Gives a job to the least busy process. With `wait`, it waits for another that has it."""
        processes, busy = setup.slots.processes, [place for place, _ in self._jobs.values()]
        on_device = Counter(processes[place].device for place in busy)
        place = min(
            (n for n, process in enumerate(processes) if busy.count(n) < process.slots),
            key=lambda n: (on_device[processes[n].device], busy.count(n)),
        )
        if not self._workers:
            gc.collect()
            torch.cuda.empty_cache()  # timing has left memory reserved on the first GPU
        if place not in self._workers:
            self._workers[place] = self._spare.pop() if self._spare else _Worker(self._answers)
            self._workers[place].send((setup, processes[place]))
        self._jobs[id(job)] = place, job
        self._workers[place].send((id(job), job, wait))

    def finish(self) -> tuple[Job, Done | HarnessError | None]:
        """Waits until a slot is free again. None means that another command has the job."""
        number, answer = self._answers.get()
        if isinstance(answer, HarnessError) and number not in self._jobs:
            raise answer
        return self._jobs.pop(number)[1], answer

    def close(self) -> None:
        """Ends the processes. Later jobs start new ones."""
        for worker in (*self._workers.values(), *self._spare):
            worker.close()
        self._workers, self._spare, self._answers = {}, [], SimpleQueue()

"""Worker processes, each with one slot or a few.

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
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue
from typing import Any, BinaryIO

import torch

from ablations.errors import HarnessError
from harness.core.network import Network
from harness.core.probe import Probe
from harness.core.progress import log_to_stderr, use_plain_lines
from harness.measure.probe import probe_network
from harness.model.streams import Stream, thread_pool
from harness.sweep.assignment import Assignment
from harness.sweep.jobs import Done, Job
from harness.sweep.slots import Process, Slots
from harness.sweep.trainer import Trainer

# What an import or a model prints is no answer. Searching torch for garbage would take a second.
_SERVE = """
import gc, os
answers = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
answers.write(b"\\0\\n")
gc.disable()
from harness.sweep.workers import serve
serve(answers)
"""
_ENDED = (
    "A worker ended, perhaps killed for want of memory. Finished runs are stored; the same command"
    " goes on from there, and a lower --jobs needs less memory."
)

type _Answer = tuple[int, Done | HarnessError | None]  # after the number of its job


class _Worker:
    """The command's end of a worker. Threads do the talking, so that nothing here blocks."""

    def __init__(self, setup: Any, processes: int, answers: SimpleQueue[_Answer]) -> None:
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": path, "LOCAL_WORLD_SIZE": str(processes)},
        )
        self._sender = ThreadPoolExecutor(1)
        self._reader = threading.Thread(target=self._read, args=[answers], daemon=True)
        self._reader.start()
        self.send(setup)

    def send(self, message: Any) -> None:
        self._sender.submit(_write, self._process.stdin, pickle.dumps(message))

    def close(self) -> None:
        self._process.kill()
        self._sender.shutdown()
        self._reader.join(1)  # a child of a user's model may hold the pipe open
        with suppress(OSError), self._process:
            pass

    def _read(self, answers: SimpleQueue[_Answer]) -> None:
        assert self._process.stdout
        with suppress(Exception):
            next(line for line in self._process.stdout if line.endswith(b"\0\n"))  # past start-up
            while True:
                answers.put(pickle.load(self._process.stdout))
        answers.put((-1, HarnessError(_ENDED)))


def _write(pipe: Any, message: bytes) -> None:
    pipe.write(message)
    pipe.flush()


class Workers:
    """Slots whose processes start with their first job."""

    def __init__(self, assignment: Assignment, slots: Slots, progress: bool) -> None:
        self._assignment, self._slots, self._progress = assignment, slots, progress
        self._workers: dict[int, _Worker] = {}
        self._jobs: dict[int, tuple[int, Job]] = {}  # with the number of its process
        self._answers: SimpleQueue[_Answer] = SimpleQueue()

    def start(self, job: Job, wait: bool) -> None:
        """Gives a job to the least busy process. With `wait`, it waits for another that has it."""
        processes, busy = self._slots.processes, [place for place, _ in self._jobs.values()]
        place = min(
            (n for n, process in enumerate(processes) if busy.count(n) < process.slots),
            key=lambda n: (
                sum(processes[b].device == processes[n].device for b in busy),
                busy.count(n),
            ),
        )
        if not self._workers:
            gc.collect()
            torch.cuda.empty_cache()  # timing has left memory reserved on the first GPU
        if place not in self._workers:
            setup = self._assignment, self._slots, processes[place], self._progress
            self._workers[place] = _Worker(setup, len(processes), self._answers)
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
        while self._workers:
            self._workers.popitem()[1].close()
        self._answers = SimpleQueue()


def serve(answers: BinaryIO) -> None:
    """Trains the jobs that come on standard input, and ends the moment that it closes."""
    requests = os.fdopen(os.dup(0), "rb")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command stops its workers
    multiprocessing.set_start_method("spawn")  # or Numba makes a semaphore, which a kill leaks
    gc.freeze()
    gc.enable()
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
    try:
        _fill_slots(messages, answers, *messages.get())
    except HarnessError as error:
        _write(answers, pickle.dumps((-1, error)))


def _is_as_planned(network: Network, probe: Probe) -> bool:
    """Whether others' code does here what it did in the caller, which may have set it up."""
    return network.built_in or probe_network(network).agrees(probe)


def _fill_slots(
    jobs: SimpleQueue[Any],
    answers: BinaryIO,
    assignment: Assignment,
    slots: Slots,
    process: Process,
    progress: bool,
) -> None:
    torch.set_num_threads(slots.threads)
    trainer = assignment.trainer(str(process.device), progress)
    runtime = replace(trainer.runtime, shared=slots.is_shared(process.device))

    def work(own: Trainer) -> None:
        try:
            if runtime.on_gpu:
                torch.cuda.set_device(process.device)
            while True:
                number, job, wait = jobs.get()
                try:
                    answer: Done | HarnessError | None = Done(error="It is another network here.")
                    if _is_as_planned(job.inputs.network, job.network_probe):
                        answer = own.attempt(job, wait)
                except HarnessError as error:
                    answer = error
                _write(answers, pickle.dumps((number, answer)))
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    if process.slots == 1:
        work(replace(trainer, runtime=runtime))
    # Each run puts back the settings that it found, so these must be the ones that the others need.
    with runtime.session(seed=0):
        streams = [replace(runtime, stream=Stream(process.device)) for _ in range(process.slots)]
        with thread_pool(process.slots) as pool:
            pool.map(work, [replace(trainer, runtime=each) for each in streams])

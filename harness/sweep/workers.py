"""One worker process for each device, each taking the next job when it is free."""

import gc
import multiprocessing
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache, partial
from multiprocessing.queues import SimpleQueue

import torch

from ablations.errors import HarnessError
from harness.core.progress import log_to_stderr, use_plain_lines
from harness.model.runtime import choose_runtime
from harness.sweep.assignment import Assignment
from harness.sweep.plan import Job
from harness.sweep.trainer import Done, Trainer, work_through

_device = "cpu"  # in a worker, its own


def on_devices(
    assignment: Assignment, jobs: list[Job], devices: list[str], progress: bool
) -> Iterator[Done]:
    # Timing has left memory reserved on the first GPU, which that GPU's worker needs.
    gc.collect()
    torch.cuda.empty_cache()
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    free = context.SimpleQueue()
    for device in devices:
        free.put(device)
    threads = max(1, torch.get_num_threads() // len(devices))
    before = set(multiprocessing.active_children())
    with ProcessPoolExecutor(len(devices), context, _start, (free, threads)) as pool:
        try:
            yield from work_through(jobs, partial(_attempt, assignment, progress), pool.map)
        except BaseException as error:
            for worker in set(multiprocessing.active_children()) - before:
                worker.kill()
            if isinstance(error, BrokenProcessPool):
                raise HarnessError(
                    "A worker was killed, perhaps for want of memory. Finished runs are stored;"
                    " the same command goes on from there."
                ) from error
            raise


def _start(free: SimpleQueue[str], threads: int) -> None:
    global _device
    _device = free.get()
    if _device != "cpu":
        torch.cuda.set_device(choose_runtime(_device, "fp32").device)
    torch.set_num_threads(threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops its workers
    sys.stdout = sys.stderr  # only the parent prints results
    use_plain_lines()
    log_to_stderr()


@cache
def _trainer(assignment: Assignment, progress: bool) -> Trainer:
    return assignment.trainer(_device, progress)


def _attempt(assignment: Assignment, progress: bool, job: Job, wait: bool) -> Done | None:
    return _trainer(assignment, progress).attempt(job, wait)

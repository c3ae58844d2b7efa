"""A worker process's own side: it fills its slots with the jobs that the command sends."""

import gc
import importlib
import multiprocessing
import os
import pickle
import signal
import threading
import traceback
from dataclasses import replace
from queue import SimpleQueue
from typing import Any, BinaryIO, NamedTuple

import torch

from ablations.errors import HarnessError
from harness.core.network import Network
from harness.core.probe import Probe
from harness.core.progress import log_to_stderr, use_plain_lines
from harness.measure.probe import probe_network
from harness.model.streams import Stream, thread_pool
from harness.sweep.assignment import Assignment
from harness.sweep.jobs import Done
from harness.sweep.slots import Process, Slots
from harness.sweep.trainer import Trainer

READY = b"\0\n"  # ends whatever Python printed as it started


class Setup(NamedTuple):
    assignment: Assignment
    slots: Slots
    progress: bool


def write(pipe: Any, message: bytes) -> None:
    pipe.write(message)
    pipe.flush()


def serve(answers: BinaryIO) -> None:
    """Trains the jobs that come on standard input, and ends the moment that it closes."""
    requests = os.fdopen(os.dup(0), "rb")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command stops its workers
    multiprocessing.set_start_method("spawn")  # or Numba makes a semaphore, which a kill leaks
    importlib.import_module("torch._dynamo")  # as the first optimizer would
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
    write(answers, READY)
    try:
        _fill_slots(messages, answers, *messages.get())
    except HarnessError as error:
        write(answers, pickle.dumps((-1, error)))


def _is_as_planned(network: Network, probe: Probe) -> bool:
    """Whether others' code does here what it did in the caller, which may have set it up."""
    return network.built_in or probe_network(network).agrees(probe)


def _fill_slots(jobs: SimpleQueue[Any], answers: BinaryIO, setup: Setup, process: Process) -> None:
    assignment, slots, progress = setup
    os.environ["LOCAL_WORLD_SIZE"] = str(len(slots.processes))  # among which the cores are shared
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
                write(answers, pickle.dumps((number, answer)))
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

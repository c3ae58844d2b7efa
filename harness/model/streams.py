"""Lets several runs in one process share a GPU, each on a CUDA stream of its own.

A small network's kernels fill little of a GPU. Those of different streams run side by side, where
those of different processes only take turns.

Each run has a thread, but only one thread works at a time, and it gives way only when it waits for
the GPU. So no run disturbs another's global random generators, or its capture of a graph.
"""

import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack, _push_mode

_STEPS_AHEAD = 32  # queued work, which keeps the GPU busy while another run has the host

_host = threading.Lock()


class Stream:
    """For one thread, and one run after another."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        with _host:
            self._stream = torch.cuda.Stream(device)
            # Graphs that shared a generator would also share the memory that holds its seed.
            self._generator = torch.Generator(device)
        self._steps: deque[torch.cuda.Event] = deque()

    @contextmanager
    def current(self) -> Iterator[None]:
        """Takes the host, and sends all work to this stream. That work is done on exit."""
        self._take_host()
        try:
            with torch.cuda.stream(self._stream):
                self._stream.wait_stream(torch.cuda.default_stream(self._device))
                yield
                self.synchronise()
        finally:
            _host.release()

    def end_step(self) -> None:
        """Gives way if the host is far ahead of the GPU, until half of that lead is gone."""
        self._steps.append(self._stream.record_event())
        if len(self._steps) == _STEPS_AHEAD:
            *_, middle = (self._steps.popleft() for _ in range(_STEPS_AHEAD // 2))
            self._wait(middle)

    def synchronise(self) -> None:
        """Gives way until all of this stream's work is done."""
        self._steps.clear()
        self._wait(self._stream.record_event())

    def _wait(self, event: torch.cuda.Event) -> None:
        _host.release()
        try:
            event.synchronize()
        finally:
            self._take_host()

    def _take_host(self) -> None:
        _host.acquire()
        torch.cuda.default_generators[self._device.index].graphsafe_set_state(self._generator)


def thread_pool(threads: int) -> ThreadPoolExecutor:
    """Returns threads for the streams, under the same dispatch modes as the caller's."""
    modes = _get_current_dispatch_mode_stack()
    return ThreadPoolExecutor(threads, initializer=lambda: list(map(_push_mode, modes)))

"""Counts the calls that tuned kernels take, so that a record names them only if they ran."""

import threading


class _Tally(threading.local):
    calls = 0


_tally = _Tally()


def count() -> None:
    """Counts one call."""
    _tally.calls += 1


def calls() -> int:
    """Returns the calls that this thread has made so far."""
    return _tally.calls

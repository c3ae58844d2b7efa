"""Sends a results folder to wandb: while its runs train, and when they have ended."""

import os
import queue
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ablations.paths import user_path
from harness.core.progress import Advance, task
from harness.store.rows import RowRecord
from harness.tracking.child import Child
from harness.tracking.messages import Order
lazy from harness.reporting.sheet import Sheet
lazy from harness.tracking.payload import wandb_runs

PATIENCE_S = 45.0
"""The longest that one run may take to publish."""

RETRY_S = 30.0
"""How often a worker that has failed is started again, while runs train."""


@dataclass(frozen=True)
class Tracking:
    """What became of the wandb view. `runs` counts those that this call added or brought up."""

    mode: Literal["online", "offline", "disabled", "failed"]
    runs: int = 0
    url: str | None = None
    problem: str | None = None


class Publisher:
    """Never raises for a fault of wandb's, and waits for it only in `finish`."""

    def __init__(self, results: Path) -> None:
        self._results = results.resolve()
        self._rows: list[Order] = []
        self._published: dict[str, str | None] = {}
        self._child: Child | None = None
        self._lock, self._closed = threading.RLock(), threading.Event()

    def follow(self, row: RowRecord, seeds: Sequence[int]) -> None:
        """Sends the row's curves from now on as they grow, and the table as its runs end."""
        if not _may_be_online():
            return
        with self._lock:
            if not self._rows:
                threading.Thread(target=self._supervise, daemon=True).start()
            self._rows.append(Order(row=row.file_name, seeds=list(seeds)))
            if self._child:
                self._child.send(self._rows[-1])
            else:
                self._start_following()

    def pause(self) -> None:
        """Stops the worker until the next `follow`. What that cuts off is completed then."""
        with self._lock:
            if self._child:
                self._child.stop()
            self._child = None

    def finish(self, order: Order, progress: bool) -> Tracking:
        """Sends those of the order's runs, or of its rows' runs, that are not there yet."""
        self._closed.set()
        with self._lock, task("Logging to wandb", progress) as advance:
            if self._child and not self._child.has_failed:
                tracking, began = self._carry_out(order, advance)
                if began:  # otherwise it failed on an earlier run, and the server may be back
                    return tracking
            self.pause()
            return self._carry_out(order, advance)[0]

    def close(self) -> None:
        self._closed.set()
        self.pause()

    def _carry_out(self, order: Order, advance: Advance) -> tuple[Tracking, bool]:
        """Returns how the order went, and whether the worker began on it."""
        mode: Any = None
        total = 0
        try:
            self._child = self._child or Child(self._results, self._published)
            self._child.send(order)
            while not (answer := self._child.answers.get(timeout=PATIENCE_S)).get("finished"):
                if problem := answer.get("problem"):
                    break
                mode, total = answer.get("mode", mode), answer.get("total", total)
                advance(len(self._published) / total if total else 0)
            else:
                problem = None
        except queue.Empty:
            problem = f"no answer within {PATIENCE_S:.0f} s"
        except OSError as error:
            problem = str(error)
        finally:
            self.pause()
        url = next(iter(self._published.values()), None)
        tracking = Tracking("failed" if problem else mode, len(self._published), url, problem)
        return tracking, bool(mode)

    def _start_following(self) -> None:
        with suppress(OSError):
            self._child = Child(self._results, self._published)
            for order in self._rows:
                self._child.send(order)

    def _supervise(self) -> None:
        while not self._closed.wait(RETRY_S):
            with self._lock:
                if self._child and self._child.has_failed and not self._closed.is_set():
                    self.pause()
                    self._start_following()


def publish(
    sheets: Iterable[Sheet], results: Path, progress: bool, online_only: bool = False
) -> Tracking:
    """Sends the runs and tables of whole settings, but not what is there already."""
    runs = [run for sheet in sheets for run in wandb_runs(sheet)]
    return Publisher(results).finish(Order(runs=runs, online_only=online_only), progress)


def _may_be_online() -> bool:
    """Guesses without importing wandb, which would take a core from training for nothing."""
    if os.environ.get("WANDB_MODE") in ("offline", "dryrun", "disabled"):
        return False
    files = (os.environ.get("NETRC") or f"~/{name}" for name in (".netrc", "_netrc"))
    has_key = any(map(os.environ.get, ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE")))
    return has_key or any(user_path(file).exists() for file in files)

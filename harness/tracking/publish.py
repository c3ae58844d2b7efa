"""Hands runs to wandb in a child process, which can be stopped whatever wandb is waiting for."""

import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil

from harness.core.progress import task
lazy from harness.reporting.sheet import Sheet
lazy from harness.tracking.payload import wandb_runs

PATIENCE_S = 45.0
"""The longest that one run may take to publish."""

# These would attach the runs to whatever job started this process.
_INHERITED = ("WANDB_SERVICE", "WANDB_SWEEP_ID", "WANDB_RESUME", "WANDB_LAUNCH", "WANDB_DOCKER")


@dataclass(frozen=True)
class Tracking:
    """What became of the wandb view. `runs` counts those that this call added."""

    mode: Literal["online", "offline", "disabled", "failed"]
    runs: int = 0
    url: str | None = None
    problem: str | None = None


def publish(
    sheets: Iterable[Sheet], results: Path, progress: bool, online_only: bool = False
) -> Tracking:
    """Never raises for a fault of wandb's, and skips the runs that are there already."""

    runs = [run for sheet in sheets for run in wandb_runs(sheet)]
    request = {"results": str(results.resolve()), "online_only": online_only, "runs": runs}
    state: dict[str, Any] = {"mode": "failed", "runs": 0, "url": None}
    problem = "its process ended early"
    with task("Logging to wandb", progress) as advance:
        try:
            for message in _ask_worker(request, results.resolve() / "wandb"):
                if "problem" in message:
                    problem = message["problem"]
                    break
                if message.pop("finished", False):
                    return Tracking(**state)
                state |= message
                advance(state["runs"] / len(runs))
        except queue.Empty:
            problem = f"no answer within {PATIENCE_S:.0f} s"
        except OSError as error:
            problem = str(error)
    return Tracking("failed", state["runs"], state["url"], problem)


def _ask_worker(request: dict[str, Any], folder: Path) -> Iterator[dict[str, Any]]:
    defaults = {"WANDB_DATA_DIR": str(folder / "data"), "WANDB_CACHE_DIR": str(folder / "cache")}
    inherited = {name: value for name, value in os.environ.items() if name not in _INHERITED}
    # Crash reports carry the host name and paths.
    environment = defaults | inherited | {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
    lines: queue.Queue[bytes] = queue.Queue()
    with tempfile.TemporaryFile() as stdin:
        stdin.write(json.dumps(request).encode())
        stdin.seek(0)
        worker = psutil.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
        )

    def listen() -> None:
        with worker.stdout as output:
            for line in output:
                lines.put(line)
        lines.put(b"")

    threading.Thread(target=listen, daemon=True).start()
    try:
        while line := lines.get(timeout=PATIENCE_S):
            if line.startswith(b"{"):
                yield json.loads(line)
    finally:
        _stop(worker)


def _stop(worker: psutil.Popen) -> None:
    family: list[psutil.Process] = [worker]
    with suppress(psutil.NoSuchProcess):
        family += worker.children(recursive=True)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    worker.wait()

"""The command's end of the wandb worker, which can be stopped whatever wandb is waiting for."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

import psutil

from harness.tracking.messages import Answer, Order

# These would attach the runs to whatever job started this process.
_INHERITED = ("WANDB_SERVICE", "WANDB_SWEEP_ID", "WANDB_RESUME", "WANDB_LAUNCH", "WANDB_DOCKER")
_ROOT = Path(__file__).parents[2]


class Child:
    """`answers` gets each of its answers, and last of all a problem unless it finished."""

    def __init__(self, results: Path, published: dict[str, str | None]) -> None:
        """Each run that it completes is put in `published`, with its project's address."""
        self.answers: SimpleQueue[Answer] = SimpleQueue()
        self.has_failed, self._published = False, published
        self._process = psutil.Popen(
            [sys.executable, "-P", "-m", "harness.tracking.worker", str(results)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=_environment(results / "wandb"),
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, order: Order) -> None:
        with suppress(OSError):  # if it has ended, its answers say so
            self._process.stdin.write(f"{json.dumps(order)}\n".encode())
            self._process.stdin.flush()

    def stop(self) -> None:
        family: list[psutil.Process] = [self._process]
        with suppress(psutil.NoSuchProcess):
            family += self._process.children(recursive=True)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()

    def _listen(self) -> None:
        with self._process.stdout as output:
            for line in output:
                if line.startswith(b"{") and line.endswith(b"\n"):
                    self._take(json.loads(line))
        self._take({"problem": "its process ended early"})

    def _take(self, answer: Answer) -> None:
        if "published" in answer:
            self._published[answer["published"]] = answer["url"]
        self.has_failed |= "problem" in answer
        self.answers.put(answer)


def _environment(folder: Path) -> dict[str, str]:
    defaults = {"WANDB_DATA_DIR": str(folder / "data"), "WANDB_CACHE_DIR": str(folder / "cache")}
    inherited = {name: value for name, value in os.environ.items() if name not in _INHERITED}
    path = os.pathsep.join(filter(None, [str(_ROOT), os.environ.get("PYTHONPATH")]))
    # Crash reports carry the host name and paths.
    fixed = {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true", "PYTHONPATH": path}
    return defaults | inherited | fixed | {"OMP_NUM_THREADS": "1"}

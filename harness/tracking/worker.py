"""The child process that talks to wandb. It follows rows as they train, until its last order."""

import json
import os
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Unpack

from harness.store.folder import Store
from harness.tracking.follow import Follower
from harness.tracking.messages import Answer, Order, WandbRun
from harness.tracking.payload import runs_of_rows
from harness.tracking.project import Project

_POLL_S = 0.5


def _tell(**answer: Unpack[Answer]) -> None:
    print(json.dumps(answer), flush=True)


def _send(project: Project, runs: Iterable[WandbRun], wait: bool) -> None:
    for run in runs:
        if project.send(run, wait):
            _tell(published=run["id"], url=project.url)


def _serve(results: Path, orders: SimpleQueue[Order]) -> None:
    project, store = Project(results), Store(results)
    follower = Follower(store, project.is_sent)
    while True:
        try:
            order = orders.get(timeout=_POLL_S)
        except Empty:
            if project.mode == "online":
                _send(project, follower.news(), wait=False)
            continue
        if "row" not in order:
            break
        follower.add(order["row"], order["seeds"])
    if order:
        _tell(mode=project.mode)
        if project.mode == "online" or (project.mode == "offline" and not order.get("online_only")):
            runs = order.get("runs") or runs_of_rows(store, order.get("rows", ()), project.is_sent)
            _tell(total=len(runs))
            _send(project, runs, wait=True)
    project.close()


def main(results: str) -> None:
    orders: SimpleQueue[Order] = SimpleQueue()

    def listen() -> None:
        try:
            for line in sys.stdin:
                orders.put(json.loads(line))
        finally:
            orders.put(Order())  # the command has gone

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        _serve(Path(results), orders)
        _tell(finished=True)
    except Exception as error:
        _tell(problem=" ".join(str(error).split()) or type(error).__name__)
    finally:
        listener.join()  # the command finds wandb's own processes through this one, to stop them
        os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])

"""The only code that imports wandb: it sends runs to a project, and remembers which arrived."""

import hashlib
import itertools
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import wandb
from filelock import BaseFileLock, FileLock, Timeout
from wandb.sdk.lib import wbauth

from harness.tracking.messages import WandbRun

# By default wandb uploads the host name, command line, paths, git remote, packages and console.
_PRIVATE: dict[str, Any] = {
    "host": "",
    "program": "harness",
    "program_abspath": "",
    "program_relpath": "",
    "docker": "",
    "console": "off",
    "save_code": False,
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "label_disable": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}
_TIMES: dict[str, Any] = {
    "init_timeout": 10,
    "finish_timeout": 20,
    "finish_timeout_raises": True,
    "x_file_stream_transmit_interval": 2,
}
_LOCK_S = 30
_REFUSAL = re.compile(r'"level":"ERROR".*"status":(?!408|409|429)(4\d\d)')  # those are retried
_DELETED = "previously created and deleted"


class Project:
    """A wandb project, or the offline folder. Several of its runs may be open at once."""

    def __init__(self, results: Path) -> None:
        user = wandb.setup().settings
        self.mode, project = _mode(user), user.project or "harness"
        self.url: str | None = None
        online = self.mode == "online"
        chosen: dict[str, Any] = {"mode": self.mode, "project": project, "reinit": "create_new"}
        resume: dict[str, Any] = {"resume": "allow" if online else None}
        self._settings = wandb.Settings(**_PRIVATE, **_TIMES, **chosen, **resume)
        place = f"{user.base_url} {user.entity} {project}" if online else "offline"
        self._results = results
        self._sent = results / "wandb/published" / hashlib.sha256(place.encode()).hexdigest()[:16]
        self._open: dict[str, tuple[wandb.Run, BaseFileLock]] = {}

    def is_sent(self, identity: str) -> bool:
        """Whether the run with this id has arrived whole, from this results folder."""
        return (self._sent / identity).exists()

    def send(self, payload: WandbRun, wait: bool) -> bool:
        """Adds what the run lacks. Returns whether that completed it.

        A run that another command is sending is left to that, unless `wait` is true.
        """
        name, marker = payload["id"], self._sent / payload["id"]

        def is_current() -> bool:
            return marker.exists() and marker.read_text() == payload["version"]

        if name not in self._open:
            if is_current():
                return False
            lock: BaseFileLock = FileLock(self._sent / f"{name}.lock")
            try:
                lock.acquire(timeout=_LOCK_S if wait else 0)
            except Timeout:
                if wait:
                    raise TimeoutError("another command is sending the same run") from None
                return False
            if is_current():
                lock.release()
                return False
            self._open[name] = self._init(payload), lock
        run, lock = self._open[name]
        _log(run, payload)
        if not payload["complete"]:
            return False
        self.url = None if run.offline else run.project_url
        del self._open[name]
        _finish(run)
        marker.write_text(payload["version"])
        lock.release()
        return True

    def close(self) -> None:
        """Ends the runs that never completed as failed. One that resumes opens its own again."""
        for run, _ in self._open.values():
            run.finish(exit_code=1)
        wandb.teardown()

    def _init(self, payload: WandbRun) -> wandb.Run:
        """Creates or resumes the run. A deleted run's id stays taken, so it gets another."""
        os.chdir(self._sent)  # wandb would upload a config-defaults.yaml from the user's folder
        for number in itertools.count():
            identity = payload["id"] + f"-{number}" * bool(number)
            if (deleted := self._sent / f"{identity}.deleted").exists():
                continue
            try:
                return wandb.init(
                    id=identity,
                    name=payload["name"],
                    group=payload["group"],
                    job_type=payload["job_type"],
                    dir=self._results,
                    settings=self._settings,
                )
            except wandb.Error as error:
                if _DELETED not in f"{error} {self._last_log(identity)}":
                    raise
                deleted.touch()
        raise AssertionError

    def _last_log(self, identity: str) -> str:
        """wandb retries a conflict until its time is up, and gives the reason only in its log."""
        logs = self._results.glob(f"wandb/run-*-{identity}/logs/debug-internal.log")
        with suppress(ValueError, OSError):
            return max(logs).read_text(encoding="utf-8")
        return ""


def _mode(settings: wandb.Settings) -> str:
    if settings.mode == "disabled":
        return "disabled"
    if settings.mode in ("offline", "dryrun"):
        return "offline"
    # Unlike wandb.login, this only looks at the environment and at files.
    key = wbauth.authenticate_session(host=settings.base_url, source="harness", prompt=False)
    return "online" if key else "offline"


def _log(run: wandb.Run, payload: WandbRun) -> None:
    """Logs what is new. A resumed run keeps its earlier steps, and drops any that come again."""
    run.config.update(payload["config"], allow_val_change=True)  # type: ignore[no-untyped-call]
    first = run.step  # 0 until this process has logged, even in a resumed run
    for point in payload["history"]:
        if point["epoch"] >= first:
            run.log(point, step=point["epoch"], commit=True)
    if payload["tables"]:
        run.log(_views(payload["tables"]))  # at the step after the server's last
    run.summary.update(payload["summary"])


def _finish(run: wandb.Run) -> None:
    log = Path(run.settings.log_internal)
    run.finish()
    # wandb gives up on an upload that the server refuses, and says so only in its log.
    if refusal := _REFUSAL.search(log.read_text(encoding="utf-8")):
        raise ConnectionError(f"the server refused an upload with status {refusal[1]}")


def _views(tables: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    # wandb cuts a longer table short without a word.
    wandb.Table.MAX_ROWS = max(wandb.Table.MAX_ROWS, *map(len, tables.values()))
    views: dict[str, Any] = {
        name: wandb.Table(list(rows[0]), [list(row.values()) for row in rows])
        for name, rows in tables.items()
    }
    columns: list[Any] = ["macs", "top1", "variant"]
    points: list[Any] = [[row[name] for name in columns] for row in tables["comparison"]]
    if points := [point for point in points if None not in point]:
        title = "Top-1 against FLOPs (multiply-accumulates)"
        views["accuracy_vs_flops"] = wandb.plot.scatter(
            wandb.Table(columns, points), "macs", "top1", title
        )
    return views

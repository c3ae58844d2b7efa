"""The only code that imports wandb. It reads a request, and reports in lines of JSON."""

import hashlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import wandb
from wandb.sdk.lib import wbauth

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
_TIME_LIMITS: dict[str, Any] = {
    "init_timeout": 10,
    "finish_timeout": 20,
    "finish_timeout_raises": True,
}
_REFUSAL = re.compile(r'"level":"ERROR".*"status":(?!408|409|429)(4\d\d)')  # those are retried


def _tell(**message: Any) -> None:
    print(json.dumps(message), flush=True)


def _mode(settings: wandb.Settings) -> str:
    if settings.mode == "disabled":
        return "disabled"
    if settings.mode in ("offline", "dryrun"):
        return "offline"
    # Unlike wandb.login, this only looks at the environment and at files.
    key = wbauth.authenticate_session(host=settings.base_url, source="harness", prompt=False)
    return "online" if key else "offline"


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


def _log(payload: dict[str, Any], settings: wandb.Settings, results: Path) -> str | None:
    run = wandb.init(
        **{name: payload[name] for name in ("id", "name", "group", "job_type", "config")},
        dir=results,
        settings=settings,
    )
    for point in payload["history"]:
        run.log(point, step=point["epoch"])
    if payload["tables"]:
        run.log(_views(payload["tables"]), step=0)
    run.summary.update(payload["summary"])
    url = None if run.offline else run.project_url
    log = Path(run.settings.log_internal)
    run.finish()
    # wandb gives up on an upload that the server refuses, and says so only in its log.
    if refusal := _REFUSAL.search(log.read_text(encoding="utf-8")):
        raise ConnectionError(f"the server refused an upload with status {refusal[1]}")
    return url


def _serve(request: dict[str, Any]) -> None:
    user = wandb.setup().settings
    mode = _mode(user)
    _tell(mode=mode)
    if mode == "disabled" or (request["online_only"] and mode != "online"):
        return
    project = user.project or "harness"
    resume = "allow" if mode == "online" else None  # completes a run that was cut off
    chosen: dict[str, Any] = {"mode": mode, "project": project, "resume": resume}
    settings = wandb.Settings(**_PRIVATE, **_TIME_LIMITS, **chosen)
    results = Path(request["results"])
    place = f"{user.base_url} {user.entity} {project}" if mode == "online" else "offline"
    done = results / "wandb" / "published" / hashlib.sha256(place.encode()).hexdigest()[:16]
    done.mkdir(parents=True, exist_ok=True)
    os.chdir(done)  # wandb would upload a config-defaults.yaml from the user's folder
    waiting = [payload for payload in request["runs"] if not (done / payload["id"]).exists()]
    for count, payload in enumerate(waiting, start=1):
        url = _log(payload, settings, results)
        (done / payload["id"]).touch()
        _tell(runs=count, url=url)
    wandb.teardown()


if __name__ == "__main__":
    try:
        _serve(json.load(sys.stdin))
    except Exception as error:
        _tell(problem=" ".join(str(error).split()) or type(error).__name__)
    else:
        _tell(finished=True)

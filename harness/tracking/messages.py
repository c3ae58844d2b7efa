"""What the command and its wandb worker exchange, as lines of JSON."""

from typing import Any, TypedDict


class WandbRun(TypedDict):
    id: str
    version: str  # changes with the content, for a run that is sent again as it grows
    complete: bool  # false while it trains
    name: str
    group: str
    job_type: str
    config: dict[str, Any]
    history: list[dict[str, Any]]
    summary: dict[str, Any]
    tables: dict[str, list[dict[str, Any]]]


class Order(TypedDict, total=False):
    """Either a row to follow while it trains, or the runs or rows to end with."""

    row: str  # the name of its file
    seeds: list[int]
    runs: list[WandbRun]
    rows: list[str]  # their tables depend on what the project has, which only the worker knows
    online_only: bool


class Answer(TypedDict, total=False):
    mode: str  # sent when it starts on the runs to end with
    total: int  # of those runs
    published: str  # the id of a run that is complete
    url: str | None
    problem: str
    finished: bool

"""The one list of columns. Every table, the CSV, JSON, pandas and wandb are made from it."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from harness.analysis.sittings import latency_ms
from harness.analysis.statistics import MOST_SEEDS
from harness.reporting import wording
from harness.reporting.agreement import agreement
from harness.reporting.sheet import Entry, Sheet


@dataclass(frozen=True)
class Column:
    """A column without a heading is for programs, and is shown to people only on request."""

    key: str
    value: Callable[[Entry], Any]  # None is "not measured" or "does not apply"
    heading: str | None = None
    text: Callable[[Any, Entry], str] = lambda v, _: f"{v:.6g}" if type(v) is float else str(v)
    whole: bool = False  # an integer, even where some rows lack it
    of_difference: bool = False
    detail: bool = False  # left out of a paper's table
    on_request: bool = False  # shown to people only by --columns


def columns(sheet: Sheet) -> list[Column]:
    against = "baseline" if sheet.baseline else "parent"
    measured = sheet.comparison is not None
    finetuned = any(row.inputs.initial_weights for row in sheet.rows)
    factors = dict.fromkeys(name for row in sheet.rows for name, _ in row.label.factors)

    def name(_: str, entry: Entry) -> str:
        starred = entry.row is not None and entry.row.recipe != sheet.usual_recipe
        return entry.name + "*" * starred + entry.mark

    def paper_top1(top1: float, entry: Entry) -> str:
        return wording.percent(top1, None if measured else entry.top1_std)

    def paper_step(entry: Entry) -> str | None:
        return agreement(entry) if sheet.speaks_to_papers else None

    return [
        Column("variant", _at("name"), "Variant", name),
        *(Column(factor, _level(factor), wording.field(factor)) for factor in factors),
        Column("params", _at("params"), "Params", _as(wording.count), whole=True),
        *[_TRAINABLE] * finetuned,
        Column("macs", _at("macs"), "MACs", _as(wording.count), whole=True),
        *(_MEASURED if measured else []),
        Column("against", _at("against"), "Against", of_difference=True, on_request=True),
        *(_differences(against) if measured else []),
        Column("paper_top1", _at("paper.top1"), "Paper top-1", paper_top1),
        Column(
            "paper_difference",
            _at("paper_difference"),
            f"Paper vs {against}",
            _as(wording.signed),
            of_difference=True,
        ),
        *[Column("paper_step", paper_step, "Paper's step", of_difference=True, detail=True)]
        * measured,
        Column("paper_gflops", _at("paper.gflops")),
        Column("pareto", lambda entry: entry.name in sheet.pareto_front),
        *[Column("saw_imagenet", _at("row.inputs.saw_imagenet"))] * finetuned,
        *(Column(k, _at(k), k.title(), on_request=True) for k in ("title", "parent", "study")),
        Column("source", lambda _: "measured" if measured else "published"),
        Column("setting", lambda _: sheet.heading),
        Column("image_size", _at("network.image_size")),
        *(_SETTING if measured else [Column("data", lambda _: "ImageNet-1k")]),
    ]


def asked_columns(sheet: Sheet) -> list[Column]:
    """Returns the variant's name and the columns that were asked for, or else every column."""
    by_key = {column.key: column for column in columns(sheet)}
    keys = dict.fromkeys(["variant", *(sheet.keys or by_key)])
    return [by_key[key] for key in keys if key in by_key]


def shown_columns(sheet: Sheet) -> list[Column]:
    """Returns the columns of a table for people."""
    return [c for c in asked_columns(sheet) if sheet.keys or (c.heading and not c.on_request)]


def _at(path: str) -> Callable[[Entry], Any]:
    """Follows attributes from an entry, as far as none is None."""
    steps = [attrgetter(name) for name in path.split(".")]

    def value(found: Any) -> Any:
        for step in steps:
            found = None if found is None else step(found)
        return found

    return value


def _as(spell: Callable[[Any], str]) -> Callable[[Any, Entry], str]:
    return lambda value, _: spell(value)


def _extra(
    key: str, value: Callable[[Entry], Any], heading: str, spell: Callable[[Any], str]
) -> Column:
    return Column(key, value, heading, _as(spell), on_request=True)


def _level(factor: str) -> Callable[[Entry], str | None]:
    return lambda entry: dict(entry.row.label.factors).get(factor) if entry.row else None


def _mean(accuracy: str) -> Callable[[Entry], float | None]:
    return lambda entry: entry.row.mean(accuracy) if entry.row else None


def _rate_text(rate: float, entry: Entry) -> str:
    assert entry.row is not None
    given = entry.row.label.rate_given
    return f"{rate:g}" + ("" if entry.row.record.tuning else " given" if given else " shared")


def _train_images_per_s(entry: Entry) -> float | None:
    """Returns the median of the runs that trained on the machine where the row was timed."""
    if entry.speed is None or entry.row is None:
        return None
    bench = entry.speed.inputs.bench
    rates = [
        run.result.train_images_per_s
        for run in entry.row.runs
        if (run.result.machine, run.result.mode.threads) == (bench.machine, bench.mode.threads)
        and run.result.processes == 1
        and run.result.train_images_per_s
    ]
    return statistics.median(rates) if rates else None


def _interval_end(index: int) -> Callable[[Entry], float | None]:
    return lambda e: (
        e.difference.interval[index] if e.difference and e.difference.interval else None
    )


def _seeds_needed(entry: Entry) -> int | None:
    gap = entry.difference
    return gap.seeds_needed if gap and gap.verdict == "unresolved" else None


def _differences(against: str) -> list[Column]:
    def interval(_: float, entry: Entry) -> str:
        return wording.interval(entry.difference.interval if entry.difference else None)

    def column(*arguments: Any, **options: Any) -> Column:
        return replace(Column(*arguments, **options), of_difference=True)

    return [
        column("difference", _at("difference.mean"), f"vs {against}", _as(wording.signed)),
        column("interval_low", _interval_end(0), "95% interval", interval),
        column("interval_high", _interval_end(1)),
        column("verdict", _at("difference.verdict"), "Verdict"),
        column("seeds_needed", _seeds_needed, "Seeds needed", whole=True, detail=True),
        column("paired_seeds", _at("difference.seeds"), whole=True),
        column("detectable", _at("difference.detectable")),
    ]


def absent(column: Column, entry: Entry) -> str:
    """Returns the text of a cell that has no value."""
    if column.key == "top1":
        return "diverged"
    unresolved = entry.difference and entry.difference.verdict == "unresolved"
    return f">{MOST_SEEDS}" if column.key == "seeds_needed" and unresolved else wording.MISSING


_TRAINABLE = Column(
    "trainable_params",
    _at("row.record.trainable_params"),
    "Trainable params",
    _as(wording.count),
    whole=True,
)
_MEASURED = [
    Column("images_per_s", _at("speed.images_per_s"), "Images/s", _as(wording.rate)),
    _extra("step_images_per_s", _at("speed.step_images_per_s"), "Training images/s", wording.rate),
    _extra(
        "latency_ms", lambda e: e.speed and latency_ms(e.speed), "Latency (ms)", "{:.2f}".format
    ),
    Column("train_images_per_s", _train_images_per_s),
    Column("noisy", _at("speed.result.noisy")),
    Column(
        "learning_rate",
        _at("row.inputs.recipe.learning_rate"),
        "Learning rate",
        _rate_text,
        detail=True,
    ),
    Column("tuned", lambda entry: _at("row.record.tuning")(entry) is not None),
    Column("seeds", lambda entry: len(_at("row.scores")(entry)), "Seeds", whole=True, detail=True),
    Column("top1", _at("top1"), "Top-1", lambda top1, e: wording.percent(top1, e.top1_std)),
    Column("top1_std", _at("top1_std")),
    _extra("top5", _mean("top5"), "Top-5", wording.percent),
    Column("balanced_top1", _mean("balanced_top1"), "Balanced top-1", _as(wording.percent)),
    Column("top1_ema", _mean("top1_ema"), "EMA top-1", _as(wording.percent)),
    Column("at_chance", _at("row.at_chance")),
    Column("diverged", _at("row.diverged"), whole=True),
    Column("status", lambda entry: "diverged" if entry.top1 is None else "ok"),
]
_SETTING = [
    Column("recipe", _at("row.recipe.base")),
    Column("protocol", _at("row.inputs.conditions.name")),
    Column("width_multiplier", _at("row.inputs.conditions.width_multiplier")),
    Column("epochs", _at("row.inputs.epochs"), whole=True),
    *(Column(key, _at(f"row.inputs.{key}")) for key in ("batch_size", "device_batch", "precision")),
    Column("finetuned_from", _at("row.inputs.initial_weights.source")),
    Column("data", _at("row.label.data")),
    Column("data_fingerprint", _at("row.inputs.data.fingerprint")),
    Column("timed_on", lambda e: e.speed and wording.describe_bench(e.speed.inputs.bench)),
]

"""Every command on a small input and on ten times as much, through the CLI and through Python.

Each call starts with an empty cache, and `profile` and `bench` with no records. The Python calls
come after all imports. `sync` publishes to a mock on loopback.
"""

import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

import harness
from benchmarks.photos import make_photos
from benchmarks.predict import untrained_weights
from harness.core.text import counted
from harness.store.folder import Store
from tests import made_up
from tests.wandb_mock import MockWandb


class Call(NamedTuple):
    command: str
    size: str
    targets: list[str]
    options: dict[str, Any]


def fill(folder: Path, settings: int, variants: int, seeds: int) -> Path:
    draw, store = random.Random(0), Store(folder)
    for setting in range(settings):
        for variant in harness.list_variants()[:variants]:
            level = draw.uniform(80, 90)
            scores = [draw.gauss(level, 0.3) for _ in range(seeds)]
            runs = made_up.seeds(variant.name, *scores, epochs=30 + setting)
            macs, params = draw.randrange(10**6, 10**7), draw.randrange(10**6, 10**7)
            made_up.save(store, *runs, macs=macs, params=params)
            store.save(made_up.speed(runs[0], draw.uniform(1000, 9000)))
    return folder


def calls(folder: Path, scale: int) -> Iterator[Call]:
    names = [variant.name for variant in harness.list_variants("convnext")][-scale:]
    fresh, count = {"results": folder / "scratch"}, counted(scale, "variant")
    yield Call("profile", count, names, fresh)
    yield Call("bench", count, names, fresh)
    sizes = list(range(32, 32 + 4 * scale, 4))
    for command in ("profile", "bench"):
        yield Call(command, counted(scale, "image size"), names[-1:], fresh | {"image_size": sizes})
    photos = str(make_photos(folder / "photos", 500 * scale, 500 * scale))
    yield Call("check-data", f"{1000 * scale:,} JPEGs", [photos], {})
    few = make_photos(folder / "few", 128)
    options = {"protocol": "quick", "epochs": 1, "wandb": False, "progress": False}
    (run,) = harness.run("convnext-step8", data=few, **options, **fresh).runs
    weights = shutil.copy(run.weights, folder)
    yield Call(
        "eval", f"{500 * scale:,} JPEGs", [run.variant], {"data": photos, "weights": weights}
    )
    yield Call("predict", f"{500 * scale:,} JPEGs", [weights, f"{photos}/val"], {})
    deep = str(untrained_weights("vit-tiny", folder / "deep.safetensors", f"depth={scale}"))
    for suffix in ("onnx", "pt2"):
        out = {"out": folder / "scratch" / f"model.{suffix}"}
        yield Call("export", f"ViT-Ti with {counted(scale, 'block')}, to .{suffix}", [deep], out)
    stored, count = {"results": fill(folder / "one", 1, 50, 10 * scale)}, f"{500 * scale:,} records"
    yield Call("compare", count, ["convnext"], stored)
    yield Call("runs", count, [], stored)
    yield Call("report", count, [], stored)
    stored = {"results": fill(folder / "five", 5, 50, 2 * scale)}
    yield Call("report", f"{count} in 5 settings", [], stored)
    yield Call(
        "sync", f"{10 * scale} runs", [], {"results": fill(folder / "runs", 1, 5, 2 * scale)}
    )


def flag(name: str, value: object) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list) else value
    return f"--{name.replace('_', '-')}={text}"


def seconds(call: Callable[[], object], folder: Path) -> float:
    for leftover in ("cache", "scratch", "runs/wandb"):
        shutil.rmtree(folder / leftover, ignore_errors=True)
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def python(*words: str) -> None:
    subprocess.run([sys.executable, *words], check=True, capture_output=True)


def time_start_up(folder: Path) -> None:
    lines = [["-c", "import torch"]]
    lines += [["-m", "harness", *c.split()] for c in ("--help", "list", "show convnext-step4")]
    rounds = [[seconds(partial(python, *line), folder) for line in lines] for _ in range(7)]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print("| Command | Seconds | Share of importing torch |\n|---|--:|--:|")
    for line, median in zip(lines, medians, strict=True):
        print(f"| `{' '.join(line[1:])}` | {median:.2f} | {median / medians[0]:.2f} |")


def time_modules(folder: Path, scale: int, only: list[str] | None) -> None:
    """Times `load` and `build`, which have no command."""
    for name, call in {
        "load": partial(harness.load, folder / "deep.safetensors"),
        "build": partial(harness.build, "vit-tiny", settings=[f"depth={scale}"]),
    }.items():
        if not only or name in only:
            size = f"ViT-Ti with {counted(scale, 'block')}"
            print(f"| `{name}` | {size} | | {seconds(call, folder):.1f} |", flush=True)


def main(only: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Print Markdown tables of seconds, for all commands or ONLY some."""
    server = MockWandb()
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        del os.environ[name]
    os.environ |= dict.fromkeys(
        ("WANDB_BASE_URL", "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL"), server.url
    )
    os.environ["WANDB_API_KEY"] = "0" * 40
    with tempfile.TemporaryDirectory() as root:
        time_start_up(Path(root))
        print("\n| Command | Input | CLI | Python |\n|---|---|--:|--:|")
        for scale in (1, 10):
            folder = Path(root, str(scale))
            os.environ["HARNESS_CACHE"] = str(folder / "cache")
            for call in calls(folder, scale):
                if only and call.command not in only:
                    continue
                flags = [flag(name, value) for name, value in call.options.items()]
                cli = partial(python, "-m", "harness", call.command, *call.targets, *flags)
                name = {"eval": "evaluate"}.get(call.command, call.command.replace("-", "_"))
                api = partial(getattr(harness, name), *call.targets, **call.options)
                if scale == 1:
                    api()
                times = [f"{seconds(way, folder):.1f}" for way in (cli, api)]
                print(f"| `{call.command}` | {call.size} |", " | ".join(times), "|", flush=True)
            time_modules(folder, scale, only)
    server.stop()


if __name__ == "__main__":
    typer.run(main)

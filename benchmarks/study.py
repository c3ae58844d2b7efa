"""A study from a cold start to its accuracies, by harness and by the peer, data loading included.

Each side is a new process with empty caches. harness also counts and times every network.
"""

import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import typer

import harness
from ablations import catalogue, protocols
from benchmarks.photos import make_photos
lazy from benchmarks.peer import train_with_timm
lazy from harness.data.inspection import load
lazy from harness.data.sources import EMBEDDED_NAME
lazy from harness.model.runtime import choose_runtime
lazy from harness.sweep import plan

KERNELS = ("tuned", "stock")


def study(
    side: str, rows: list[str], seeds: int, folder: str, options: dict[str, Any]
) -> list[float]:
    if side in KERNELS:
        quietly = {"results": folder, "wandb": False, "progress": False}
        runs = harness.run(*rows, seeds=seeds, tune=False, kernels=side, **quietly, **options).runs
        if failed := [run for run in runs if run.top1 is None]:
            raise RuntimeError(failed[0])
        return [run.top1 for run in runs]

    multiprocessing.set_start_method(None, force=True)  # Python's default, as users have it
    data, runtime = (
        load(options["data"] or EMBEDDED_NAME),
        choose_runtime(options["device"], "auto"),
    )
    overrides = {name: options[name] for name in ("epochs", "batch_size")}
    protocol = protocols.protocol(options["protocol"], **overrides)
    scores = []
    for variant in catalogue.select(rows):
        for seed in range(seeds):
            inputs = plan.training_inputs(variant, protocol, data, runtime.precision, seed)
            scores.append(train_with_timm(variant.name, inputs, data, runtime, side))
    return scores


def from_cold(
    side: str, rows: list[str], seeds: int, options: dict[str, Any]
) -> tuple[float, list[float]]:
    with tempfile.TemporaryDirectory() as folder:
        for cache in (
            "HARNESS_CACHE",
            "NUMBA_CACHE_DIR",
            "TORCHINDUCTOR_CACHE_DIR",
            "TRITON_CACHE_DIR",
        ):
            os.environ[cache] = str(Path(folder, cache))
        started = time.perf_counter()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            scores = pool.submit(study, side, rows, seeds, folder, options).result()
        return time.perf_counter() - started, scores


def main(
    rows: Annotated[list[str] | None, typer.Argument()] = None,
    seeds: int = 3,
    data: str | None = None,
    photos: Annotated[int, typer.Option(help="Make this many JPEGs, in place of --data.")] = 0,
    protocol: str = "quick",
    epochs: int | None = None,
    batch_size: int | None = None,
    device: str = "cpu",
    sides: Annotated[
        str, typer.Option(help="harness's kernels, and timm's eager, compiled or reduce-overhead.")
    ] = "tuned,stock,eager",
) -> None:
    """Print a Markdown table of wall time, and of top-1 for each of the ROWS."""
    rows = rows or ["convnext-step8"]
    device = "cuda:0" if device == "cuda" else device  # harness would take every GPU
    print("| Side | Seconds | Over the first |", " | ".join(f"`{row}`" for row in rows), "|")
    print("|---|--:|--:|" + "--:|" * len(rows))
    with tempfile.TemporaryDirectory() as folder:
        if photos:
            data = str(make_photos(Path(folder), photos))
        options = {"data": data, "protocol": protocol, "device": device}
        options |= {"epochs": epochs, "batch_size": batch_size}
        first_s = None
        for side in sides.split(","):
            seconds, scores = from_cold(side, rows, seeds, options)
            first_s = first_s or seconds
            by_row = [scores[start : start + seeds] for start in range(0, len(scores), seeds)]
            cells = [
                f"{statistics.mean(s):.2f}" + (f" ± {statistics.stdev(s):.2f}" if seeds > 1 else "")
                for s in by_row
            ]
            name = f"{'harness' if side in KERNELS else 'timm'}, {side}"
            print(
                f"| {name} | {seconds:.0f} | {seconds / first_s:.2f} |",
                " | ".join(cells),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)

"""A study from a cold start to its accuracies, by harness and by the peer.

Each side is a new process. harness has an empty cache of data and counts, and also counts and
times every network. Its kernels are built already, as they are after the first run.
"""

import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
lazy import torch

import harness
from ablations import catalogue, protocols
lazy from benchmarks.peer import best_precision, peer_step, train_with_timm
lazy from harness.core.inputs import TrainingInputs
lazy from harness.data.images import decoding_threads
lazy from harness.data.inspection import load
lazy from harness.data.sources import EMBEDDED_NAME
lazy from harness.model.runtime import Runtime, choose_runtime
lazy from harness.sweep import plan

KERNELS = {"harness": "auto", "stock": "stock"}
SAMPLE_S = 15
SPAWN = multiprocessing.get_context("spawn")


def bare_seconds(name: str, inputs: TrainingInputs, runtime: Runtime) -> float:
    """Returns the time of one run's bare steps on one thread, from a sample of them."""
    torch.set_num_threads(1)
    runtime = best_precision(name, inputs, runtime)
    with runtime.session(seed=0):
        step, taken = peer_step(name, inputs, runtime, "eager"), 0
        step()
        started = time.perf_counter()
        while time.perf_counter() - started < SAMPLE_S:
            step()
            taken += 1
    return (time.perf_counter() - started) / taken * inputs.epochs * inputs.steps_per_epoch


def study(
    side: str, rows: list[str], seeds: int, folder: str, options: dict[str, Any], started: float
) -> tuple[float, list[float]]:
    """Returns the seconds since `started`, and each run's top-1."""
    if side in KERNELS:
        quietly = {"results": folder, "wandb": False, "progress": False, "kernels": KERNELS[side]}
        runs = harness.run(*rows, seeds=seeds, tune=False, **quietly, **options).runs
        if failed := [run for run in runs if run.top1 is None]:
            raise RuntimeError(failed[0])
        return time.time() - started, [run.top1 for run in runs]

    multiprocessing.set_start_method("fork", force=True)  # the loader's quickest start
    data, cores = load(options["data"] or EMBEDDED_NAME), decoding_threads()
    runtime = choose_runtime(options["device"], "auto")
    protocol = protocols.protocol(options["protocol"], epochs=options["epochs"])
    scores, bare_s = [], 0.0
    for variant in catalogue.select(rows):
        name, inputs = variant.name, plan.training_inputs(variant, protocol, data, "fp32", 0)
        if side == "bare":
            with ProcessPoolExecutor(cores, SPAWN) as pool:
                each = [pool.submit(bare_seconds, name, inputs, runtime) for _ in range(cores)]
            bare_s += seeds / sum(1 / core.result() for core in each)
            continue
        paused = time.time()
        best = best_precision(name, inputs, runtime)
        started += time.time() - paused
        for seed in range(seeds):
            scores.append(train_with_timm(name, inputs.at_seed(seed), data, best, side, cores))
    return bare_s or time.time() - started, scores


def from_cold(
    side: str, rows: list[str], seeds: int, options: dict[str, Any]
) -> tuple[float, list[float]]:
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, SPAWN) as pool:
        os.environ["HARNESS_CACHE"] = str(Path(folder, "cache"))
        return pool.submit(study, side, rows, seeds, folder, options, time.time()).result()


def first_images(data: str, count: int, path: Path) -> str:
    """Saves the first training images, and a fifth as many held-out ones. They are of one size."""
    whole, arrays = load(data), {}
    for name, split in (("train", whole.train), ("test", whole.test)):
        part = split.take(slice(count if name == "train" else count // 5))
        arrays[f"{name}_images"] = np.stack([part.images.open(int(i)) for i in part.indices])
        arrays[f"{name}_labels"] = part.labels
    np.savez(path, **arrays)
    return str(path)


def main(
    rows: Annotated[list[str] | None, typer.Argument()] = None,
    seeds: int = 6,
    data: str | None = None,
    images: Annotated[int, typer.Option(help="Train on only the first so many.")] = 0,
    protocol: str = "quick",
    epochs: int | None = None,
    device: str = "cpu",
    sides: Annotated[
        str,
        typer.Option(help="harness or stock; timm's eager or compiled, or its bare steps alone."),
    ] = "harness,bare",
) -> None:
    """Print a Markdown table of wall time, and of the mean top-1 of the ROWS."""
    rows = rows or ["convnext-step8"]
    device = "cuda:0" if device == "cuda" else device  # harness would take every GPU
    print("| Side | Seconds | Over the first | Top-1 |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        if data and images:
            data = first_images(data, images, Path(folder, "first.npz"))
        options = {"data": data, "protocol": protocol, "device": device, "epochs": epochs}
        first_s = None
        for side in sides.split(","):
            seconds, scores = from_cold(side, rows, seeds, options)
            first_s, top1 = first_s or seconds, f"{statistics.mean(scores):.2f}" if scores else ""
            name = side if side in KERNELS else f"timm, {side}"
            print(f"| {name} | {seconds:.0f} | {seconds / first_s:.2f} | {top1} |", flush=True)


if __name__ == "__main__":
    typer.run(main)

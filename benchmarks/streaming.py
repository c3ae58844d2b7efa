"""An epoch of streamed JPEGs with the paper's augmentation, and one of ten times as many.

Each size runs in a process of its own. Memory is the peak over that process and its workers, with
shared pages counted once. The peer is timm's loader on the same files, recipe and cores.
"""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import torch

from ablations import catalogue, protocols
from benchmarks.peer import peer_loader
from benchmarks.photos import make_photos
from harness.core.preprocessing import Preprocessing
from harness.data import feeds
from harness.data.augment.crops import draw_crops
from harness.data.batches import Batches, Shard
from harness.data.inspection import load
from harness.sweep import plan

BATCH = 64


def drain(batches: Iterable[object]) -> tuple[float, float]:
    """Seconds, and the peak in MiB."""
    me, peak, watching = psutil.Process(), 0, 0.0
    started = time.perf_counter()
    for step, _ in enumerate(batches):
        if step % 8 == 4:
            paused = time.perf_counter()
            peak = max(
                peak, sum(p.memory_full_info().pss for p in (me, *me.children(recursive=True)))
            )
            watching += time.perf_counter() - paused
    return time.perf_counter() - started - watching, peak / 2**20


def measure(root: Path) -> str:
    multiprocessing.set_start_method(None, force=True)  # Python's default, as users have it
    feeds.RESIDENT_BYTES = 0
    started = time.perf_counter()
    data = load(str(root))
    check_s = time.perf_counter() - started
    protocol = protocols.protocol("paper", batch_size=BATCH)
    inputs = plan.training_inputs(catalogue.variant("convnext-tiny"), protocol, data, "fp32", 0)
    batches = Batches(data.train, True, Preprocessing(), torch.device("cpu"))
    seconds, memory = drain(batches.shuffled(inputs, 0, 0, Shard()))

    # Up to the crop, the work is the host's. The rest is the device's, here the CPU too.
    maps = draw_crops(np.random.default_rng(0), np.full(len(data.train), 4 / 3), inputs.recipe)
    indices = [(part, maps[part]) for part in np.arange(len(maps)).reshape(-1, BATCH)]
    host_s, _ = drain(
        feeds.feed(data.train, True, Preprocessing(), torch.device("cpu"), False)(indices)
    )

    loader = peer_loader(data.train, True, inputs, torch.device("cpu"))
    next(iter(loader))  # its workers last across epochs, so their start is left out
    peer_s, _ = drain(loader)
    times = f"{check_s:.1f} | {seconds:.1f} | {host_s:.1f} | {peer_s:.1f}"
    return f"| {len(data.train):,} | {times} | {memory:,.0f} |"


def main() -> None:
    print("| Images | First check, s | Epoch, s | Decode and crop alone, s | timm, s | Peak MiB |")
    print("|--:|--:|--:|--:|--:|--:|")
    for count in (1024, 10240):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["HARNESS_CACHE"] = str(Path(folder, "cache"))
            make_photos(Path(folder, "photos"), count)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(pool.submit(measure, Path(folder, "photos")).result(), flush=True)


if __name__ == "__main__":
    main()

"""An epoch of streamed JPEGs with the paper's augmentation, against timm's loader.

On a CPU there is no model. On a GPU each side trains ConvNeXt-T, timm's compiled. Each size runs in
a process of its own, and the sides take turns after an epoch of warm-up.
"""

import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated

import torch
import typer

from ablations import catalogue, protocols
from benchmarks.peer import peer_loader, peer_step
from benchmarks.photos import make_photos
from benchmarks.steps import our_step
from harness.core.network import Network
from harness.data import feeds
from harness.data.batches import Batch, Batches, Shard
from harness.data.images import decoding_threads
from harness.data.inspection import load
from harness.model.runtime import choose_runtime
from harness.sweep import plan
from harness.train.view import view_for

NAME, TURNS = "convnext-step8", 3


def measure(root: Path, device: str) -> str:
    multiprocessing.set_start_method("fork", force=True)  # the loader's quickest start
    feeds.RESIDENT_BYTES = 0
    data, runtime, variant = (
        load(str(root)),
        choose_runtime(device, "auto"),
        catalogue.variant(NAME),
    )
    protocol = protocols.protocol("paper", batch_size=128 if runtime.on_gpu else 64)
    inputs = plan.training_inputs(variant, protocol, data, runtime.precision, 0)
    network = Network.of(variant, protocol.conditions, protocol.classes)
    inputs = inputs.model_copy(update={"network": network})

    def seconds(epoch: Callable[[], None]) -> float:
        started = time.perf_counter()
        epoch()
        runtime.synchronise()
        return time.perf_counter() - started

    with runtime.session(seed=0):
        loader = peer_loader(data.train, True, inputs, runtime.device, decoding_threads())
        source = Batches(data.train, True, view_for(inputs, None), runtime.device)
        ours = our_step(inputs, data, runtime) if runtime.on_gpu else None
        theirs = peer_step(NAME, inputs, runtime, "compiled") if runtime.on_gpu else None

        def our_epoch() -> None:
            for _ in (
                range(inputs.steps_per_epoch) if ours else source.shuffled(inputs, 0, 0, Shard())
            ):
                if ours:
                    ours()

        def peers_epoch() -> None:
            for images, labels in loader:
                if theirs:
                    theirs(
                        batch=Batch(images.contiguous(memory_format=torch.channels_last), labels)
                    )

        _, *turns = [(seconds(our_epoch), seconds(peers_epoch)) for _ in range(1 + TURNS)]
    rates = [len(data.train) / statistics.median(side) for side in zip(*turns, strict=True)]
    ratio = statistics.median(peer_s / our_s for our_s, peer_s in turns)
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    speeds = f"{rates[0]:,.0f} | {rates[1]:,.0f} | {ratio:.2f}"
    return f"| {len(data.train):,} | {speeds} | {peak_mib:,.0f} |"


def main(counts: Annotated[list[int] | None, typer.Argument()] = None, device: str = "cpu") -> None:
    """Print a Markdown table, with a row for each of the COUNTS of images."""
    print("| Images | Images/s | timm's | Ratio | Peak MiB |\n|--:|--:|--:|--:|--:|")
    for count in counts or (512, 5120):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["HARNESS_CACHE"] = str(Path(folder, "cache"))
            photos = make_photos(Path(folder, "photos"), count)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(pool.submit(measure, photos, device).result(), flush=True)


if __name__ == "__main__":
    typer.run(main)

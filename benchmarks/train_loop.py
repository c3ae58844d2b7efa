"""The `quick` training loop, data included, against a bare step on stock kernels.

The peer is timm's model where timm has one, and otherwise the same network unaccelerated. It runs
at whichever precision suits it best. The sides alternate, and each figure is a median.
"""

import statistics
from dataclasses import replace
from functools import partial

import timm
import torch
import typer
from torch import nn

from ablations import catalogue, protocols
from ablations.models import build
from harness import plan
from harness.data.inspection import load
from harness.data.sources import EMBEDDED_NAME
from harness.measure.speed import random_batch
from harness.measure.timing import time_call
from harness.records import TrainingInputs
from harness.runtime import Runtime, choose_runtime
from harness.train.loop import train
from harness.train.step import bare_step

CASES = (
    ("convnext-step4", 32),
    ("convnext-step8", 32),
    ("convnext-step8", 64),
    ("resnet50", 32),
    ("cvt-13", 32),
    ("swin-tiny", 32),
)


def peer_model(name: str, inputs: TrainingInputs) -> nn.Module:
    if name == "convnext-step8":
        return timm.create_model("convnext_tiny", dims=(24, 48, 96, 192), num_classes=10)
    return build(inputs.network.model, inputs.network.classes, inputs.network.image_size)


def peer_images_per_s(name: str, inputs: TrainingInputs, runtime: Runtime) -> float:
    size = inputs.conditions.batch_size
    with runtime.session(seed=0):
        model = peer_model(name, inputs).to(memory_format=torch.channels_last)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)
        batch = random_batch(inputs.network, size, runtime.device)
        step = partial(bare_step, model, optimizer, batch, runtime)
        return size / time_call(step, runtime.synchronise).median_s


def main(rounds: int = 3, precision: str = "auto") -> None:
    """Print a Markdown table of training images per second."""
    whole, runtime = load(EMBEDDED_NAME), choose_runtime("cpu", precision)
    data = replace(whole, train=whole.train.take(slice(5120)))
    peers = {runtime, choose_runtime("cpu", "fp32")}
    print(f"{runtime.machine()}, {runtime.precision}\n")
    print("| Network | Size | harness | Peer, same precision | Peer, best | Ratio to best |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, size in CASES:
        protocol = protocols.protocol("quick", epochs=1, image_size=size)
        inputs = plan.training_inputs(catalogue.variant(name), protocol, data, runtime.precision, 0)
        ours, theirs = [], {peer: [] for peer in peers}
        for _ in range(rounds):
            ours.append(train(inputs, data, runtime)[0].train_images_per_s)
            for peer in peers:
                theirs[peer].append(peer_images_per_s(name, inputs, peer))
        mine, same = statistics.median(ours), statistics.median(theirs[runtime])
        best = max(map(statistics.median, theirs.values()))
        print(
            f"| `{name}` | {size} | {mine:,.0f} | {same:,.0f} | {best:,.0f} | {mine / best:.2f} |"
        )


if __name__ == "__main__":
    typer.run(main)

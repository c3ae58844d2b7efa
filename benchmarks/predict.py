"""`predict` against the loop of timm's inference script, side by side on one folder.

Each side is a process of its own, timed from start to exit with an empty cache, in fp32. timm's has
the script's defaults (batch 256, two loader workers), once as it is and once with --channels-last.
CPU seconds include the workers'.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import torch
import typer

import harness
from ablations import catalogue, protocols
from benchmarks.photos import make_photos
from harness.core.inputs import DataInfo
from harness.core.network import Network
from harness.core.preprocessing import Preprocessing
from harness.measure.probe import probe_network
from harness.model.provenance import Provenance, save

CLASSES = 10
PEERS = {"convnext-tiny": "convnext_tiny", "swin-tiny": "swin_tiny_patch4_window7_224"}

# fork, since Python's default would have each worker import torch again.
TIMM = """
import json, multiprocessing, sys
import timm, torch
from timm.data import create_dataset, create_loader, resolve_data_config

multiprocessing.set_start_method("fork")
name, classes, weights, folder, device, layout = sys.argv[1:]
layout, device = getattr(torch, layout), torch.device(device)
torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
model = timm.create_model(name, num_classes=int(classes), checkpoint_path=weights)
model = model.to(device, memory_format=layout).eval()
config = resolve_data_config({"input_size": (3, 224, 224), "crop_pct": 0.875}, model=model)
dataset = create_dataset("", root=folder)
loader = create_loader(
    dataset, batch_size=256, use_prefetcher=True, num_workers=2, device=device, **config
)
found = []
with torch.inference_mode():
    for images, _ in loader:
        shares, outputs = model(images.contiguous(memory_format=layout)).softmax(-1).topk(1)
        found += zip(outputs.flatten().tolist(), shares.flatten().tolist())
print(json.dumps([[file, *each] for file, each in zip(dataset.filenames(), found, strict=True)]))
"""


def untrained_weights(target: str, path: Path, *settings: str) -> Path:
    """Saves the target at paper scale as a run would. Its speed does not depend on its values."""
    conditions = protocols.protocol("paper").conditions
    network = Network.of(catalogue.select([target], settings)[0], conditions, CLASSES)
    provenance = Provenance(
        network=network,
        conditions=conditions,
        preprocessing=Preprocessing(),
        classes=tuple(f"class{number}" for number in range(CLASSES)),
        data=DataInfo(fingerprint="", train_images=0, test_images=0),
        trained_on="",
        probe=probe_network(network),
    )
    save(path, harness.build(target, classes=CLASSES, settings=settings), provenance)
    return path


def seconds(words: list[object], images: int) -> tuple[float, float]:
    """Returns a command's wall and CPU seconds, once it has answered for every image."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    with tempfile.TemporaryDirectory() as cache:
        started, before = time.perf_counter(), cpu()
        out = subprocess.check_output(
            [sys.executable, *map(str, words)], env=os.environ | {"HARNESS_CACHE": cache}
        )
        taken = time.perf_counter() - started, cpu() - before
    assert len(json.loads(out)) == images
    return taken


def main(
    targets: Annotated[
        list[str] | None, typer.Argument(help="timm:name, or a key of PEERS.")
    ] = None,
    images: str = "100,1000",
    rounds: int = 3,
    device: str = "cpu",
) -> None:
    """Print a Markdown table of median seconds, wall and CPU."""
    print("| Model | JPEGs | `predict` | timm | timm, channels-last |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as root:
        for target in targets or ["timm:resnet18", "convnext-tiny"]:
            peer, theirs = PEERS.get(target) or target.removeprefix("timm:"), Path(root, "timm.pt")
            ours = untrained_weights(target, Path(root, "ours.safetensors"))
            torch.save(harness.build(f"timm:{peer}", classes=CLASSES).state_dict(), theirs)
            for count in map(int, images.split(",")):
                folder = make_photos(Path(root, str(count)), count, 0) / "train"
                sides = [["-m", "harness", "predict", ours, folder, "--device", device, "--json"]]
                sides += [
                    ["-c", TIMM, peer, CLASSES, theirs, folder, device, layout]
                    for layout in ("contiguous_format", "channels_last")
                ]
                timed = [[seconds(side, count) for side in sides] for _ in range(rounds)]
                cells = [
                    "{:.1f} ({:.1f} CPU)".format(*map(statistics.median, zip(*side, strict=True)))
                    for side in zip(*timed, strict=True)
                ]
                print(f"| `{target}` | {count:,} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    typer.run(main)

"""`run` on a grid that is stored whole, at two sizes. The runs and their probes are made up."""

import os
import random
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import harness
from harness.core.probe import Probe
from harness.store.records import TrainingRecord
from harness.store.results import Epoch, Training
from harness.sweep import work
from harness.sweep.jobs import Job
from harness.sweep.trainer import Trainer


def made_up(trainer: Trainer, job: Job) -> TrainingRecord:
    top1 = random.Random(job.inputs.key).uniform(80, 90)
    epoch = Epoch(train_loss=1, test_loss=1, top1=top1, learning_rate=0, train_s=1)
    where = {"machine": trainer.runtime.machine(), "mode": trainer.runtime.mode("stock")}
    result = Training(status="ok", epochs=(epoch,), train_images_per_s=None, **where)
    return TrainingRecord(inputs=job.inputs, probe=job.probe, result=result)


def rerun_seconds(hundreds: int, folder: Path) -> float:
    sizes = {"weight_decay": 10, "label_smoothing": 10, "erasing": hundreds}
    grid = [f"{key}={','.join(f'0.{n}1' for n in range(size))}" for key, size in sizes.items()]
    options = {"epochs": 1, "jobs": 1, "results": folder, "wandb": False, "progress": False}
    run = partial(harness.run, "convnext-step8", settings=["depths=[1,1,1,1]", *grid], **options)
    with (
        patch.object(Trainer, "_train", made_up),
        patch.multiple(work, probe_start=lambda *_: Probe(), probe_loop=lambda *_: Probe()),
    ):
        run()
    started = time.perf_counter()
    assert all(each.reused for each in run().runs)
    return time.perf_counter() - started


def main() -> None:
    print("| Variants | Seconds | Over the first |\n|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HARNESS_CACHE"] = str(Path(folder, "cache"))
        seconds = {n: rerun_seconds(n, Path(folder, str(n))) for n in (1, 10)}
    for hundreds, each in seconds.items():
        print(f"| {100 * hundreds:,} | {each:.1f} | {each / seconds[1]:.1f} |")


if __name__ == "__main__":
    main()

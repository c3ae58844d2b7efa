"""How images reach the model: elongated ones, and streamed ones."""

import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from ablations import protocols
from harness.core.preprocessing import Preprocessing
from harness.data import feeds
from harness.data.batches import Batches, Shard
from harness.data.inspection import load
from tests.conftest import paint
from tests.test_augment import CPU, shuffled


def strips(tall=False):
    """Images four times as long as they are broad, with a red quarter at each end."""
    for path in paint("d", {"green": 12, "blue": 12}, size=(128, 32)).rglob("*.png"):
        pixels = np.array(Image.open(path))
        pixels[:, :32] = pixels[:, 96:] = (255, 0, 0)
        Image.fromarray(pixels.swapaxes(0, 1) if tall else pixels).save(path)
    return load("d")


@pytest.mark.parametrize(("tall", "resident_bytes"), [(False, 2**30), (True, 2**30), (False, 0)])
def test_elongated_images_keep_their_ends(monkeypatch, tall, resident_bytes):
    monkeypatch.setattr(feeds, "RESIDENT_BYTES", resident_bytes)
    data = strips(tall)
    view = Preprocessing().under(protocols.protocol("quick").conditions, data.info)
    scored = Batches(data.test, False, view, CPU).in_order(8, Shard())
    for batch in [*shuffled(data, protocol="quick"), *scored]:
        red_share = (batch.images[:, 0] > 0.5).float().mean((1, 2))
        assert red_share.tolist() == pytest.approx([0.5] * len(red_share), abs=0.08)


def test_the_paper_protocol_crops_elongated_images_as_any_others():
    data = strips()
    assert not Preprocessing().under(protocols.protocol("paper").conditions, data.info).squash
    torch.testing.assert_close(
        shuffled(data), shuffled(replace(data, squeezed=False)), rtol=0, atol=0
    )


def test_one_panorama_among_photos_squeezes_nothing_even_in_a_subset():
    paint("d", {"red": 10, "blue": 10})
    data = load(str(paint("d", {"red": 1}, size=(128, 32))))
    assert not data.info.squeezed
    wide = [split.take(split.facts["width"] > 100) for split in (data.train, data.test)]
    assert not replace(data, train=wide[0], test=wide[1]).info.squeezed


def test_streaming_starts_threads_and_no_process(monkeypatch):
    monkeypatch.setattr(feeds, "RESIDENT_BYTES", 0)
    data = load(str(paint("d", {"red": 10, "blue": 10})))
    children, threads = psutil.Process().children(recursive=True), set(threading.enumerate())
    for _ in Batches(data.train, False, Preprocessing(image_size=32), CPU).in_order(4, Shard()):
        assert set(psutil.Process().children(recursive=True)) <= set(children)
        assert set(threading.enumerate()) - threads
    assert set(threading.enumerate()) <= threads


@pytest.mark.slow
def test_a_script_with_no_main_guard_trains_on_streamed_data(tiny):
    paint("d", {"red": 20, "blue": 20})
    Path("script.py").write_text(f"""
import harness
from harness.data import feeds

print("started")
feeds.RESIDENT_BYTES = 0
harness.run({tiny!r}, data="d", protocol="quick", epochs=1, batch_size=8, kernels="stock")
print("finished")
""")
    done = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stdout.split()) == (0, ["started", "finished"]), done.stderr
    assert list(Path("results").rglob("training/*.json"))

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from harness.data.inspection import load
from harness.data.sources import EMBEDDED
from harness.measure import timing
from tests.wandb_mock import KEY, MockWandb

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs the data in ../shared/data")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton
NOBODY = "http://127.0.0.1:9"  # the discard port, on loopback


@pytest.fixture(scope="session", autouse=True)
def _no_account(tmp_path_factory):
    """Whoever runs the tests is logged out of wandb, and wandb can reach only loopback."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        patch.setenv("HARNESS_CACHE", str(home / "cache"))
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("WANDB_CONFIG_DIR", str(home))
        patch.setenv("WANDB_BASE_URL", NOBODY)
        patch.setenv("WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL", NOBODY)
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / ".cache"))


@pytest.fixture(scope="session")
def little_npz(tmp_path_factory):
    """256 + 101 real images: two steps an epoch, and a test set that no batch size divides."""
    counts = {"train": 256, "test": 101, "classes": 10}
    path = tmp_path_factory.mktemp("data") / "little.npz"
    with np.load(EMBEDDED) as whole:
        np.savez(path, **{name: whole[name][: counts[name.split("_")[0]]] for name in whole})
    return path


@pytest.fixture(scope="session")
def little_data(little_npz):
    return load(str(little_npz))


COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}


def paint(root, counts, size=(40, 32), seed=0):
    """`counts` images of noise around a colour in each folder, whose last name is the colour's."""
    random = np.random.default_rng(seed)
    for folder, count in counts.items():
        Path(root, folder).mkdir(parents=True, exist_ok=True)
        colour = COLOURS.get(Path(folder).name, (128, 128, 128))
        for number in range(count):
            pixels = colour + random.integers(-25, 25, (size[1], size[0], 3))
            Image.fromarray(pixels.astype(np.uint8)).save(Path(root, folder, f"{number}.png"))
    return Path(root)


TINY_MODEL = """
from torch import nn

def build(num_classes, width=8, dropout=0.0):
    return nn.Sequential(
        nn.Conv2d(3, width, 4, 4), nn.GroupNorm(1, width), nn.ReLU(), nn.AdaptiveAvgPool2d(2),
        nn.Flatten(), nn.Dropout(dropout), nn.Linear(4 * width, num_classes),
    )
"""


@pytest.fixture
def tiny(tmp_path):
    """The target of a user's model that trains in no time."""
    (tmp_path / "tiny.py").write_text(TINY_MODEL)
    return "tiny.py:build"


@pytest.fixture
def brief(monkeypatch, little_npz):
    """Real measurements, but on little data and with few timing samples."""
    monkeypatch.setattr("harness.data.sources.EMBEDDED", little_npz)
    for name, value in {
        "_WARMUP_CALLS": 1,
        "_WARMUP_S": 0,
        "_SAMPLE_S": 1e-9,
        "_SAMPLES": 2,
    }.items():
        monkeypatch.setattr(timing, name, value)


@pytest.fixture
def server(monkeypatch):
    mock = MockWandb()
    monkeypatch.setenv("WANDB_BASE_URL", mock.url)
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    yield mock
    mock.stop()


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command in this process. Returns its status, standard output and standard error."""
    from harness.cli import main

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        if isinstance(stop.value.code, str):
            return 1, printed.out, printed.err + stop.value.code
        return stop.value.code or 0, printed.out, printed.err

    return call


def command(*arguments, cwd=None, **options):
    """Runs the command as a user would, in a process of its own."""
    return subprocess.run(
        [sys.executable, "-m", "harness", *map(str, arguments)],
        cwd=cwd,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        timeout=400,
        **options,
    )

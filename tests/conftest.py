import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from harness.data.dataset import Split
from harness.data.embedded import fashion_mnist_subset
from harness.measure import timing

ROOT = Path(__file__).parents[1]
NOBODY = "http://127.0.0.1:9"  # the discard port, on loopback


@pytest.fixture(scope="session", autouse=True)
def _no_account(tmp_path_factory):
    """Whoever runs the tests is logged out of wandb, and wandb can reach only loopback."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("WANDB_CONFIG_DIR", str(home))
        patch.setenv("WANDB_BASE_URL", NOBODY)
        patch.setenv("WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL", NOBODY)
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def little_data():
    """256 + 101 real images: two steps an epoch, and a test set that no batch size divides."""
    whole = fashion_mnist_subset()
    return replace(
        whole,
        train=Split(whole.train.images[:256], whole.train.labels[:256]),
        test=Split(whole.test.images[:101], whole.test.labels[:101]),
    )


@pytest.fixture
def brief(monkeypatch, little_data):
    """Real measurements, but on little data and with few timing samples."""
    monkeypatch.setattr("harness.api.run.fashion_mnist_subset", lambda: little_data)
    for name, value in {
        "_WARMUP_CALLS": 1,
        "_WARMUP_S": 0,
        "_SAMPLE_S": 1e-9,
        "_SAMPLES": 2,
    }.items():
        monkeypatch.setattr(timing, name, value)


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

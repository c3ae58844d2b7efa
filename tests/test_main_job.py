"""The main job at its real size, as a user runs it."""

import getpass
import json
import signal
import socket
import subprocess
import sys
import time

import pytest

from harness.store.folder import Store
from harness.store.records import CostRecord, SpeedRecord, TrainingRecord
from tests.conftest import command

pytestmark = pytest.mark.slow

FIGURES = ("macs", "params", "images_per_s", "top1")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    done = command("run", "convnext-step4", "--json", cwd=folder)
    assert done.returncode == 0, done.stderr
    (row,) = json.loads(done.stdout)
    return folder, row, done.stderr


def test_it_learns(job):
    _, row, _ = job
    assert (row["variant"], row["seed"], row["status"]) == ("convnext-step4", 0, "ok")
    assert row["top1"] >= 84
    assert not row["reused"]


def test_the_four_figures_are_in_the_wandb_table(job):
    folder, row, stderr = job
    (path,) = folder.glob("results/local/wandb/offline-run-*/files/media/table/comparison_*.json")
    table = json.loads(path.read_text())
    (logged,) = (dict(zip(table["columns"], values, strict=True)) for values in table["data"])
    assert {name: logged[name] for name in FIGURES} == {name: row[name] for name in FIGURES}
    assert all(logged[name] > 0 for name in FIGURES)
    assert stderr.endswith("wandb login && harness sync\n")


def test_a_second_call_reuses_the_result_and_logs_nothing_twice(job):
    folder, row, _ = job
    again = command("run", "convnext-step4", "--json", cwd=folder)
    assert json.loads(again.stdout) == [row | {"reused": True}]
    assert len(list(folder.glob("results/local/wandb/offline-run-*"))) == 2
    assert [path.name for path in folder.iterdir()] == ["results"]


def test_records_name_no_host_user_or_path(job):
    folder, _, _ = job
    texts = [path.read_text() for path in folder.glob("results/local/*/*.json")]
    assert len(texts) == 4
    for secret in (f'"{socket.gethostname()}"', f'"{getpass.getuser()}"', '"/'):
        assert not any(secret in text for text in texts)


def test_ctrl_c_leaves_the_store_whole(tmp_path):
    arguments = [sys.executable, "-m", "harness", "run", "convnext-step8", "--epochs", "1000"]
    process = subprocess.Popen(
        arguments,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    store = Store(tmp_path / "results" / "local")
    try:
        while process.poll() is None and not store.scan(SpeedRecord):
            time.sleep(0.2)
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate(timeout=60)
    finally:
        process.kill()
    assert process.returncode == 130
    assert "Traceback" not in stderr
    assert [len(store.scan(kind)) for kind in (CostRecord, SpeedRecord, TrainingRecord)] == [
        1,
        1,
        0,
    ]
    assert not list(store.root.rglob("*.tmp"))

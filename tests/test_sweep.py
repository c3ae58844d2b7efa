"""Many runs, several processes, and runs that are cut off."""

import errno
import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

import harness
from harness.store.folder import Store
from harness.store.records import TrainingRecord
from tests.conftest import TINY_MODEL

STORE = Store(Path("results/local"))

FAILING = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, num_classes, fault="none"):
        print(super().__init__())  # which must not get into the JSON
        assert fault != "build"
        self.fault, self.head = fault, nn.Linear(3, num_classes)

    def forward(self, x):
        logits = self.head(x.mean((2, 3)))
        if len(x) == 5 and self.fault == "late":  # the last of 101 held-out images
            raise torch.OutOfMemoryError
        return logits * (torch.nan if self.fault == "nan" else 1)
"""


def start(*arguments, launcher=(), **options):
    words = [
        sys.executable,
        *launcher,
        "-m",
        "harness",
        "run",
        *map(str, arguments),
        "--no-wandb",
        "--json",
    ]
    return subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def finish(process):
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return json.loads(out), err


def test_a_sweep_goes_on_past_failures_and_sums_up(brief, cli):
    Path("net.py").write_text(FAILING)
    faults = "fault=build,late,nan,none"
    status, out, err = cli(
        "run", "net.py:Net", "--set", faults, "--batch-size", 32, "--no-wandb", "--json"
    )
    assert status == 1
    assert [row["status"] for row in json.loads(out)] == ["failed", "failed", "diverged", "ok"]
    for words in ("3 of 4 runs gave no accuracy", "net.py, line 8", "Lower --device-batch"):
        assert words in err
    assert len(STORE.scan(TrainingRecord)) == 2


def test_a_full_disk_stops_the_sweep_and_keeps_what_is_finished(brief, tiny, monkeypatch):
    fsync = os.fsync

    def fill_up(descriptor):
        if STORE.scan(TrainingRecord):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fill_up)
    with pytest.raises(harness.HarnessError, match="No space left on device"):
        harness.run(tiny, seeds=3, tune=False, wandb=False)
    assert len(STORE.scan(TrainingRecord)) == 1
    assert not list(Path().rglob("*.tmp"))


@pytest.mark.slow
def test_a_run_killed_twice_ends_with_the_weights_of_an_unbroken_one(little_npz, tmp_path):
    # It kills itself at given steps, as the system would, and is slow enough to be saved often.
    Path("net.py").write_text(
        TINY_MODEL
        + """
import os, time, torch
calls = 0
def mortal(num_classes):
    def count(model, inputs):
        global calls
        calls += model.training and len(inputs[0]) == 16 and "DIE_AFTER" in os.environ
        time.sleep(0.1 * (calls > 0))
        if calls > int(os.environ.get("DIE_AFTER", 1)):
            os.kill(os.getpid(), 9)
    model = build(num_classes, dropout=0.2)
    model.register_forward_pre_hook(count)
    return model
"""
    )
    options = {"data": little_npz, "protocol": "quick", "batch_size": 16, "epochs": 5}
    (unbroken,) = harness.run("net.py:mortal", wandb=False, **options).runs
    expected = load_file(unbroken.weights)
    harness.remove("net.py:mortal")

    arguments = ["net.py:mortal", *(f"--{k.replace('_', '-')}={v}" for k, v in options.items())]
    for _ in range(2):
        process = start(*arguments, env=os.environ | {"DIE_AFTER": "27"})
        _, err = process.communicate(timeout=120)
        assert process.returncode == -9, err
    assert "Resuming at step" in err
    (live,) = Path("results/local/live").iterdir()
    (resumed,) = harness.run("net.py:mortal", wandb=False, **options).runs
    assert (resumed.record.name, live.exists()) == (live.name, False)  # so wandb's curve goes on
    assert (resumed.top1, resumed.reused) == (unbroken.top1, False)
    torch.testing.assert_close(load_file(resumed.weights), expected, rtol=0, atol=0)
    assert not list((tmp_path / ".cache" / "checkpoints").iterdir())


@pytest.mark.slow
def test_two_commands_and_their_workers_share_the_work(little_npz, tiny):
    arguments = [tiny, "--data", little_npz, "--protocol", "quick", "--seeds", 6, "--epochs", 30]
    arguments.append("--no-tune")
    quiet = os.environ | {"OMP_NUM_THREADS": "1"}
    processes = [
        start(*arguments, "--device", devices, env=quiet) for devices in ("cpu", "cpu,cpu")
    ]
    (one, _), (other, _) = map(finish, processes)
    assert [row["top1"] for row in one] == [row["top1"] for row in other]
    assert [a["reused"] + b["reused"] for a, b in zip(one, other, strict=True)] == [1] * 6
    assert len(STORE.scan(TrainingRecord)) == 6


def test_a_job_that_another_command_holds_is_left_for_last(brief, tiny):
    first = harness.run(tiny, wandb=False, results="other").sheets[0].rows[0].runs[0]
    lock = STORE.lock(first.key)
    held = threading.Event()

    def other_command():
        with lock:
            held.set()
            deadline = time.monotonic() + 60
            while not STORE.scan(TrainingRecord) and time.monotonic() < deadline:
                time.sleep(0.05)
            STORE.save(first)

    threading.Thread(target=other_command).start()
    held.wait()
    assert [run.reused for run in harness.run(tiny, seeds=2, tune=False, wandb=False).runs] == [
        True,
        False,
    ]


@pytest.mark.slow
def test_two_processes_match_one_at_the_same_global_batch(little_npz):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    settings = ["depths=[1,1,1,1]", "optimizer=sgd", "mixup_alpha=0.8", "erasing=0.5"]
    arguments = [
        "convnext-tiny",
        "--data",
        little_npz,
        "--protocol",
        "quick",
        "--precision",
        "fp32",
    ]
    arguments += [f"--set={setting}" for setting in settings]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    (two,), err = finish(start(*arguments, "--batch-size", 64, launcher=torchrun, env=loopback))
    assert "Each of 2 processes takes 32 of the batch of 64" in err
    counts = json.loads(Path(two["record"]).read_text())["result"]["by_class"]
    assert (sum(counts["images"]), 100 * sum(counts["correct"]) / 101) == (101, two["top1"])

    (one,) = harness.run(
        "convnext-tiny",
        data=little_npz,
        protocol="quick",
        precision="fp32",
        settings=settings,
        batch_size=64,
        wandb=False,
    ).runs
    assert not one.reused
    torch.testing.assert_close(
        load_file(two["weights"]), load_file(one.weights), rtol=1e-4, atol=1e-5
    )
    assert (two["top1"], two["balanced_top1"]) == pytest.approx((one.top1, one.balanced_top1))
    shared, alone = sorted(STORE.scan(TrainingRecord), key=lambda record: -record.result.processes)
    assert shared.result.processes == 2
    assert shared.result.epochs[-1].test_loss == pytest.approx(
        alone.result.epochs[-1].test_loss, rel=1e-5
    )


@pytest.mark.slow
def test_workers_need_no_main_guard_and_end_with_a_killed_script(little_npz, tiny):
    options = (
        f"data={str(little_npz)!r}, protocol='quick', epochs=10_000, seeds=2, device='cpu,cpu'"
    )
    Path("script.py").write_text(f"import harness\nharness.run({tiny!r}, {options})")
    script = psutil.Popen([sys.executable, "script.py"])
    try:
        while script.poll() is None and len(list(Path(".cache").glob("checkpoints/*.pt"))) < 2:
            time.sleep(0.2)
        workers = script.children(recursive=True)
    finally:
        script.kill()
    _, alive = psutil.wait_procs(workers, timeout=5)
    assert len(workers) == 2
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []

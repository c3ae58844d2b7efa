"""A sweep through a real one-node Slurm on loopback. `make test-slurm` runs it."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest

import harness
from harness.sweep import sbatch
from tests.conftest import TINY_MODEL
from tests.test_sweep import finish, start

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif(
        not all(map(shutil.which, ["slurmctld", "slurmd", "sbatch", "munged"]))
        or os.geteuid() != 0,
        reason="needs root, and Debian's slurmctld, slurmd, slurm-client and munge",
    ),
]

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/munge
AuthInfo=socket={root}/munge.socket,cred_expire=5
SlurmUser=root
StateSaveLocation={root}
SlurmdSpoolDir={root}
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
KillWait=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=localhost Default=YES State=UP
"""


def wait_for(condition, what):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.2)
    return result


def ask(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def cluster(monkeypatch):
    with socket.socket() as one, socket.socket() as other:
        for probe in (one, other):
            probe.bind(("127.0.0.1", 0))
        ports = [probe.getsockname()[1] for probe in (one, other)]
    # pytest's own folders are too deep for a socket's path.
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        root.chmod(0o755)
        (root / "slurm.conf").write_text(CONFIG.format(root=root, ports=ports))
        (root / "munge.key").write_bytes(os.urandom(128))
        (root / "munge.key").chmod(0o600)
        monkeypatch.setenv("SLURM_CONF", str(root / "slurm.conf"))
        files = [f"--{kind}-file={root}/munge.{kind}" for kind in ("key", "pid", "seed")]
        daemons = [
            psutil.Popen(["munged", "--foreground", f"--socket={root}/munge.socket", *files])
        ]
        try:
            wait_for((root / "munge.socket").exists, "munge")
            daemons += [
                psutil.Popen(["slurmctld", "-D"]),
                psutil.Popen(["slurmd", "-D", "-N", "localhost"]),
            ]
            wait_for(lambda: ask("sinfo", "-h", "-o", "%T") == "idle", "the node")
            yield
        finally:
            ask("scancel", "--me")
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait(30)


def test_a_sweep_runs_as_an_array_and_survives_a_requeue(cluster, little_npz, tmp_path):
    Path("net.py").write_text(
        TINY_MODEL
        + """
import os, time
def slow(num_classes):
    model = build(num_classes, dropout=0.2)
    model.register_forward_pre_hook(lambda *_: time.sleep(0.05 * ("SLURM_JOB_ID" in os.environ)))
    return model
"""
    )
    options = {
        "data": little_npz,
        "protocol": "quick",
        "seeds": 2,
        "epochs": 60,
        "precision": "fp32",
    }
    arguments = [f"--{name}={value}" for name, value in options.items()] + ["--no-tune"]
    process = start("net.py:slow", *arguments, "--slurm", "--sbatch", "partition=main")
    checkpoints = tmp_path / ".cache" / "checkpoints"
    wait_for(lambda: len(list(checkpoints.glob("*.pt"))) == 2 or process.poll(), "checkpoints")
    first, second, *_ = sorted(ask("squeue", "-h", "-r", "-o", "%i").split())  # then the timing
    ask("scancel", "--signal=USR2", first)  # the warning that comes before a time limit
    ask("scontrol", "requeue", second)  # as a pre-emption does
    for job in (first, second):
        wait_for(
            lambda job=job: ask("squeue", "-h", "-j", job, "-o", "%T") == "PENDING", "the requeue"
        )
        ask("scontrol", "update", f"JobId={job}", "StartTime=now")

    rows, _ = finish(process)
    logs = [path.read_text() for path in Path("results/local/slurm").glob("*_log.err")]
    assert sum("Resuming at step" in log for log in logs) == 2
    unbroken = harness.run(
        "net.py:slow", results="unbroken", tune=False, wandb=False, **options
    ).runs
    assert [row["top1"] for row in rows] == [run.top1 for run in unbroken]
    assert all(row["images_per_s"] > 0 for row in rows)

    again, err = finish(start("net.py:slow", *arguments, "--slurm"))
    assert [row["reused"] for row in again] == [True, True]
    assert "Submitted" not in err


def test_a_suspended_job_is_awaited_and_a_killed_one_is_not(cluster, little_npz, tiny):
    """This Slurm has no sacct."""
    options = ["--data", little_npz, "--protocol", "quick", "--epochs", 10_000, "--slurm"]
    process = start(tiny, *options, "--sbatch", "no-requeue")
    wait_for(lambda: list(Path(".cache").glob("checkpoints/*.pt")), "a checkpoint")
    job = min(ask("squeue", "-h", "-r", "-o", "%i").split())
    ask("scontrol", "suspend", job)
    assert job in sbatch.live_jobs()
    ask("scancel", job)
    _, err = process.communicate(timeout=200)
    assert (process.returncode, f"Slurm job {job} failed" in err) == (1, True)

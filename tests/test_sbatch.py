"""What is asked of Slurm, and how its answers are read. test_slurm.py runs a real one."""

from types import SimpleNamespace

import pytest

from harness import HarnessError
from harness.store.folder import Store
from harness.sweep import sbatch, slurm
from harness.sweep.work import Work

pytest.importorskip("submitit", reason="needs the slurm extra")


@pytest.fixture(autouse=True)
def _sbatch_exists(monkeypatch):
    monkeypatch.setattr(sbatch.shutil, "which", lambda name: name)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], {"cpus_per_task": "8", "gpus_per_node": "1"}),
        (["cpus-per-gpu=4", "--gpus=a100:1"], {"cpus_per_gpu": "4", "gpus": "a100:1"}),
        (["gres=gpu:1", "--exclusive"], {"cpus_per_task": "8", "gres": "gpu:1", "exclusive": True}),
        (["gres=tmp:9G"], {"cpus_per_task": "8", "gpus_per_node": "1", "gres": "tmp:9G"}),
    ],
)
def test_a_default_gives_way_to_an_option_that_excludes_it(options, expected):
    found = sbatch.with_defaults(sbatch.parse(options), "cuda")
    assert found == {"time": "24:00:00", "job_name": "harness"} | expected


@pytest.mark.parametrize("option", ["", "partition=", "-p gpu", "a=b", "time=1\nrm x"])
def test_a_malformed_option_is_refused(option):
    with pytest.raises(HarnessError, match="expected a long option"):
        sbatch.parse([option])


@pytest.mark.parametrize(
    ("default", "options", "device"),
    [
        ("(null)", [], "cpu"),
        ("gpu:t4:2", [], "cuda"),
        ("(null)", ["partition=fast"], "cuda"),
        ("gpu:t4:2", ["partition=plain"], "cpu"),
        ("(null)", ["gpus=1"], "cuda"),
    ],
)
def test_auto_follows_the_partition(monkeypatch, default, options, device):
    listing = f"main* {default}\nfast gpu:a100:8(S:0-1)\nplain (null)\n"
    monkeypatch.setattr(sbatch, "_ask", lambda *_: listing)
    assert sbatch.choose_device("auto", sbatch.parse(options)) == device


def test_only_a_job_that_stays_out_of_the_queue_has_failed(monkeypatch, tmp_path):
    states = [
        "SUSPENDED",
        "SUSPENDED",
        None,
        None,
        "PREEMPTED",
        "PENDING",
        "CANCELLED",
        "CANCELLED",
    ]
    answers = iter([state and f"7_0 {state}\n" for state in states])
    monkeypatch.setattr(sbatch, "_ask", lambda *_: next(answers))
    monkeypatch.setattr(slurm, "_QUEUE_INTERVAL_S", -1)
    monkeypatch.setattr(slurm.time, "sleep", lambda _: None)

    class Task:
        job_id = "7_0"
        paths = SimpleNamespace(result_pickle=tmp_path / "7_0_0_result.pkl", stderr="7_0.err")

    cluster = slurm.Cluster([], "cpu", Work(Store(tmp_path), False))
    assert slurm._result(cluster._first_ended([Task()])).error.startswith("Slurm job 7_0 failed")
    assert list(answers) == []


def test_a_node_is_asked_once_for_its_precision(monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(slurm.Cluster, "_send", lambda _, *task: asked.append(task))
    monkeypatch.setattr(slurm.Cluster, "_first_ended", lambda *_: None)
    monkeypatch.setattr(slurm, "_result", lambda _: "fp32")  # as on a T4
    found = [
        slurm.Cluster(["partition=t4"], "cuda", Work(Store(tmp_path), False)).precision(precision)
        for precision in ("bf16", "auto", "auto")
    ]
    assert (found, len(asked)) == (["bf16", "fp32", "fp32"], 1)

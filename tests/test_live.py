"""wandb while runs train, against a mock on loopback."""

import json
import shutil
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

import harness
from harness.store.folder import Store
from harness.store.live import LiveCurves, LiveRecord
from harness.store.records import TrainingRecord
from harness.tracking import publish
from harness.tracking.payload import live_run
from harness.tracking.publish import Publisher
from tests import made_up
from tests.conftest import TINY_MODEL

STORE = Store(Path("results/local"))

# Each run lingers in its first epoch, so that this is saved, and in its second waits to be let go.
GATED = """
import glob, os, time
import torch

class Gate(nn.Module):
    steps = 0

    def forward(self, x):
        if self.training and len(x) == 128 and glob.glob("results/local/rows/*.json"):
            self.steps += 1
            time.sleep(2.1 * (self.steps == 1))
            while self.steps == 3 and not os.path.exists("go"):
                time.sleep(0.05)
        return x

def gated(num_classes):
    return nn.Sequential(Gate(), *build(num_classes))
"""


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def epochs(server, name):
    return [[point["epoch"] for point in server.history(run)] for run in server.named(name)]


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2])
def test_curves_arrive_while_runs_train_here_or_in_workers(brief, server, little_npz, jobs):
    Path("net.py").write_text(TINY_MODEL + GATED)
    seen = []

    def watch():
        try:
            until(lambda: epochs(server, "net.py:gated") == [[1]] * jobs)
            seen.append(STORE.scan(TrainingRecord))
        finally:
            Path("go").touch()

    threading.Thread(target=watch).start()
    options = {"protocol": "quick", "kernels": "stock", "tune": False, "device": "cpu"}
    outcome = harness.run("net.py:gated", data=little_npz, seeds=jobs, jobs=jobs, **options)
    assert seen == [[]]
    assert (outcome.tracking.mode, outcome.tracking.runs) == ("online", jobs + 1)
    for run in outcome.runs:
        (identity,) = server.named(f"net.py:gated seed {run.seed}")
        stored = json.loads(run.record.read_text())["result"]["epochs"]
        sent = server.history(identity)
        assert [p["train_loss"] for p in sent] == [epoch["train_loss"] for epoch in stored]
        assert {"train_s" in point for point in sent} == {jobs == 1}
        assert server.summary(identity)["status"] == "ok"
    assert server.finished == set(server.runs)
    assert STORE.scan(LiveRecord) == []
    assert harness.sync().runs == 0


class Training:
    """Writes to the store what a trainer does."""

    def __init__(self, name, top1, minute=0):
        self.run = made_up.training(name, top1, minute=minute)
        record = self.run.record
        self._live = LiveCurves(STORE, record.inputs, record.probe)
        STORE.save(self.run.row)

    def reach(self, epoch):
        self._live.update(self.run.record.result.epochs[:epoch], shared=False)

    def end(self):
        followed = self._live.continued_by(self.run.record.result.epochs)
        STORE.save(self.run.record.model_copy(update={"id": followed.id, "was_live": True}))
        self._live.remove()


def shown(server):
    """The variants in the table of each run of comparisons that has ended."""
    runs = (run for run in server.named("comparison") if run in server.finished)
    try:
        return [[row["variant"] for row in server.table(run, "comparison")] for run in runs]
    except KeyError:  # its file is on its way
        return []


@pytest.mark.slow
def test_the_table_grows_and_sync_completes_what_was_cut_off(server):
    first, second = Training("convnext-step3b", 70.0), Training("convnext-step4", 80.0, minute=1)
    with closing(Publisher(STORE.root)) as publisher:
        for training in (first, second):
            publisher.follow(training.run.row, [0])
            training.reach(2)
        first.end()
        until(lambda: shown(server) == [["convnext-step3b"]])
        until(lambda: epochs(server, "convnext-step4") == [[1, 2]])
    second.end()
    assert harness.sync().runs == 2
    assert epochs(server, "convnext") == [[1, 2, 3]] * 2
    assert shown(server) == [["convnext-step3b", "convnext-step4"]]
    assert harness.sync().runs == 0


@pytest.mark.slow
def test_following_goes_on_after_an_outage(server, monkeypatch):
    monkeypatch.setattr(publish, "RETRY_S", 0.2)
    refusals = []
    server.on_request = lambda path, body: refusals.append(path) or 403
    training = Training("convnext-step4", 80.0)
    training.reach(1)
    with closing(Publisher(STORE.root)) as publisher:
        publisher.follow(training.run.row, [0])
        until(lambda: len(refusals) > 3)
        training.reach(2)
        server.on_request = lambda path, body: None
        until(lambda: epochs(server, "convnext-step4") == [[1, 2]])


@pytest.mark.slow
def test_a_deleted_run_is_sent_again_under_a_new_id_and_the_others_gain_no_point(server):
    made_up.fill(STORE, *made_up.seeds("convnext-step4", 80.0, 81.0))
    harness.sync()
    (deleted,) = server.named("convnext-step4 seed 1")
    server.delete(deleted)
    shutil.rmtree(STORE.root / "wandb" / "published")
    harness.sync()
    assert epochs(server, "convnext-step4") == [[1, 2, 3]] * 2
    assert deleted not in server.runs
    assert shown(server) == [["convnext-step4"]]


def test_a_resumed_run_keeps_its_id_and_one_that_began_anew_does_not():
    record = made_up.training("convnext-step4", 80.0).record
    first, second, _ = record.result.epochs

    def saved(*so_far):
        LiveCurves(STORE, record.inputs, record.probe).update(so_far, shared=False)
        (live,) = STORE.scan(LiveRecord)
        assert live.epochs == so_far
        return live.id

    assert saved(first) == saved(first, second) != saved(first.model_copy(update={"train_s": 9.0}))


@pytest.mark.parametrize("shared", [False, True])
def test_live_curves_have_no_time_if_other_runs_share_the_device(shared):
    run = made_up.training("convnext-step4", 80.0)
    LiveCurves(STORE, run.record.inputs, run.record.probe).update(run.record.result.epochs, shared)
    history = live_run(run.row, *STORE.scan(LiveRecord))["history"]
    assert [point.get("train_s") for point in history] == [None if shared else 1] * 3

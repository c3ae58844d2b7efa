"""wandb online, against a mock on loopback."""

import getpass
import json
import socket
import sys
import threading
from pathlib import Path

import psutil
import pytest

import harness
from harness.store.folder import Store
from harness.store.records import TrainingRecord
from harness.tracking import publish
from harness.tracking.messages import Order
from harness.tracking.payload import runs_of_rows
from tests import made_up
from tests.conftest import ROOT
from tests.wandb_mock import KEY, MockWandb

RESULTS = Path("results/local")
SHORT = ("convnext-step8", "--epochs", 2, "--batch-size", 32, "--json")


@pytest.fixture
def stored():
    runs = [made_up.training("convnext-step4", top1, seed) for seed, top1 in enumerate([80, None])]
    made_up.fill(Store(RESULTS), *runs, made_up.training("convnext-step3b", 70.0))


@pytest.mark.slow
def test_a_logged_in_user_gets_curves_and_the_table(brief, cli, server):
    status, out, err = cli("run", *SHORT, "--seeds", 2, "--no-tune")
    rows = json.loads(out)
    assert status == 0
    assert f"published 3 runs to {server.url}/team/harness" in err
    assert server.finished == set(server.runs)

    ids = {run["displayName"]: identity for identity, run in server.runs.items()}
    seeds = [ids[f"convnext-step8 seed {seed}"] for seed in (0, 1)]
    assert len({server.runs[identity]["groupName"] for identity in seeds}) == 1
    for identity, row in zip(seeds, rows, strict=True):
        assert [point["epoch"] for point in server.history(identity)] == [1, 2]
        assert server.history(identity)[-1]["test_top1"] == row["top1"]
        assert server.summary(identity)["macs"] == row["macs"]
    (logged,) = server.table(*server.named("comparison"), "comparison")
    assert logged["top1"] == pytest.approx((rows[0]["top1"] + rows[1]["top1"]) / 2)
    for name in ("macs", "params", "images_per_s"):
        assert logged[name] == rows[0][name]


def test_the_tables_and_the_chart_stand_side_by_side(stored, server):
    harness.sync()
    ((step,),), (runs,), (points,) = map(
        server.tables, ["differences", "runs", "accuracy_vs_flops"]
    )
    assert (step["variant"], step["against"], step["difference"]) == (
        "convnext-step4",
        "convnext-step3b",
        10,
    )
    assert [(run["seed"], run["top1"]) for run in runs] == [(0, 70), (0, 80), (1, None)]
    assert [point["top1"] for point in points] == [70, 80]
    assert any("wandb/scatter" in run["config"] for run in server.runs.values())


def test_nothing_about_the_machine_or_the_code_is_uploaded(stored, server, monkeypatch):
    Path("config-defaults.yaml").write_text("place:\n  value: secret-host")
    monkeypatch.setenv("WANDB_SAVE_CODE", "true")
    monkeypatch.setenv("WANDB_HOST", "secret-host")
    harness.sync()
    sent = b"\n".join(server.traffic).decode()
    names = (socket.gethostname(), getpass.getuser())
    for secret in ("secret-host", *(f'"{name}"' for name in names), Path.cwd(), ROOT, sys.prefix):
        assert str(secret) not in sent
    kinds = {Path(path).name for path in server.uploads if "media/table" not in path}
    assert kinds == {"config.yaml", "wandb-summary.json"}
    streams = {name for files in server.streams.values() for name in files}
    assert streams == {"wandb-history.jsonl", "wandb-summary.json"}


def test_a_run_sends_no_row_that_was_kept_from_wandb(server):
    def publishes(name):
        (row,) = {run.row.file_name for run in runs if run.row.label.variant == name}
        publish.Publisher(RESULTS).finish(Order(rows=[row]), progress=False)
        table = server.table(*server.named("comparison"), "comparison")
        return {line["variant"]: line["difference"] for line in table}

    runs = [
        *made_up.seeds("convnext-step3b", 61.25, 61.25),
        *made_up.seeds("convnext-step4", 80.0, 81.0),
        *made_up.seeds("convnext-step8", 71.25, 71.25),
    ]
    made_up.fill(Store(RESULTS), *runs)
    assert publishes("convnext-step4") == {"convnext-step4": None}  # not even its parent
    sent = b"\n".join([*server.traffic]).decode()
    assert not [secret for secret in ("step8", "61.25", "71.25", "19.25") if secret in sent]
    assert publishes("convnext-step3b") == {"convnext-step3b": None, "convnext-step4": 19.25}


def test_a_time_taken_beside_other_runs_is_not_sent():
    run = made_up.training("convnext-step4", 80.0)
    shared = run.record.result.model_copy(update={"train_images_per_s": None})
    run.record = run.record.model_copy(update={"result": shared})
    made_up.fill(Store(RESULTS), run)
    training, tables = runs_of_rows(Store(RESULTS), [run.row.file_name], lambda _: False)
    assert ["train_s" in point for point in training["history"]] == [False] * 3
    assert training["summary"]["train_images_per_s"] is None
    assert [line["train_images_per_s"] for line in tables["tables"]["runs"]] == [None]


def test_sync_publishes_once_to_each_project(stored, server, monkeypatch):
    assert [harness.sync().runs, harness.sync().runs] == [4, 0]
    (diverged,) = (i for i, run in server.runs.items() if run["displayName"].endswith("seed 1"))
    assert server.summary(diverged)["status"] == "diverged"
    assert "top1" not in server.summary(diverged)
    monkeypatch.setenv("WANDB_PROJECT", "another")
    assert harness.sync().url.endswith("/another")


def test_a_login_in_netrc_counts(stored, server, monkeypatch, tmp_path):
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with pytest.raises(harness.HarnessError, match="wandb login"):
        harness.sync()
    assert server.traffic == []
    host = server.url.removeprefix("http://")
    (tmp_path / "netrc").write_text(f"machine {host}\n  login user\n  password {KEY}\n")
    assert harness.sync().mode == "online"


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "folders"), [("offline", 2), ("disabled", 0)])
def test_wandb_mode_is_honoured(brief, cli, server, monkeypatch, mode, folders):
    monkeypatch.setenv("WANDB_MODE", mode)
    assert cli("run", *SHORT)[0] == 0
    assert server.traffic == []
    assert len(list(RESULTS.glob("wandb/offline-run-*"))) == folders


def assert_only_wandb_failed(status, out, err):
    assert status == 0
    assert "wandb failed" in err
    assert "harness sync" in err
    (record,) = Store(RESULTS).scan(TrainingRecord)
    assert json.loads(out)[0]["top1"] == record.result.top1


@pytest.mark.slow
def test_an_unreachable_server_loses_nothing(brief, cli, server):
    server.stop()
    assert_only_wandb_failed(*cli("run", *SHORT))


@pytest.mark.slow
def test_a_server_lost_mid_run_loses_nothing(brief, cli, server, monkeypatch):
    def vanish_after_the_first_run_starts(path, body):
        if server.runs:
            server.stop()
            return 502
        return None

    server.on_request = vanish_after_the_first_run_starts
    assert_only_wandb_failed(*cli("run", *SHORT))
    assert len(server.runs) == 1

    back = MockWandb()
    monkeypatch.setenv("WANDB_BASE_URL", back.url)
    assert harness.sync().runs == 2
    back.stop()


@pytest.mark.parametrize("refused", ["file_stream", "/upload/"])
def test_a_refused_upload_is_a_failure_and_is_sent_again(stored, server, refused):
    server.on_request = lambda path, body: 403 if refused in path else None
    with pytest.raises(harness.HarnessError, match="status 403"):
        harness.sync()
    server.on_request = lambda path, body: None
    assert harness.sync().runs == 4


@pytest.mark.slow
def test_a_server_that_never_answers_is_given_up_on(stored, server, monkeypatch):
    release, helpers = threading.Event(), set()
    others = set(psutil.Process().children(recursive=True))

    def hang(path, body):
        helpers.update(set(psutil.Process().children(recursive=True)) - others)
        release.wait(60)

    server.on_request = hang
    monkeypatch.setattr(publish, "PATIENCE_S", 5)
    with pytest.raises(harness.HarnessError, match="no answer within 5 s"):
        harness.sync()
    release.set()
    _, alive = psutil.wait_procs(helpers, timeout=2)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []

"""`run` on little data: reuse, the table, and what stops it."""

import json
import shutil
from pathlib import Path

import pytest

import harness
from ablations import catalogue, protocols
from harness.store.folder import Store
from harness.store.records import TrainingRecord

pytestmark = pytest.mark.usefixtures("brief")

RESULTS = Path("results/local")
SHORT = ("--epochs", 1, "--batch-size", 32, "--no-wandb")


def run(*targets, **options):
    return harness.run(*targets, **{"epochs": 1, "batch_size": 32, "wandb": False} | options)


@pytest.fixture
def no_training(monkeypatch):
    def forbid():
        monkeypatch.setattr(
            "harness.sweep.trainer.train", lambda *_, **__: pytest.fail("it trained")
        )

    return forbid


def test_only_new_work_is_done():
    first = run("convnext-step8").runs[0]
    again, second_seed = run("convnext-tiny", seeds=2).runs
    assert again == first.model_copy(update={"reused": True})
    assert (second_seed.seed, second_seed.reused) == (1, False)
    assert not run("convnext-step8", epochs=2).runs[0].reused
    assert [len(list((RESULTS / kind).iterdir())) for kind in ("cost", "speed")] == [1, 1]


def test_timing_again_does_not_train_again(no_training):
    first = run("convnext-step8").runs[0]
    shutil.rmtree(RESULTS / "speed")
    no_training()
    second = run("convnext-step8").runs[0]
    assert second.top1 == first.top1
    assert second.images_per_s != first.images_per_s


def test_the_cost_is_that_of_the_network_that_was_trained():
    (counted,) = harness.profile("convnext-step8", protocol="quick")
    (trained,) = run("convnext-step8").runs
    assert (trained.macs, trained.params) == (counted.macs, counted.params)
    assert counted.macs < 1e7
    assert counted.published is None


def test_the_table_sets_a_variant_beside_its_parent_and_the_paper(cli):
    parent = run("convnext-step7c").runs[0]
    status, out, _ = cli("run", "convnext-step8", *SHORT)
    child = run("convnext-step8").runs[0]
    rows = [line.split() for line in out.splitlines() if line.startswith("convnext-")]
    assert status == 0
    assert [row[0] for row in rows] == ["convnext-step7c", "convnext-step8"]
    assert rows[1][5] == f"{child.top1:.2f}"
    assert rows[1][-3:] == [
        f"{child.top1 - parent.top1:+.2f}",
        "81.97",
        "+0.50",
    ]
    assert not (RESULTS / "wandb").exists()


def test_a_run_that_diverges_is_stored_shown_and_fails_the_command(cli, monkeypatch):
    recipe_for = protocols.recipe_for

    def too_hot(variant, protocol, finetune):
        recipe = recipe_for(variant, protocol)
        return recipe.model_copy(update={"learning_rate": 1e30} if recipe.base == "classic" else {})

    monkeypatch.setattr(protocols, "recipe_for", too_hot)
    status, out, err = cli("run", "resnet50", "convnext-step0", *SHORT, "--json")
    bad, good = json.loads(out)
    assert (status, bad["status"], bad["top1"], good["status"]) == (1, "diverged", None, "ok")
    assert "resnet50, seed 0: diverged" in err
    status, out, _ = cli("run", "resnet50", *SHORT)
    assert status == 1
    assert "diverged" in out


@pytest.mark.parametrize("kind", ["cost", "speed", "training"])
def test_a_damaged_record_stops_the_run_before_any_training(cli, no_training, kind):
    run("convnext-step8")
    (path,) = (RESULTS / kind).iterdir()
    path.write_text("{")
    no_training()
    status, _, err = cli("run", "convnext-step0", "convnext-step8", *SHORT)
    assert status == 1
    assert f"{path} is damaged" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["convnext-stp4"], "Did you mean convnext-step4"),
        (["convnext-step4", "nonsense"], "Unknown variant 'nonsense'"),
        (["resnet50", "--seeds", 0], "seeds: must be 1 to"),
        (["resnet50", "--seeds", 10**9], "seeds: must be 1 to"),
        (["resnet50", "--epochs", 0], "epochs: Input should be greater"),
        (["resnet50", "--image-size", 8], "image_size: Input should be greater"),
        (["resnet50", "--batch-size", 1], "batch_size: Input should be greater"),
        (["resnet50", "--batch-size", 20000], "more than the"),
        (["resnet50", "--protocol", "quik"], "Did you mean quick"),
        (["resnet50", "--device", "tpu"], "Unknown device 'tpu'"),
        (["resnet50", "--device", "cuda:99"], "device"),
        (["resnet50", "--precision", "fp8"], "Unknown precision 'fp8'"),
        (["resnet50", "--results", "file"], "Cannot write to file: it is not a folder"),
        (["resnet50", "--results", "file/below"], "Cannot write to file/below"),
    ],
)
def test_a_mistake_gets_one_line_before_any_training(cli, no_training, arguments, message):
    Path("file").touch()
    no_training()
    status, out, err = cli("run", *arguments)
    assert (status, out, err.count("\n")) == (1, "", 0)
    assert message in err


def test_a_step_that_cannot_fit_in_memory_is_refused(cli):
    status, _, err = cli("bench", "convnext-step8", "--image-size", 512, "--batch-size", 65536)
    assert status == 1
    assert "A training step of convnext-step8 needs at least" in err


def test_a_run_is_reused_under_another_name(monkeypatch, no_training):
    first = run("convnext-step8").runs[0]
    twin = catalogue.variant("convnext-step8").model_copy(update={"name": "twin"})
    monkeypatch.setattr(catalogue, "select", lambda *_: [twin])
    no_training()
    assert run("twin").runs[0].top1 == first.top1
    names = [record.label.variant for record in Store(RESULTS).scan(TrainingRecord)]
    assert names == ["convnext-step8", "twin"]

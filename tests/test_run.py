"""`run` on little data: reuse, the table, and what stops it."""

import json
import shutil
from pathlib import Path

import pytest

import harness
from ablations import protocols
from harness.analysis.rows import is_chance
from tests import made_up
from tests.conftest import paint

pytestmark = pytest.mark.usefixtures("brief")

RESULTS = Path("results/local")
SHORT = ("--epochs", 1, "--batch-size", 32, "--no-wandb")


def run(*targets, **options):
    return harness.run(
        *targets, **{"epochs": 1, "batch_size": 32, "tune": False, "wandb": False} | options
    )


@pytest.fixture
def no_training(monkeypatch):
    def forbid():
        monkeypatch.setattr(
            "harness.sweep.trainer.train", lambda *_, **__: pytest.fail("it trained")
        )

    return forbid


@pytest.mark.slow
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
    assert rows[1][7] == f"{child.top1:.2f}"
    assert rows[1][-3:] == [
        f"{child.top1 - parent.top1:+.2f}",
        "81.97",
        "+0.50",
    ]
    assert not (RESULTS / "wandb").exists()


@pytest.mark.slow
def test_a_run_that_diverges_is_stored_shown_and_fails_the_command(cli, monkeypatch):
    recipe_for = protocols.recipe_for

    def too_hot(variant, protocol, finetune=False):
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
    (path,) = (RESULTS / kind).glob("*.json")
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
        (["resnet50", "--match", "flop"], "Did you mean flops"),
        (["resnet50", "--width", "0.5,0"], "width_multiplier: Input should be greater"),
        (["resnet50", "--protocol", "~nobody-at-all/x.toml"], "Cannot read ~nobody-at-all"),
        (["~nobody-at-all/x.py:build"], "Cannot read ~nobody-at-all"),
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


def test_a_row_that_has_learned_nothing_is_marked_everywhere(cli, tiny):
    paint("d", {"train/common": 72, "train/rare": 8, "val/common": 18, "val/rare": 2})
    arguments = ("run", tiny, "--data", "d", "--protocol", "quick", "--batch-size", 8, "--no-wandb")
    (row,) = json.loads(cli(*arguments, "--set", "learning_rate=0.03", "--json")[1])
    assert (row["top1"], row["balanced_top1"], row["at_chance"]) == (90, 50, True)
    files = harness.report()
    shown = [cli("runs")[1], cli("compare", "tiny.py")[1], harness.plot(out="a.svg").read_text()]
    for text in (*shown, *(path.read_text() for path in files[:3])):
        assert "always guessing" in text
    assert harness.table().at_chance.tolist() == [True]


@pytest.mark.parametrize(
    ("top1", "balanced", "majority", "expected"),
    [
        (10.0, None, 10.0, True),
        (10.8, None, 10.0, True),  # within luck on 2,000 images
        (12.0, None, 10.0, False),
        (88.0, 80.0, 90.0, True),
        (90.5, 40.0, 90.0, False),
        (90.0, 10.0, None, True),
    ],
)
def test_what_counts_as_chance(top1, balanced, majority, expected):
    row = made_up.training("resnet50", top1, label={"majority_top1": majority}).row
    assert is_chance(row, top1, balanced) is expected

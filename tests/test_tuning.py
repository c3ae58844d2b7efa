"""Each row gets its own learning rate."""

import math
import random
from pathlib import Path

import pytest

import harness
from harness.store.folder import DEFAULT_RESULTS, Store
from harness.store.records import TrainingRecord
from harness.sweep import tune

STORE = Store(DEFAULT_RESULTS)


def searched(merit, start=0):
    search, tried = tune.search(start), []
    steps = next(search)
    try:
        while True:
            tried += steps
            steps = search.send([merit(step) for step in steps])
    except StopIteration as stop:
        return stop.value, tried


def test_the_search_finds_any_peak_and_tries_no_rate_twice():
    draw = random.Random(0)
    for _ in range(200):
        peak, start = draw.uniform(-5, 5), draw.randint(-3, 3)
        found, tried = searched(lambda step, peak=peak: -((step - peak) ** 2), start)
        assert abs(found - peak) <= 0.25
        assert len(set(tried)) == len(tried) <= 4 + abs(peak - start)


def test_it_goes_down_past_rates_that_diverge_and_stops_at_its_limit():
    assert searched(lambda step: -math.inf if step > -3 else step)[0] == -3
    assert searched(lambda step: step)[0] == tune.MOST_STEPS


def run(*targets, **options):
    return harness.run(
        *targets, **{"seeds": 2, "epochs": 1, "batch_size": 32, "wandb": False} | options
    )


SCALED = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, num_classes, gain=1):
        super().__init__()
        self.gain = gain
        self.hidden = nn.Parameter(gain * 0.05 * torch.randn(192, 64))
        self.head = nn.Parameter(gain * 0.05 * torch.randn(64, num_classes))

    def forward(self, x):
        x = nn.functional.avg_pool2d(x, 4).flatten(1)
        return (x @ self.hidden / self.gain).relu() @ self.head / self.gain
"""


@pytest.mark.slow
def test_one_function_with_weights_20_times_as_large_is_not_called_worse():
    Path("net.py").write_text(SCALED)
    Path("idea.toml").write_text('[variants.large]\nparent = "net.py:Net"\nmodel.gain = 20')
    verdicts = {}
    for tuned in (False, None):
        outcome = harness.run("net.py:Net", "idea.toml", seeds=3, tune=tuned, wandb=False)
        (large,) = (entry for entry in outcome.sheets[0].entries if entry.name == "large")
        verdicts[tuned] = large.difference.verdict
    assert verdicts == {False: "worse", None: "unresolved"}
    assert 10 <= outcome.runs[-1].learning_rate / outcome.runs[0].learning_rate <= 40
    recipe, record = large.row.record.inputs.recipe, large.row.record
    assert recipe.learning_rate * recipe.weight_decay == pytest.approx(0.04 * 0.05, rel=0.01)
    assert (record.asked.recipe.learning_rate, record.asked.recipe.weight_decay) == (0.004, 0.05)
    again = harness.run("net.py:Net", "idea.toml", seeds=3, wandb=False)
    assert all(run.reused for run in again.runs)
    harness.report()
    said = f"its weight decay is {recipe.weight_decay:g}"
    assert said in Path("results/local/report/report.md").read_text(encoding="utf-8")


def test_trials_see_only_training_images_and_are_stored_like_any_run(brief, tiny, cli, caplog):
    caplog.set_level("INFO", "harness")
    first = run(tiny).runs[0]
    assert "Tuning the learning rate of 1 variant first" in caplog.text
    (row,) = STORE.contents().rows
    trials = [r for r in STORE.scan(TrainingRecord) if r.inputs.data != row.inputs.data]
    assert {trial.id for trial in trials} == {trial.run for trial in row.tuning.trials}
    assert {t.inputs.data.train_images + t.inputs.data.test_images for t in trials} == {256}
    assert (first.tuned, first.learning_rate) == (True, row.inputs.recipe.learning_rate)
    assert len(list(STORE.root.rglob("*.safetensors"))) == 2

    STORE.path(row).unlink()  # as if the command had been cut off before its choice
    assert all(again.reused for again in run(tiny).runs)
    assert len(STORE.scan(TrainingRecord)) == len(trials) + 2
    assert "Each learning rate was tuned" in cli("compare", "tiny.py")[1]
    harness.remove(tiny)
    assert STORE.contents()[:2] == ([], [])


def test_a_child_starts_from_its_stored_parents_rate(brief):
    Path("net.py").write_text(SCALED.replace("gain=1", "gain=100"))
    Path("idea.toml").write_text('[variants.child]\nparent = "net.py:Net"\nmodel.gain = 101')
    run("net.py:Net")
    rows = {row.name: row for row in run("idea.toml").sheets[0].rows}
    child, parent = rows.pop("child"), *rows.values()
    rate = parent.inputs.recipe.learning_rate
    assert rate >= 30 * parent.recipe.learning_rate
    assert all(0.1 < trial.learning_rate / rate < 4 for trial in child.record.tuning.trials[:2])


@pytest.mark.slow
def test_a_given_rate_and_the_papers_are_kept(brief, tiny):
    Path("idea.toml").write_text(
        f'[variants.given]\nparent = "{tiny}"\nrecipe.learning_rate = 0.123'
    )
    Path("own.toml").write_text('parent = "quick"\nrecipes.modern.learning_rate = 0.0456')
    free, alone = run(tiny).runs[0], run("idea.toml")
    given = alone.runs[0]
    assert alone.sheets[0].entries[0].against == tiny
    assert (free.tuned, given.tuned, given.learning_rate) == (True, False, 0.123)
    assert "0.123 given" in harness.report()[1].read_text()
    for options, rate in (({"protocol": "own.toml"}, 0.0456), ({"protocol": "paper"}, 4e-3)):
        kept = run(tiny, image_size=32, **options).runs[0]
        assert (kept.tuned, kept.learning_rate) == (False, rate)


def test_a_shared_rate_is_said_and_never_set_against_a_tuned_one(brief, tiny, cli):
    run(tiny, settings=["width=4,6"], tune=False)
    assert "shared, not tuned" in cli("compare", "tiny.py")[1]
    run(tiny, seeds=1, tune=True)
    with pytest.raises(harness.HarnessError, match="not run in one setting"):
        harness.compare(tiny, f"{tiny}[width=4]")


def test_data_too_small_to_tune_on_shares_the_rate_unless_tuning_was_asked_for(brief, tiny, caplog):
    assert not run(tiny, batch_size=256).runs[0].tuned
    assert "cannot be tuned" in caplog.text
    with pytest.raises(harness.HarnessError, match="images of a trial"):
        run(tiny, batch_size=256, tune=True)

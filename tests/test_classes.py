"""Counts by class: in a record, in `compare --by class` and in the report."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import harness
from harness.data.batches import Batch
from harness.model.runtime import choose_runtime
from harness.reporting.classes import confusion_tables
from harness.store.folder import Store
from harness.store.results import ByClass
from harness.train.evaluate import evaluate
from tests import made_up
from tests.conftest import paint

STORE = Store(Path("results/local"))
A, B = "convnext-step3b", "convnext-step4"


def test_the_counts_are_those_of_the_confusion_matrix_and_stay_small_at_1000_classes():
    random = np.random.default_rng(0)
    true, taken = np.repeat(np.arange(1000), 5), random.integers(1000, size=5000)
    taken[::2] = true[::2]
    taken[:5] = 7
    logits = nn.functional.one_hot(torch.tensor(taken), 1000).float()
    batches = map(Batch, logits.split(999), torch.tensor(true).split(999), strict=True)
    score = evaluate(nn.Identity(), batches, 1000, choose_runtime("cpu", "fp32"))
    found = score.by_class([f"n{number:08}" for number in range(1000)])
    matrix = np.zeros((1000, 1000), int)
    np.add.at(matrix, (true, taken), 1)
    assert (found.images, found.correct) == (tuple(matrix.sum(1)), tuple(matrix.diagonal()))
    np.fill_diagonal(matrix, 0)
    assert [n for *_, n in found.confusions] == sorted(matrix[matrix > 0], reverse=True)[:100]
    assert all(matrix[a, b] == n for a, b, n in found.confusions)
    assert len(found.model_dump_json(indent=1)) < 35_000


def test_a_runs_counts_agree_with_what_its_weights_predict(brief, tiny):
    counts = {"train/red": 8, "train/grey": 8, "train/gray": 8}
    paint("photos", counts | {"val/red": 3, "val/grey": 5, "val/gray": 7})
    options = {"protocol": "quick", "batch_size": 8, "kernels": "stock", "wandb": False}
    (run,) = harness.run(tiny, data="photos", **options).runs
    predicted = harness.predict(run.weights, "photos/val", code="tiny.py")
    expected = Counter((Path(each.file).parent.name, each.label) for each in predicted)
    stored = json.loads(run.record.read_text())["result"]["by_class"]
    names = stored["names"]
    found = Counter({(names[a], names[b]): n for a, b, n in stored["confusions"]})
    found.update({(name, name): n for name, n in zip(names, stored["correct"], strict=True)})
    assert found == expected


def store(name, *correct, confusions=None):
    """Stores a seed for each list of hits among 100 cats, 50 dogs and no eels."""
    for seed, hits in enumerate(correct):
        run = made_up.training(name, sum(hits) / 1.5, seed)
        errors = confusions[seed] if confusions else [(0, 1, 100 - hits[0]), (1, 0, 50 - hits[1])]
        counts = ByClass(
            names=["cat", "dog", "eel"], images=[100, 50, 0], correct=[*hits, 0], confusions=errors
        )
        result = run.record.result.model_copy(update={"by_class": counts})
        run.record = run.record.model_copy(update={"result": result})
        made_up.save(STORE, run)


def test_each_class_gets_a_paired_interval_corrected_for_the_classes(cli):
    store(A, (70, 40), (72, 44), (75, 41), (10, 10))
    store(B, (90, 39), (91, 40), (96, 42))
    dog, cat = json.loads(cli("compare", A, B, "--by", "class", "--json")[1])
    assert (cat["class"], cat["difference"], cat["verdict"]) == ("cat", 20, "better")
    assert (dog["class"], dog["images"], dog["verdict"]) == ("dog", 50, "unresolved")
    oracle = stats.ttest_rel([78, 80, 84], [80, 88, 82]).confidence_interval(1 - 0.05 / 2)
    assert (dog["interval_low"], dog["interval_high"]) == pytest.approx(oracle)
    assert dog["against_top1"] == pytest.approx(250 / 3)
    assert list(harness.compare(A, B, by="class")["class"]) == ["dog", "cat"]
    assert "+20.00" in cli("compare", A, B, "--by", "class")[1]


def test_an_interval_holds_only_differences_that_can_occur(cli):
    store(A, (70, 5), (72, 44))
    store(B, (90, 45), (91, 4))
    dog, _ = json.loads(cli("compare", A, B, "--by", "class", "--json")[1])
    assert (dog["interval_low"], dog["interval_high"], dog["verdict"]) == (-100, 100, "unresolved")


def test_one_seed_gives_no_verdict(cli):
    store(A, (70, 40))
    store(B, (90, 39))
    dog, _ = json.loads(cli("compare", "convnext", "--by", "class", "--json")[1])
    assert (dog["difference"], dog["interval_low"], dog["verdict"]) == (-2, None, None)
    assert "One seed" in cli("compare", A, B, "--by", "class")[1]


def test_older_records_get_a_message():
    made_up.save(STORE, made_up.training(A, 70.0))
    store(B, (90, 39))
    with pytest.raises(harness.HarnessError, match=f"runs of {A} were stored before .* --fresh"):
        harness.compare(A, B, by="class")
    with pytest.raises(harness.HarnessError, match="Did you mean class"):
        harness.compare(A, B, by="classes")
    (table,) = confusion_tables(harness.compare(A, B)[0], "")
    assert A in table.notes[-1]


def test_a_confusion_that_a_seed_may_have_left_out_is_not_averaged():
    listed = [[(0, 1, 20), (0, 2, 10), (1, 0, 10)], [(0, 1, 16), (1, 2, 4)]]  # 14 cats unlisted
    store(A, (70, 40), (70, 46), confusions=listed)
    (table,) = confusion_tables(harness.compare("convnext")[0], "")
    assert [[cell.text for cell in row.values()][1:] for row in table.rows] == [
        ["cat", "dog", "18.0", "18.0"],
        ["dog", "cat", "5.0", "10.0"],
        ["dog", "eel", "2.0", "4.0"],
    ]


@pytest.mark.slow
def test_the_report_has_the_commonest_confusions():
    store(A, (70, 40), (72, 44))
    page = harness.report()[0]
    assert "Commonest confusions" in page.read_text()
    assert f"| {A} | cat | dog | 29.0 | 29.0 |" in page.with_suffix(".md").read_text()

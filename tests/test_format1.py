"""What 0.2.0 stored. `reference` was its reference study, and `own` a user's model with weights."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import harness
from harness.store.folder import Store
from harness.store.records import CostRecord, SpeedRecord, TrainingRecord
from tests.test_store import leaves

FORMAT1 = Path(__file__).parent / "format1"
REFERENCE = FORMAT1 / "reference"


@pytest.mark.parametrize("folder", ["reference", "own"])
@pytest.mark.parametrize("kind", [CostRecord, SpeedRecord, TrainingRecord])
def test_records_open_whole(folder, kind):
    store = Store(FORMAT1 / folder)
    records = {record.id.removeprefix("format1-"): record for record in store.scan(kind)}
    labels = {row.label.variant: row.label for row in store.contents().rows}
    for path in (store.root / kind.FOLDER).iterdir():
        stored = json.loads(path.read_text())
        opened = records.pop(path.stem.rpartition(".")[2]).model_dump(mode="json")
        if "label" in stored:
            opened["label"] = labels[stored["label"]["variant"]].model_dump(mode="json")
            del stored["label"]["parent_definition"], stored["labelled"]
        del stored["schema_version"], stored["revision"]
        assert dict(leaves(opened)).items() >= dict(leaves(stored)).items()
    assert records == {}


def test_they_report_the_figures_that_they_did():
    before = pd.read_csv(REFERENCE / "table.csv")
    judged = ["interval_low", "interval_high", "verdict", "detectable", "seeds_needed"]
    now = pd.read_csv(harness.report(results=REFERENCE, out="out")[3])
    pd.testing.assert_frame_equal(
        now[before.columns].drop(columns=judged), before.drop(columns=judged)
    )


def test_step_0_is_better_than_resnet50_with_one_interval_in_every_view():
    views = [
        harness.table(results=REFERENCE),
        harness.table("convnext", results=REFERENCE),
        harness.table(baseline="resnet50", results=REFERENCE),
    ]
    found = {
        tuple(t.set_index("variant").loc["convnext-step0", ["interval_low", "interval_high"]])
        for t in views
    }
    for others in ([], ["swin-tiny", "convnext-step8"]):
        (sheet,) = harness.compare("resnet50", "convnext-step0", *others, results=REFERENCE)
        found.add(sheet.entries[1].difference.interval)
    ((low, high),) = found
    assert 0 < low < 9.65 < high


@pytest.fixture
def own(monkeypatch):
    shutil.copytree(FORMAT1 / "own", "own")
    monkeypatch.chdir("own")
    monkeypatch.setenv("HARNESS_CACHE", "cache")
    monkeypatch.setenv("HARNESS_CACHE_GB", "0")


def test_weights_are_found_and_score_as_they_did(own):
    (run,) = harness.runs("idea.toml:narrow", results=".")
    for _ in range(2):  # the cache's limit spares them
        assert harness.evaluate("idea.toml:narrow", weights=run.weights)[0].top1 == run.top1
    assert harness.compare("idea.toml", results=".")[0].entries[0].against == "mine.py:build"
    Path("mine.py").write_text(Path("mine.py").read_text().replace("ReLU", "Tanh"))
    with pytest.raises(harness.HarnessError, match="before an edit"):
        harness.evaluate("idea.toml:narrow", weights=run.weights)
    with pytest.raises(harness.HarnessError, match="edited since it was run"):
        harness.runs("idea.toml:narrow", results=".")


def test_they_can_be_removed(own):
    assert len(harness.remove("narrow", results=".")) == 1
    assert [run.variant for run in harness.runs(results=".")] == ["mine.py:build"]

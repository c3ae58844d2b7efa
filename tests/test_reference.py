"""The committed report and the README say what the committed records say."""

import json
import re
import statistics
from collections import defaultdict

import harness
from ablations import catalogue, protocols
from harness.store.folder import Store
from harness.store.records import TrainingRecord
from harness.sweep import plan
from tests import made_up
from tests.conftest import ROOT

REFERENCE = ROOT / "results" / "reference"


def test_the_committed_report_is_the_one_that_the_records_give(tmp_path):
    made = harness.report(results=REFERENCE, out=tmp_path / "report")
    for path in made:
        committed = REFERENCE / "report" / path.name
        if path.suffix in (".md", ".csv", ".tex"):
            assert path.read_text(encoding="utf-8") == committed.read_text(encoding="utf-8")
        elif path.suffix == ".png":
            assert committed.exists()


def test_the_readme_holds_the_records_figures():
    """Means and counts come from the JSON itself, so no code of the report stands between."""

    def read(kind):
        return [
            json.loads(path.read_text(encoding="utf-8")) for path in (REFERENCE / kind).iterdir()
        ]

    scores, labels, networks = defaultdict(list), {}, {}
    for run in read("training"):
        name = run["label"]["variant"]
        if run["inputs"]["conditions"]["name"] == "quick":
            scores[name].append(run["result"]["epochs"][-1]["top1"])
            labels[name], networks[name] = run["label"], run["inputs"]["network"]
    table = harness.table(results=REFERENCE, protocol="quick").fillna({"verdict": ""})
    expected = []
    for name, verdict in zip(table.variant, table.verdict, strict=True):
        (cost,) = (
            record["result"] for record in read("cost") if record["inputs"] == networks[name]
        )
        assert len(scores[name]) == 3
        top1 = f"{statistics.mean(scores[name]):.2f} ± {statistics.stdev(scores[name]):.2f}"
        paper = f"{labels[name]['published'][0]['top1']:.2f}"
        counts = [f"{cost[figure] / 1e6:.2f}" for figure in ("params", "macs")]
        expected.append([f"`{name}`", labels[name]["title"], *counts, top1, verdict, paper])
    rows = re.findall(
        r"^\| (`.*) \|$", (ROOT / "README.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert [[cell.strip() for cell in row.split("|")] for row in rows] == expected
    assert len(expected) == 16


def test_the_records_are_of_todays_variants_and_recipes():
    quick = protocols.protocol("quick")
    for run in Store(REFERENCE).scan(TrainingRecord):
        if run.inputs.conditions.name == "quick":
            variant, asked = catalogue.variant(run.label.variant), run.inputs
            today = plan.training_inputs(variant, quick, made_up.DATA, asked.precision, asked.seed)
            assert (run.revision, asked) == (TrainingRecord.REVISION, today)

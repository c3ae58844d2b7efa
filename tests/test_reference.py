"""The committed report and the README say what the committed records say."""

import json
import re
import statistics

import pytest

import harness
from ablations import catalogue, protocols
from harness.store.folder import Store
from harness.sweep import plan
from harness.sweep.work import Work
from harness.train.view import view_for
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
            json.loads(path.read_text(encoding="utf-8"))
            for path in (REFERENCE / kind).glob("*.json")
        ]

    table = harness.table(results=REFERENCE).fillna({"verdict": ""})
    rows_by_name, runs = {row["label"]["variant"]: row for row in read("rows")}, read("training")
    expected = []
    for name, verdict in zip(table.variant, table.verdict, strict=True):
        row = rows_by_name[name]
        own = (run for run in runs if run["inputs"] | {"seed": 0} == row["inputs"])
        scores = [run["result"]["epochs"][-1]["top1"] for run in own]
        assert len(scores) == 3
        top1 = f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}"
        paper = f"{row['label']['published'][0]['top1']:.2f}"
        counts = [f"{row['cost'][figure] / 1e6:.2f}" for figure in ("params", "macs")]
        rate = f"{row['inputs']['recipe']['learning_rate']:g}"
        expected.append([f"`{name}`", row["label"]["title"], *counts, rate, top1, verdict, paper])
    rows = re.findall(
        r"^\| (`.*) \|$", (ROOT / "README.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert [[cell.strip() for cell in row.split("|")] for row in rows] == expected
    assert len(expected) == 16


@pytest.mark.slow
def test_the_records_are_of_todays_variants_recipes_and_code(tmp_path):
    """A change that moves no probe leaves every stored run in use."""
    quick, work = protocols.protocol("quick"), Work(Store(tmp_path), progress=False)
    rows = Store(REFERENCE).contents().rows
    for row in rows:
        variant = catalogue.variant(row.label.variant)
        today = plan.training_inputs(variant, quick, made_up.DATA, row.inputs.precision, 0)
        assert row.asked == today
        assert work.training_probe(today, made_up.DATA, view_for(today, None)).agrees(row.probe)
        assert work.cost(today.network)[0] == row.cost
    assert len(rows) == 16

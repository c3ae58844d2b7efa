import csv
import itertools
import random
from pathlib import Path

import pytest

import harness
from harness.reporting import labels, table, wording
from harness.reporting.comparison import comparisons
from harness.store import Store
from tests import made_up
from tests.made_up import speed, training

STORE = Store(Path("results/local"))


def test_settings_are_never_pooled():
    runs = [
        training("convnext-step4", 80),
        training("convnext-step4", 90, epochs=9, minute=2),
        training("convnext-step4", 70, precision="bf16", minute=1),
    ]
    assert [each.rows[0].top1 for each in comparisons(runs, [], [])] == [90, 70, 80]


def test_an_edited_variant_is_not_pooled_with_its_earlier_self():
    old = training("convnext-step4", 60, recipe={"learning_rate": 1.0})
    (found,) = comparisons([old, training("convnext-step4", 80, seed=1, minute=1)], [], [])
    assert [(r.name, r.top1) for r in found.rows] == [
        ("convnext-step4", 80),
        ("convnext-step4~1", 60),
    ]


def test_a_gain_is_paired_by_seed_and_leaves_out_what_diverged():
    runs = [training("convnext-step3b", top1, seed) for seed, top1 in enumerate([70, 80, 10])]
    runs += [training("convnext-step4", top1, seed) for seed, top1 in enumerate([71, 83, None])]
    (found,) = comparisons(runs + runs, [], [])
    row = table.values(found, found.rows[1])
    assert (row["top1"], row["seeds"], row["diverged"], row["top1_vs_parent"]) == (77, 2, 1, 2)
    assert row["top1_std"] == pytest.approx(72**0.5)


def test_throughput_comes_from_one_bench():
    a, b = training("convnext-step3b", 70), training("convnext-step4", 80)
    speeds = [
        speed(a, 10),
        speed(b, 20, cpu="Other", minute=1),
        speed(a, 30, batch_size=8, minute=2),
    ]
    (found,) = comparisons([a, b], [], speeds)
    rows = [table.values(found, row) for row in found.rows]
    assert [row["images_per_s"] for row in rows] == [None, 20]
    assert [row["train_images_per_s"] for row in rows] == [None, None]  # trained elsewhere
    assert found.bench.machine.cpu == "Other"


def test_caveats_mark_another_recipe_noise_and_a_change_that_cannot_act():
    runs = [training(name, 80) for name in ("resnet50", "convnext-step5b")]
    (found,) = comparisons(runs, [], [speed(runs[0], other_load=0.5)])
    text = " ".join(wording.caveats(found))
    assert [row["Variant"] for row in table.cells(found)] == [
        "resnet50*",
        "convnext-step5b",
    ]
    for words in (
        "classic recipe",
        "noisy while timing resnet50",
        "7 of 18 blocks",
        "no conclusion",
    ):
        assert words in text


def test_a_report_has_a_row_for_each_measured_variant():
    runs = [training("convnext-step4", top1, seed) for seed, top1 in enumerate([80, 81])]
    made_up.fill(STORE, *runs, training("resnet50", None), training("resnet200", 60))
    written = {path.name: path for path in harness.report("convnext", out="out")}
    rows = list(csv.DictReader(written["table.csv"].read_text().splitlines()))
    assert [(row["variant"], row["top1"], row["seeds"], row["macs"]) for row in rows] == [
        ("resnet50", "", "0", "5200000"),
        ("convnext-step4", "80.5", "2", "5100000"),
    ]
    for name in ("report.md", "report.html"):
        assert "80.50 ± 0.71" in written[name].read_text()
        assert "diverged" in written[name].read_text()
    assert written["accuracy-vs-flops.png"].read_bytes().startswith(b"\x89PNG")


def test_users_text_stays_text():
    title = "=1+1 <script>alert(1)</script> | *é*"
    made_up.fill(STORE, training("convnext-step4", 80, label={"title": title, "variant": "<b>x"}))
    written = {path.name: path for path in harness.report()}
    page = written["report.html"].read_text()
    assert "<script>" not in page
    assert "<b>" not in page
    assert r"\<script\>alert(1)\</script\> \| \*é\*" in written["report.md"].read_text()
    assert (
        next(csv.DictReader(written["table.csv"].read_text().splitlines()))["title"] == f"'{title}"
    )


@pytest.mark.parametrize(
    ("x", "name", "start"),
    [
        ("flops", "a.png", b"\x89PNG"),
        ("params", "a.svg", b"<svg"),
        ("throughput", "a.PDF", b"%PDF"),
        ("flops", "a.html", b"<!DOCTYPE html>"),
    ],
)
def test_a_plot_takes_its_format_from_the_suffix(x, name, start):
    made_up.fill(STORE, training("convnext-step4", 80))
    assert harness.plot(x=x, out=name).read_bytes().lstrip().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plot", "--x", "flop"], "Did you mean flops"),
        (["plot", "--out", "a.gif"], "png, svg, pdf"),
        (["report", "convnex"], "Did you mean convnext"),
        (["report", "convnext-base"], "harness run convnext-base"),
        (["report", "--results", "elsewhere"], "harness run convnext-step4"),
    ],
)
def test_a_view_that_cannot_be_made_says_why(cli, arguments, message):
    made_up.fill(STORE, training("convnext-step4", 80))
    status, _, err = cli(*arguments)
    assert status == 1
    assert message in err


@pytest.mark.parametrize("seed", range(10))
def test_labels_in_a_crowd_neither_overlap_nor_leave_the_plot(seed):
    draw = random.Random(seed)
    points = [(draw.gauss(400, 15), draw.uniform(20, 320)) for _ in range(25)]
    boxes = labels.place(points, ["convnext-step7a"] * 25, 11, (520, 340))
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(0 <= b.left < b.right <= 520 and 0 <= b.bottom < b.top <= 340 for b in boxes)

"""Tables, findings and files, from records with made-up results."""

import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import harness
from harness.store.folder import Store
from tests import made_up
from tests.made_up import seeds, speed, training

STORE = Store(Path("results/local"))
HOSTILE = "=1+1 </script><script>alert(1)</script> | *é* 50% & $x_1^2$ \\input{a} ~ « þ 猫 {#"


def rows(**options):
    return harness.table(**options).to_dict("records")


def test_settings_are_never_pooled_and_can_be_picked():
    other_data = training(
        "convnext-step4", 60, minute=3, label={"data": "photos"}, data={"fingerprint": "abc"}
    )
    made_up.fill(
        STORE,
        training("convnext-step4", 80),
        training("convnext-step4", 70, precision="bf16", minute=1),
        training("convnext-step4", 90, protocol="cifar", minute=2),
        other_data,
    )
    assert [row["top1"] for row in rows()] == [60, 90, 70, 80]
    assert [row["top1"] for row in rows(protocol="cifar")] == [90]
    assert [row["top1"] for row in rows(data="some/where/photos")] == [60]


def test_an_edited_variant_is_not_pooled_with_its_earlier_self():
    old = training("convnext-step4", 60, recipe={"learning_rate": 1.0})
    made_up.fill(STORE, old, training("convnext-step4", 80, seed=1, minute=1))
    assert [(row["variant"], row["top1"]) for row in rows()] == [
        ("convnext-step4", 80),
        ("convnext-step4~1", 60),
    ]


def test_a_difference_is_paired_by_seed_and_leaves_out_what_diverged():
    made_up.fill(
        STORE, *seeds("convnext-step3b", 70, 80, 10), *seeds("convnext-step4", 71, 83, None)
    )
    for path in list((STORE.root / "training").iterdir()):
        shutil.copy(path, path.with_stem(f"{path.stem} copy"))
    row = rows()[1]
    assert (row["top1"], row["seeds"], row["diverged"], row["difference"]) == (77, 2, 1, 2)
    assert row["top1_std"] == pytest.approx(72**0.5)


def test_one_network_under_two_names_lends_its_spread_once():
    made_up.fill(STORE, *seeds("convnext-step7c", 80, 81, 83), *seeds("convnext-step8", 82, 82, 83))
    before = harness.compare("convnext-step7c", "convnext-step8")[0].entries[1].difference
    made_up.fill(STORE, *seeds("convnext-no-separate-downsampling", 80, 81, 83))
    (sheet,) = harness.compare(
        "convnext-step7c", "convnext-step8", "convnext-no-separate-downsampling"
    )
    assert sheet.entries[1].difference == before
    assert sheet.entries[2].difference is None


def test_throughput_of_two_machines_stays_apart():
    a, b = training("convnext-step3b", 70), training("convnext-step4", 80)
    made_up.save(STORE, a, b)
    for record in (
        speed(a, 10),
        speed(b, 20, cpu="Other", minute=1),
        speed(a, 30, batch_size=8, minute=2),
    ):
        STORE.save(record)
    table = harness.table()
    assert table["images_per_s"].fillna(0).tolist() == [0, 20]
    assert table["train_images_per_s"].isna().all()  # trained elsewhere
    assert harness.plot(x="throughput", out="a.svg").read_text().count("Timed on") == 3
    assert harness.report()[1].read_text().count("### Speed on") == 3


def test_caveats_mark_another_recipe_noise_and_a_change_that_cannot_act():
    runs = [training(name, 80) for name in ("resnet50", "convnext-step5b")]
    made_up.fill(STORE, *runs)
    STORE.save(speed(runs[0], other_load=0.5))
    text = harness.report()[1].read_text()
    for words in (r"resnet50\*", "classic recipe", "noisy while timing resnet50", "7 of 18 blocks"):
        assert words in text


def roadmap(protocol):
    made_up.fill(
        STORE,
        *seeds("convnext-step1", 80.0, 80.1, 80.3, protocol=protocol),
        *seeds("convnext-step2", 78.0, 78.2, 78.1, protocol=protocol),  # the paper gains here
        *seeds("convnext-step3a", 75.1, 75.1, 75.2, protocol=protocol),
        *seeds("convnext-step3b", 75.2, 75.3, 75.3, protocol=protocol),
    )


def test_findings_say_what_holds_reverses_and_is_open():
    roadmap("cifar")
    table = harness.table()
    assert table["verdict"].tolist()[1:] == ["worse", "worse", "unresolved"]
    assert table["paper_step"].tolist()[1:] == ["reverses", "holds", "unresolved"]
    text = harness.report()[1].read_text()
    for words in (
        "2 of 3 published steps",
        "reverses, beyond seed noise: convnext-step2 (-2.03; paper +0.15).",
        "holds, beyond seed noise: convnext-step3a (",
        "unresolved here: convnext-step3b (",
        "is +0.20 for the order of the 4 rows (Spearman)",
        "one test set",
        "seeds.",
    ):
        assert words in text


def test_quick_draws_no_conclusion_about_the_paper():
    roadmap("quick")
    assert harness.table()["paper_step"].isna().all()
    assert not {"Spearman", "Pearson", "reverses"} & set(
        re.findall(r"\w+", harness.report()[1].read_text())
    )


def test_compare_sets_the_others_against_the_first(cli):
    roadmap("quick")
    status, out, _ = cli("compare", "convnext-step3", "convnext-step1")
    assert status == 0
    for words in (
        "convnext-step3b → convnext-step1",
        "model.depthwise: true → false",
        "+4.87",
        "better",
        "over 4 variants",
    ):
        assert words in out
    base, other = json.loads(cli("compare", "convnext-step3", "convnext-step1", "--json")[1])
    assert (base["difference"], other["against"]) == (None, "convnext-step3b")
    assert other["interval_low"] < other["difference"] < other["interval_high"]
    assert {row["against"] for row in rows(baseline="convnext-step2")[2:]} == {"convnext-step2"}


def test_a_report_has_its_files_and_the_csv_is_the_data_frame():
    made_up.fill(
        STORE,
        *seeds("convnext-step4", 80, 81),
        training("resnet50", None),
        training("resnet200", 60),
    )
    written = {path.name: path for path in harness.report("convnext", out="out")}
    table = pd.read_csv(written["table.csv"])
    assert table[["variant", "seeds", "macs"]].to_numpy().tolist() == [
        ["resnet50", 0, 5200000],
        ["convnext-step4", 2, 5100000],
    ]
    assert list(table) == list(harness.table("convnext"))
    assert table["top1"].fillna(0).tolist() == [0, 80.5]
    for name in ("report.md", "report.html", "table.tex"):
        assert "80.50" in written[name].read_text()
        assert "diverged" in written[name].read_text()
    assert written["accuracy-vs-flops.png"].read_bytes().startswith(b"\x89PNG")
    assert written["curves.pdf"].read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_a_damaged_record_is_named_and_the_rest_are_reported_without_torch():
    roadmap("quick")
    damaged = harness.runs("convnext-step1")[0].record
    damaged.write_text("{")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "harness", "report"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0
    assert f"{damaged} is damaged" in done.stderr
    assert "torch" not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert pd.read_csv(STORE.root / "report/table.csv")["seeds"].tolist() == [2, 3, 3, 3]


def test_the_published_report_needs_no_runs_and_says_whose_figures_they_are():
    Path("mine.toml").write_text(
        '[variants.a]\nparent = "vit-tiny"\nmodel.depth = 1\n'
        'published = [{top1 = 50, source = "A"}]\n'
        '[variants.b]\nparent = "a"\nmodel.depth = 2\npublished = [{top1 = 60, source = "B"}]\n'
        '[variants.c]\nparent = "a"\npublished = [{top1 = 99, ema = true, source = "C"}]'
    )
    table = harness.table("mine.toml", published=True)
    assert table["paper_top1"].tolist() == [50, 60]
    assert "top1" not in table
    assert harness.table("mine.toml", published=True, rows="b").paper_difference.tolist() == [10]
    assert table["macs"].tolist() == [
        row.macs for row in harness.profile("mine.toml:a", "mine.toml:b")
    ]
    assert (
        "Accuracies are the papers' (A, B)"
        in harness.report("mine.toml", published=True)[1].read_text()
    )


@pytest.mark.slow
def test_the_reports_command_reproduces_its_runs(brief, tiny, cli):
    harness.run(tiny, settings=["width=4,6"], seeds=2, epochs=1, batch_size=32, wandb=False)
    (sheet,) = harness.compare("tiny.py:build[width=4]", "tiny.py:build[width=6]")
    assert len(sheet.commands) == 1
    for command in sheet.commands:
        again = json.loads(cli(*shlex.split(command)[1:], "--json", "--no-wandb")[1])
        assert [row["reused"] for row in again] == [True] * 4


@pytest.fixture
def hostile():
    names = {"title": HOSTILE, "data": HOSTILE, "variant": "[<b>x_1"}
    made_up.fill(
        STORE,
        *seeds("convnext-step3b", 70, 71, label={"data": HOSTILE}),
        *seeds("convnext-step4", 80, 82, label=names),
    )
    return {path.name: path for path in harness.report()}


def test_users_text_stays_text(hostile):
    assert "<script>alert" not in hostile["report.html"].read_text()
    assert "<b>x" not in hostile["report.html"].read_text()
    assert r"\<script\>alert(1)\</script\> \| \*é\*" in hostile["report.md"].read_text()
    assert (
        list(csv.DictReader(hostile["table.csv"].read_text().splitlines()))[1]["title"]
        == f"'{HOSTILE}"
    )


@pytest.mark.parametrize(
    ("options", "name", "start"),
    [
        ({"x": "params"}, "a.png", b"\x89PNG"),
        ({"kind": "steps"}, "a.svg", b"<svg"),
        ({"kind": "differences"}, "a.PDF", b"%PDF"),
        ({"kind": "curves"}, "a.html", b"<!doctype html>"),
    ],
)
def test_a_plot_takes_its_format_from_the_suffix(options, name, start):
    roadmap("quick")
    assert harness.plot(out=name, **options).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plot", "--x", "flop"], "Did you mean flops"),
        (["plot", "--out", "a.gif"], "png, svg, pdf"),
        (["plot", "--kind", "differences"], "two seeds or more"),
        (["report", "convnex"], "Did you mean convnext"),
        (["report", "convnext-base"], "harness run convnext-base"),
        (["report", "--results", "elsewhere"], "harness run convnext-step4"),
        (["report", "--protocol", "small"], "The choices are: cifar, quick"),
        (["compare", "convnext-step4"], "takes two variants"),
        (["compare", "convnext-step4", "swin-tiny"], "Unknown variant among the stored runs"),
        (["compare", "convnext-step4", "cvt-13"], "not run in one setting"),
    ],
)
def test_a_view_that_cannot_be_made_says_why(cli, arguments, message):
    made_up.fill(STORE, training("convnext-step4", 80), training("cvt-13", 80, protocol="cifar"))
    status, _, err = cli(*arguments)
    assert status == 1
    assert message in err


@pytest.mark.slow
def test_an_edit_and_its_undoing_pair_each_child_with_its_own_parent(brief, tiny):
    def run(width, target="a.toml", title="A"):
        Path("a.toml").write_text(
            f'[variants.base]\nparent = "{tiny}"\ntitle = "{title}"\nmodel.width = {width}\n'
            '[variants.child]\nparent = "base"\nmodel.dropout = 0.5'
        )
        harness.run(target, epochs=1, batch_size=32, wandb=False)
        return harness.table("a.toml").set_index("variant")

    first = run(4)
    edited = run(16, "a.toml:base")
    assert edited.loc["child~1", "against"] == "base~1"
    assert edited.loc["child~1", "difference"] == first.loc["child", "difference"]
    undone = run(4)
    assert (undone.loc["base", "params"], undone.loc["child", "against"]) == (
        first.loc["base", "params"],
        "base",
    )
    files = {path: path.read_bytes() for path in STORE.root.glob("*/*.json")}
    run(4)
    assert {path: path.read_bytes() for path in STORE.root.glob("*/*.json")} == files
    assert run(4, title="B").loc["base", "title"] == "B"


def test_two_studies_may_use_one_name():
    for study, parent, top1 in (("s1", "convnext-tiny", 80), ("s2", "swin-tiny", 70)):
        Path(f"{study}.toml").write_text(
            f'[variants.base]\nparent = "{parent}"\n'
            f'[variants.{study}k]\nparent = "base"\nmodel.width = 48'
        )
        made_up.fill(
            STORE,
            training(f"{study}.toml:base", top1),
            training(f"{study}.toml:{study}k", top1 + 1),
        )
    assert [(row["variant"], row["difference"]) for row in rows()][1::2] == [("s1k", 1), ("s2k", 1)]
    assert harness.compare("s1.toml:base", "s1k")[0].entries[1].difference.mean == 1


def test_an_edited_protocol_is_another_setting_and_a_child_of_quick_is_a_first_look():
    for name, rate in (("convnext-step5a", 1e-3), ("convnext-step5b", 1e-4)):
        Path("p.toml").write_text(f'parent = "quick"\nrecipes.modern.learning_rate = {rate}')
        made_up.fill(STORE, training(name, 80, protocol="p.toml"))
    one, other = harness.compare("convnext")
    assert one.heading != other.heading
    assert not one.speaks_to_papers


def test_rows_that_came_out_identical_are_one_piece_of_evidence():
    for decay in (0, 0.5, 0.9):
        for name, scores in (("convnext-step3b", (70, 75, 71)), ("convnext-step4", (80, 81, 83))):
            options = {"recipe": {"ema_decay": decay}, "label": {"variant": f"{name}-{decay}"}}
            made_up.fill(STORE, *seeds(name, *scores, **options))
    assert (
        harness.compare("convnext-step3b-0", "convnext-step4-0")[0].entries[1].pool.comparisons == 1
    )


def test_a_new_report_takes_away_the_old_ones_figures_and_nothing_else():
    roadmap("quick")
    made_up.fill(STORE, training("cvt-13", 80))
    harness.report("convnext", out="out")
    Path("out/steps-9.png").touch()
    written = harness.report("cvt", out="out")
    assert set(Path("out").iterdir()) == {*written, Path("out/steps-9.png")}

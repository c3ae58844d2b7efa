"""What reviewers ask: is it only bigger, do the changes interact, does it hold at another scale?"""

import json
import random
import shlex
from pathlib import Path

import pytest

import harness
from ablations import catalogue
from harness.store.folder import DEFAULT_RESULTS, Store
from tests import made_up
from tests.conftest import TINY_MODEL, paint

STORE = Store(DEFAULT_RESULTS)


@pytest.mark.parametrize(
    ("cost", "key", "targets"),
    [
        ("flops", "macs", ["resnet50", "swin-tiny", "cvt-13"]),
        ("params", "params", ["resnet50", "vit-tiny"]),
    ],
)
def test_rows_without_a_parent_are_resized_to_the_first(cost, key, targets):
    first, *others = harness.profile(*targets, protocol="quick", match=cost)
    assert (first.variant, others[0].variant) == ("resnet50", f"{targets[1]}[match={cost}]")
    for row in others:
        assert getattr(row, key) == pytest.approx(getattr(first, key), rel=0.02)
    assert any("Resized to match" in note for row in others for note in row.notes)


def test_a_step_is_resized_to_its_parent():
    (parent,) = harness.profile("convnext-step2", protocol="quick")
    (step,) = harness.profile("convnext-step3a", protocol="quick", match="flops")
    assert step.macs == pytest.approx(parent.macs, rel=0.02)
    assert step.published is None


def test_a_users_model_is_resized_trained_and_reproduced(brief, cli):
    deeper = "*[nn.Conv2d(width, width, 1) for _ in range(depth)], nn.ReLU()"
    Path("net.py").write_text(
        TINY_MODEL.replace("width=8", "width=80, depth=0").replace("nn.ReLU()", deeper)
    )
    Path("idea.toml").write_text('[variants.deep]\nparent = "net.py:build"\nmodel.depth = 1')
    outcome = harness.run("net.py:build", "idea.toml", match="flops", epochs=1, wandb=False)
    base, deep = outcome.runs
    assert deep.macs == pytest.approx(base.macs, rel=0.02)
    assert harness.table().set_index("variant").against["deep[match=flops]"] == "net.py:build"
    for command in outcome.sheets[0].commands:
        assert all(
            r["reused"]
            for r in json.loads(cli(*shlex.split(command)[1:], "--json", "--no-wandb")[1])
        )


def test_a_row_that_cannot_be_matched_says_why(tiny):
    Path("fixed.py").write_text(TINY_MODEL.replace("width", "size").replace("=8", "=3"))
    with pytest.raises(harness.HarnessError, match=r"fixed.py:build: It is -62.5% .* no width"):
        harness.profile(tiny, "fixed.py:build", match="flops", protocol="quick")
    Path("coarse.py").write_text(TINY_MODEL.replace("width, 4, 4", "width, 8, 3"))
    with pytest.raises(harness.HarnessError, match="No width brings it within 2%"):
        harness.profile(tiny, "coarse.py:build", match="flops", protocol="quick")


def grid(skip=()):
    """A 7x7 kernel is worth 2 points, and 3 more with BatchNorm. The activation does nothing."""
    draw, settings = (
        random.Random(0),
        ["kernel_size=3,7", "norm=layer,batch", "activation=gelu,relu"],
    )
    for number, variant in enumerate(catalogue.select(["convnext-tiny"], settings)):
        large, batch = variant.model.kernel_size == 7, variant.model.norm == "batch"
        level = 80 + 2 * large + 3 * (large - 0.5) * (batch - 0.5)
        if number not in skip:
            made_up.fill(
                STORE,
                *made_up.seeds(variant, *(draw.gauss(level + seed, 0.2) for seed in range(3))),
            )


def test_effects_finds_what_was_planted_and_nothing_else(cli):
    grid()
    terms = json.loads(cli("effects", "--json")[1])
    found = {row["term"]: row for row in terms if row["verdict"] != "unresolved"}
    assert (len(terms), list(found)) == (6, ["kernel_size=7", "kernel_size=7 × norm=batch"])
    for row, planted in zip(found.values(), (2, 3), strict=True):
        assert row["interval_low"] < planted < row["interval_high"]
    assert harness.effects("convnext-tiny").effect.tolist() == [row["effect"] for row in terms]
    assert harness.table()["model.norm"].tolist() == ["layer", "layer", "batch", "batch"] * 2
    text = harness.report()[1].read_text()
    assert r"| Variant | activation | kernel\_size | norm |" in text
    assert r"kernel\_size=7 × norm=batch" in text


@pytest.mark.parametrize("levels", [3, 5, 6, 7, 10])
def test_a_factor_that_changes_no_run_has_an_effect_of_exactly_zero(levels):
    decays = ",".join(f"0.{n}1" for n in range(levels))
    for variant in catalogue.select(["resnet50"], ["flip=true,false", f"weight_decay={decays}"]):
        made_up.fill(STORE, *made_up.seeds(variant, 80.0, 81.0))
    assert set(harness.effects().effect) == {0}


def test_a_grid_with_a_hole_is_cut_to_a_whole_one_and_says_so(cli):
    assert "Run one" in cli("effects", "--results", Path(__file__).parent / "format1/own")[2]
    grid(skip=[7])
    status, out, _ = cli("effects")
    assert (status, len(harness.effects())) == (0, 3)
    assert "leaves out convnext-step8[" in out


@pytest.mark.slow
def test_an_effect_has_one_interval_and_never_spans_an_edit(brief, tiny):
    def run(widths):
        options = {"seeds": 2, "tune": False, "epochs": 1, "batch_size": 64, "wandb": False}
        return harness.run(tiny, settings=[f"width={widths}"], **options).sheets[0].grids[0]

    assert run("2,4,16").effects[0].difference == run("2,4").effects[0].difference
    Path("tiny.py").write_text(TINY_MODEL.replace("ReLU", "Sigmoid"))
    run("2,4")
    assert harness.effects().term.tolist() == ["width=4"]
    assert f"{tiny}[width=16]~1" in harness.table().variant.tolist()


def test_an_interval_is_the_same_in_run_and_in_every_view_whatever_else_is_stored(brief, tiny):
    Path("idea.toml").write_text(
        "".join(f'[variants.w{n}]\nparent = "{tiny}"\nmodel.width = {n}\n' for n in (2, 4, 16))
    )
    options = {"seeds": 3, "tune": False, "epochs": 1, "batch_size": 64, "wandb": False}
    harness.run(tiny, "idea.toml", **options)

    def intervals():
        sheets = [
            *harness.run("idea.toml:w4", **options).sheets,
            *harness.compare(tiny, "w4"),
            *harness.compare("idea.toml"),
        ]
        row = harness.table().set_index("variant").loc["w4"]
        found = {e.difference.interval for sheet in sheets for e in sheet.entries if e.name == "w4"}
        return found | {(row.interval_low, row.interval_high)}

    (before,) = intervals()
    harness.run(tiny, settings=["width=3,5"], **options)
    assert intervals() == {before}


def test_lists_make_a_setting_each(brief, tiny, cli, little_npz):
    paint("d", {"red": 10, "blue": 10})
    lists = ("--epochs", "1,2", "--width", "0.5", "--data", little_npz, "--data", "d")
    status, out, _ = cli(
        "run", tiny, *lists, "--protocol", "quick", "--batch-size", 16, "--no-wandb", "--json"
    )
    assert status == 0
    assert [(row["data"], row["epochs"], row["width_multiplier"]) for row in json.loads(out)] == [
        (data, epochs, 0.5) for data in ("little.npz", "d") for epochs in (1, 2)
    ]
    assert cli("run", tiny, "--epochs", "1,many")[0] == 2


def test_the_report_says_which_steps_keep_their_sign():
    levels = {32: (70, 75, 72, 72.1), 64: (80, 84, 88, 87.9)}
    draw, names = (
        random.Random(0),
        ["convnext-step5b", "convnext-step6", "convnext-step7a", "convnext-step7b"],
    )
    for size, means in levels.items():
        for name, mean in zip(names, means, strict=True):
            noise = draw.sample([-0.2, 0, 0.2], 3)
            made_up.fill(STORE, *made_up.seeds(name, *(mean + n for n in noise), image_size=size))
    written = {path.name: path for path in harness.report()}
    text = written["report.md"].read_text()
    for words in (
        "| Variant | 32 px | 64 px | Sign |",
        "beyond seed noise in every setting: convnext-step6.",
        "Reverse beyond seed noise: convnext-step7a.",
        "within seed noise: convnext-step7b.",
    ):
        assert words in text
    assert "settings.pdf" in written
    assert ">64 px<" in harness.plot(kind="settings", out="a.svg").read_text()

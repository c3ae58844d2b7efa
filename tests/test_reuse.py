"""A stored result is reused exactly when it is the same experiment, and never changes."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

import harness
from ablations import catalogue, protocols
from ablations.models import convnet
from ablations.user_code import syntax_digest
from harness import HarnessError
from harness.core.files import cache_folder
from harness.core.network import Network
from harness.measure.probe import probe_network
from harness.train import loop
from tests.conftest import TINY_MODEL, paint

pytestmark = pytest.mark.usefixtures("brief")

RESULTS = Path("results/local")
SMALL = ["depths=[1,1]", "width=32"]


def run(*targets, **options):
    usual = {"epochs": 1, "batch_size": 64, "tune": False, "kernels": "stock", "wandb": False}
    return harness.run(*targets, **usual | options).runs


def study(text, name="idea.toml"):
    entries = (
        f'[variants.{n}]\nparent = "{parent}"\n{line}\n' for n, (parent, line) in text.items()
    )
    Path(name).write_text("".join(entries))
    return name


def measurements():
    return {path: path.read_bytes() for path in RESULTS.glob("training/*.*")}


def test_an_edit_to_a_built_in_model_measures_again_and_a_refactoring_does_not(monkeypatch):
    def branch(block, x):
        return block.drop_path(block.scale(block.branch(x)))

    (first,) = run("convnext-step8", settings=SMALL)
    monkeypatch.setattr(convnet.Block, "forward", lambda b, x: b.act(branch(b, x) + b.shortcut(x)))
    assert run("convnext-step8", settings=SMALL)[0].reused
    monkeypatch.setattr(convnet.Block, "forward", lambda b, x: b.act(b.shortcut(x) - branch(b, x)))
    (edited,) = run("convnext-step8", settings=SMALL)
    assert not edited.reused
    assert edited.images_per_s != first.images_per_s
    assert harness.table().top1.tolist() == [edited.top1, first.top1]
    with pytest.raises(HarnessError, match="before an edit"):
        harness.evaluate("convnext-step8", settings=SMALL, weights=first.weights)


def test_an_edit_to_the_training_code_measures_again(tiny, monkeypatch):
    run(tiny)
    rate = loop.learning_rate
    monkeypatch.setattr(loop, "learning_rate", lambda *arguments: rate(*arguments) / 2)
    assert not run(tiny)[0].reused


def test_a_helper_counts_by_its_code_wherever_it_lies(monkeypatch):
    for folder in ("models", "elsewhere"):
        Path(folder).mkdir()
    monkeypatch.syspath_prepend("elsewhere")
    Path("models/__init__.py").touch()
    Path("models/sizes.py").write_text("WIDTH = 2\n")
    Path("elsewhere/far.py").write_text("FACTOR = 1\n")
    imports = (
        "import importlib\nfrom models.sizes import WIDTH\nfar = importlib.import_module('far')"
    )
    Path("models/net.py").write_text(
        imports + TINY_MODEL.replace("width=8", "width=WIDTH * far.FACTOR")
    )
    (first,) = run("models/net.py:build")
    for file in ("models/sizes.py", "models/net.py"):
        Path(file).write_text(f'"""New words."""\n# and more\n\n{Path(file).read_text()}')
    Path("models/net.py").rename("models/renamed.py")
    assert run("models/renamed.py:build")[0].reused
    assert harness.evaluate("models/renamed.py:build", weights=first.weights)[0].top1 == first.top1
    found = [first]
    for file, text in {"models/sizes.py": "WIDTH = 4", "elsewhere/far.py": "FACTOR = 3"}.items():
        Path(file).write_text(text)
        found += run("models/renamed.py:build")
    assert [(each.reused, each.macs // (first.macs // 2)) for each in found[1:]] == [
        (False, 4),
        (False, 12),
    ]


def test_a_file_that_the_model_opens_counts_too():
    Path("net.py").write_text(TINY_MODEL.replace("nn.ReLU()", "getattr(nn, open('act').read())()"))
    reused = []
    for activation in ("ReLU", "SiLU", "ReLU"):
        Path("act").write_text(activation)
        reused.append(run("net.py:build")[0].reused)
    assert reused == [False, False, True]


def test_syntax_ignores_only_what_cannot_act():
    base = "def f(x, y=0):\n    return x + 1\n"
    assert syntax_digest(base) == syntax_digest('def f(x,y = 0):\n  "Doc."\n  return (x+1)  # one')
    edits = [("1", "1.0"), ("1", "True"), ("0", "None"), ("0", "''"), ("+", "-"), ("y=0", "y")]
    assert len({syntax_digest(base.replace(*edit)) for edit in [*edits, ("", "")]}) == 7
    assert syntax_digest(base) == "ae22f76e62a5389e"  # on every Python


def test_one_protocol_under_two_names_is_one_setting(tiny):
    (first,) = run(tiny)
    shutil.copy(Path(protocols.__file__).with_name("quick.toml"), "copy.toml")
    assert run(tiny, protocol="copy.toml")[0].reused
    assert harness.table().top1.tolist() == [first.top1]


def test_fresh_trains_again_and_keeps_the_old_record(tiny):
    (first,) = run(tiny)
    before = measurements()
    (again,) = run(tiny, fresh=True)
    assert not again.reused
    assert measurements().items() > before.items()
    assert [(each.record, each.replaced) for each in harness.runs()] == [
        (again.record, False),
        (first.record, True),
    ]
    assert harness.table().seeds.tolist() == [1]


def test_a_rename_or_a_new_parent_changes_no_record_and_no_interval(tiny):
    rows = {"wide": (tiny, "model.width = 16"), "narrow": (tiny, "model.width = 4")}
    run(tiny, study(rows), seeds=2)
    before, table = measurements(), harness.table("idea.toml")
    rows["slim"] = rows.pop("narrow")
    assert all(each.reused for each in run(study(rows), seeds=2))
    after = harness.table("idea.toml")
    assert after.variant.tolist() == ["wide", "slim", tiny]
    assert after.interval_low.tolist()[:2] == table.interval_low.tolist()[:2]
    run(study(rows | {"slim": ("wide", "model.width = 4")}, "moved.toml"), seeds=2)
    assert harness.table().set_index("variant").against.dropna().to_dict() == {
        "wide": tiny,
        "slim": "wide",
    }
    assert measurements() == before


def test_a_deleted_run_does_not_come_back_from_its_twin(tiny):
    one, _ = run(study({"a": (tiny, ""), "b": (tiny, "")}))
    one.record.unlink()
    assert [each.reused for each in run("idea.toml:b")] == [False]


def test_a_target_means_the_files_definition_also_after_a_colleagues_results_come(tiny):
    _, mine = run(tiny, study({"idea": (tiny, "model.width = 4")}))
    (theirs,) = run(study({"idea": (tiny, "model.width = 16")}), results="theirs")
    shutil.copytree("theirs", RESULTS, dirs_exist_ok=True)
    for width, expected in ((4, mine), (16, theirs)):
        study({"idea": (tiny, f"model.width = {width}")})
        assert harness.compare(tiny, "idea.toml:idea")[0].entries[1].params == expected.params
        assert harness.table("idea.toml").set_index("variant").params["idea"] == expected.params
    study({"idea": (tiny, "model.width = 6")})
    with pytest.raises(HarnessError, match="edited since it was run"):
        harness.compare(tiny, "idea.toml:idea")


def test_remove_shows_the_runs_and_deletes_them_with_their_weights(tiny, cli):
    first, second, other, _ = run(tiny, study({"wide": (tiny, "model.width = 16")}), seeds=2)
    assert "To remove" in cli("remove", tiny, "--dry-run")[1]
    status, out, err = cli("remove", tiny, "--seed", 1)
    assert (status, f"{second.top1:.2f}" in out, "Removed 1 run." in err) == (0, True, True)
    assert [path.exists() for each in (first, second) for path in (each.record, each.weights)] == [
        True,
        True,
        False,
        False,
    ]
    assert "at the seed 1" in cli("remove", tiny, "--seed", 1)[2]
    harness.remove("idea.toml")
    (listed,) = json.loads(cli("runs", "--json")[1])
    assert (listed["variant"], listed["top1"], bool(listed["created"])) == (tiny, first.top1, True)
    assert not other.weights.exists()


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_weights_lie_beside_their_record_and_git_ignores_them(tiny):
    here, there = (run(tiny, results=folder)[0] for folder in ("a", "b"))
    assert here.weights.parent == here.record.parent.absolute() != there.weights.parent
    subprocess.run(["git", "init", "-q"], check=True)
    seen = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard", "a"], text=True)
    assert str(here.record) in seen
    assert "safetensors" not in seen


def test_a_new_row_times_its_companions_again(tiny):
    study({name: (tiny, f"model.width = {width}") for name, width in (("a", 4), ("b", 16))})
    _, before = run(tiny, "idea.toml:a")
    run("idea.toml:b")
    (sheet,) = harness.compare("idea.toml")
    assert len({entry.speed.sitting for entry in sheet.entries}) == 1
    assert sheet.entries[0].speed.images_per_s != before.images_per_s
    assert run("idea.toml:a")[0].images_per_s == sheet.entries[0].speed.images_per_s


def test_the_cache_drops_what_was_used_longest_ago_unless_it_is_in_use(tiny, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE_GB", "0.0025")
    files = [
        cache_folder(name) / f"{age}" for age, name in enumerate(["data"] * 3 + ["checkpoints"], 1)
    ]
    for days, path in enumerate(files, start=1):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(10**6))
        os.utime(path, (time.time() - days * 86400,) * 2)
    with FileLock(cache_folder("users") / "another command"):
        run(tiny)
        assert all(map(Path.exists, files))
    run(tiny)
    assert list(map(Path.exists, files)) == [True, False, False, True]
    monkeypatch.setenv("HARNESS_CACHE_GB", "lots")
    with pytest.raises(HarnessError, match="number of gigabytes"):
        run(tiny)


SHARING = """
import random, numpy, torch
from torch import nn
import parts

torch.manual_seed(0)

class Jitter(nn.Module):
    def forward(self, x):
        return x * (1 + self.training * (random.random() + numpy.random.rand()))

def build(num_classes, unused=0):
    head = nn.Linear(64, num_classes)
    head.register_buffer("first", head.weight.detach().clone())
    return nn.Sequential(parts.STEM, Jitter(), nn.Flatten(), head)
"""


def test_nothing_passes_from_one_run_to_the_next():
    Path("parts.py").write_text("from torch import nn\nSTEM = nn.Conv2d(3, 4, 8, 8)")
    Path("net.py").write_text(SHARING)
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    runs = run("net.py:build", settings=["unused=0,1"], seeds=2)
    a0, a1, b0, b1 = (load_file(each.weights) for each in runs)
    torch.testing.assert_close([a0, a1], [b0, b1], rtol=0, atol=0)
    assert not torch.equal(a0["3.first"], a1["3.first"])
    assert states == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
    )


def test_a_helper_that_only_the_forward_pass_imports_is_the_models_too():
    late = "def f(x):\n    CALLS.append(1)\n    return x * 1\nCALLS = []"
    hook = ".register_forward_hook(lambda m, i, out: __import__('late').f(out))"
    Path("late.py").write_text(late)
    Path("net.py").write_text(
        f"{TINY_MODEL}def net(num_classes):\n m = build(num_classes)\n m[0]{hook}\n return m"
    )
    run("net.py:net", seeds=2)
    assert (
        len(sys.modules["late"].CALLS) == 4 + 2 + 2
    )  # the last run's steps, scoring and layout check
    Path("late.py").write_text(late.replace("* 1", "* 1.0"))
    assert not run("net.py:net")[0].reused


def test_a_child_is_not_paired_with_a_parent_that_other_code_trained(tiny, monkeypatch):
    run(tiny, study({"wide": (tiny, "model.width = 16")}))
    monkeypatch.setattr(loop, "learning_rate", lambda *_: 1e-5)
    run("idea.toml")
    assert harness.table().set_index("variant").against.dropna().to_dict() == {"wide~1": tiny}


def test_the_probe_sees_batchnorms_momentum(monkeypatch):
    (variant,) = catalogue.select(["resnet50"], SMALL)
    network = Network(model=variant.model, image_size=32, classes=10)
    before = probe_network(network)
    assert before.agrees(probe_network(network))
    monkeypatch.setattr(
        convnet, "_norm", lambda _, width: torch.nn.BatchNorm2d(width, momentum=0.09)
    )
    assert not before.agrees(probe_network(network))


def test_files_of_one_name_and_their_helpers_are_told_apart(tiny):
    params = {}
    for folder, width in (("a", 4), ("b", 16)):
        Path(folder).mkdir()
        Path(folder, "sizes.py").write_text(f"WIDTH = {width}")
        Path(folder, "net.py").write_text("import sizes" + TINY_MODEL.replace("=8", "=sizes.WIDTH"))
        params[f"{folder}/net.py:build"] = run(f"{folder}/net.py:build")[0].params
    assert [entry.params for entry in harness.compare(*params)[0].entries] == list(params.values())


def test_remove_takes_only_the_named_data_and_the_files_own_variants(tiny):
    for seed, folder in enumerate(("v1/pets", "v2/pets")):
        paint(folder, {"red": 5, "blue": 5}, seed=seed)
        rows = {"x": (tiny, "model.width = 2"), "y": (tiny, "model.width = 4")}
        kept, _ = run(study(rows), data=folder, protocol="quick", batch_size=4)
    with pytest.raises(HarnessError, match="Several data sets"):
        harness.remove("x", data="pets")
    assert len(harness.remove("x", data="v1/pets")) == 1
    assert {each.variant for each in harness.remove(study({"y": rows["y"]}))} == {"y"}
    assert [each.record for each in harness.runs()] == [kept.record]

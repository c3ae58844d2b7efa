"""What a notebook's user passes to the functions, and what a real kernel shows."""

import importlib
import json
import sys
from collections import namedtuple
from functools import partial
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch
from nbclient import NotebookClient
from torch import nn
from torchvision.models import resnet18

import harness
from ablations import catalogue, notebook
from harness import HarnessError
from harness.analysis.comparison import comparisons
from harness.api.arguments import seeds_in, target_names
from harness.core.network import Network
from harness.model.build import build_network
from harness.reporting.commands import commands
from harness.store.folder import Store
from tests import made_up
from tests.conftest import ROOT
from tests.test_docs import blocks

QUICKLY = {"epochs": 1, "wandb": False, "kernels": "stock", "tune": False}


def linear(num_classes, image_size):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * image_size**2, num_classes))


def network(model):
    (variant,) = catalogue.select(target_names([model], Path("results")))
    return Network(model=variant.model, image_size=32, classes=4)


def defined(width):
    class Hidden(nn.Linear):
        def forward(self, x):
            return torch.tanh(super().forward(x))

    def build(num_classes):
        return nn.Sequential(nn.Flatten(), Hidden(3072, width), nn.Linear(width, num_classes))

    return build


def test_a_copied_function_builds_the_same_model_and_is_keyed_by_what_it_uses():
    original, copy = defined(5)(4), build_network(network(defined(5)))
    copy.load_state_dict(original.state_dict())
    images = torch.randn(2, 3, 32, 32)
    assert torch.equal(copy(images), original(images))
    assert network(defined(5)).key == network(defined(5)).key != network(defined(6)).key


def test_a_module_of_the_users_is_its_own_file_and_a_librarys_is_called():
    assert target_names([linear], Path()) == [f"{__file__}:linear"]
    assert build_network(network(resnet18)).fc.out_features == 4


def test_code_that_a_copy_would_not_reproduce_is_refused():
    table = torch.ones(3)

    def uses_a_tensor(num_classes):
        return nn.Linear(len(table), num_classes)

    class Patched(nn.Module):
        def forward(self, x):
            return x

    Patched.forward = lambda self, x: 2 * x
    for model, message in [(uses_a_tensor, "table, a Tensor"), (Patched, "has changed")]:
        with pytest.raises(HarnessError, match=message):
            network(model)


def test_a_patch_that_changes_only_a_small_number_or_an_operator_is_refused():
    class Doubled(nn.Module):
        def forward(self, x):
            return x * 2

    network(Doubled)
    for patch in (lambda self, x: x * 3, lambda self, x: x + 2):
        Doubled.forward = patch
        with pytest.raises(HarnessError, match="has changed"):
            network(Doubled)


def test_a_layer_that_was_made_from_an_earlier_value_is_refused():
    slope = 0.1

    def build(num_classes, act=nn.LeakyReLU(slope)):  # noqa: B008
        return nn.Sequential(act, nn.LeakyReLU(slope))

    network(build)
    slope = 0.5
    with pytest.raises(HarnessError, match="has changed"):
        network(build)


def test_a_class_that_a_call_made_is_named():
    Shape = namedtuple("Shape", "width")

    def build(num_classes):
        return nn.Linear(Shape(3).width, num_classes)

    with pytest.raises(HarnessError, match="source of Shape"):
        network(build)


def test_a_modules_constant_that_was_set_in_memory_is_warned_of(monkeypatch, caplog):
    Path("sized.py").write_text("WIDTH = 4\ndef build(num_classes): return WIDTH")
    monkeypatch.syspath_prepend(Path.cwd())
    sized = importlib.import_module("sized")
    monkeypatch.setitem(sys.modules, "sized", sys.modules.pop("sized"))  # gone after the test

    def wrapper(num_classes):
        return sized.build(num_classes)

    assert notebook.unsaved_constants(sized.build) == []
    sized.WIDTH = 9
    target_names([sized.build, wrapper], Path("results"))
    assert caplog.text.count("WIDTH is 9 in memory, but 4 in sized.py") == 2


def test_seeds_split_between_two_commands_pool(brief, cli, tiny):
    first = harness.run([Path(tiny)], seeds=np.array([0, 1]), **QUICKLY)
    options = ["--epochs", 1, "--no-wandb", "--no-tune", "--kernels", "stock", "--json"]
    second = json.loads(cli("run", tiny, "--seeds", "3-4", *options)[1])
    assert [run["seed"] for run in second] == [3, 4]
    assert [json.loads(Path(r["record"]).read_text())["inputs"]["seed"] for r in second] == [3, 4]
    whole = harness.run(tiny, seeds=5, **QUICKLY)
    assert [run.reused for run in whole.runs] == [True, True, False, True, True]
    assert whole.runs[1].top1 == first.runs[1].top1
    harness.remove(tiny, seed=2)
    assert "--seeds 0-1,3-4" in harness.run(tiny, **QUICKLY).sheets[0].commands[0]


@pytest.mark.parametrize(("seeds", "spelled"), [((0, 2, 3), "0,2-3"), ((4,), "4-4")])
def test_a_command_to_reproduce_names_the_same_seeds(seeds, spelled):
    store = Store(Path("results/local"))
    made_up.fill(store, *(made_up.training("convnext-step4", 80.0, seed) for seed in seeds))
    (comparison,) = comparisons(store.contents())
    assert f"--seeds {spelled} " in commands(comparison.rows)[0]
    assert seeds_in(spelled) == seeds


@pytest.mark.parametrize(
    ("given", "meant"),
    [(2, (0, 1)), ("2", (0, 1)), ("7-7", (7,)), ("4, 0-1", (0, 1, 4)), ([5, 3, 5], (3, 5))],
)
def test_seeds_are_a_count_or_a_list(given, meant):
    assert seeds_in(given) == meant


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        ([3], {}, "targets takes names, paths, functions or classes, not 3"),
        ([None], {}, "targets takes"),
        ([[]], {}, "at least one"),
        ([nn.Sequential(nn.ReLU())], {}, "not this Sequential"),
        ([lambda num_classes: None], {}, "a def or a class"),
        ([partial(linear, 3)], {}, "not this partial"),
        *((["vit-tiny"], {"seeds": s}, "seeds") for s in ("5-3", "a", [], [-1], 2.0, True, 10**30)),
        (["vit-tiny"], {"epoch": 3}, "Did you mean epochs"),
        (["vit-tiny"], {"epochs": "3"}, "epochs takes int or list"),
        (["vit-tiny"], {"settings": {"depth": 2}}, "settings takes"),
        (["vit-tiny"], {"device": torch.device("cpu")}, "device takes str"),
        (["vit-tiny"], {"data": np.zeros((2, 2))}, "data takes"),
        (["vit-tiny"], {"results": None}, "results takes"),
    ],
)
def test_wrong_arguments_are_named(targets, options, message):
    with pytest.raises(HarnessError, match=message):
        harness.run(*targets, **options)


@pytest.mark.parametrize(
    "name", ["bench", "check_data", "compare", "evaluate", "profile", "remove", "runs", "show"]
)
def test_the_other_functions_check_their_arguments_too(name):
    with pytest.raises(HarnessError, match="not 3"):
        getattr(harness, name)(3)


@pytest.mark.slow
def test_a_real_kernel_trains_a_class_from_a_cell_and_shows_tables(little_npz, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(Path("ipython").absolute()))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    options = QUICKLY | {"data": str(little_npz), "protocol": "quick"}
    cells = [
        blocks("notebooks.md", "python")[0].split("harness.run")[0],
        "%env UNUSED=1\nK = 5\nclass Child(Net): pass\n"
        "def wide(num_classes, kernel=K):\n    return Child(num_classes, kernel)",
        f"harness.run([Net, wide], seeds=[3, 4], **{options})",
        "harness.compare('notebook.py:Net', 'notebook.py:wide')",
        "harness.runs()",
        f"K = 7\nharness.run(wide, **{options})",
        "import time\nfor _ in harness.core.progress.each('<b>', range(3), True): time.sleep(0.6)",
    ]
    book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    messages, client = [], NotebookClient(book, allow_errors=True, timeout=300)
    process = client.process_message
    client.process_message = lambda m, *rest: messages.append(m["content"]) or process(m, *rest)
    client.execute()
    _, _, ran, compared, listed, stale, bar = (cell.outputs for cell in book.cells)

    assert "[4/4] notebook.py:wide, seed 4: top-1" in "".join(o.get("text", "") for o in ran)
    assert not any(output.get("name") == "stderr" for output in ran)
    for top1 in harness.table().top1:
        assert all(f"{top1:.2f} ±" in o[-1].data["text/html"] for o in (ran, compared))
    assert "Verdict" in compared[-1].data["text/html"]
    assert listed[-1].data["text/html"].count("<tr>") == 5
    assert len(ran[-1].data["text/plain"]) < 400
    assert "has changed since its cell ran" in stale[-1].evalue
    drawn = [message.get("data", {}).get("text/html", "") for message in messages]
    assert any("</progress> &lt;b&gt;: 67%" in each for each in drawn)
    assert [output.data["text/html"] for output in bar] == [""]

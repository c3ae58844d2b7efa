"""Where training starts as a field of a variant, freezing, and layer-wise rates."""

import json
import os
import shutil
from functools import partial
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file
from timm.optim import param_groups_layer_decay
from torch import nn
from torch.nn import functional

import harness
from ablations import catalogue, protocols
from ablations.errors import HarnessError, ModelError
from harness.analysis.comparison import comparisons
from harness.core.inputs import InitialWeights
from harness.core.network import Network
from harness.model.freezing import train_mode
from harness.model.networks import instantiate
from harness.model.runtime import choose_runtime
from harness.model.weights import local
from harness.reporting.commands import paths_note
from harness.store.folder import Store
from harness.sweep import plan
from harness.sweep.starts import Starts, needed_scale
from harness.train.loop import train
from harness.train.optimizer import make_optimizer
from tests import made_up
from tests.conftest import ROOT

CPU = torch.device("cpu")
QUICK = protocols.protocol("quick")
FINETUNE = QUICK.recipes["finetune"]
NET = """
from torch import nn

def build(num_classes):
    model = nn.Sequential()
    model.stem = nn.Sequential(nn.Conv2d(3, 8, 4, 4, bias=False), nn.BatchNorm2d(8), nn.ReLU())
    model.body = nn.Sequential(nn.Conv2d(8, 8, 2, 2, bias=False), nn.BatchNorm2d(8), nn.ReLU())
    model.head = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, num_classes))
    return model
"""
STUDY = """
[variants.scratch]
parent = "net.py:build"
[variants.tuned]
parent = "scratch"
weights = "start.pt"
[variants.other]
parent = "tuned"
weights = "other.pt"
[variants.frozen]
parent = "tuned"
recipe.freeze = "backbone"
"""
run = partial(harness.run, epochs=1, batch_size=64, wandb=False, kernels="stock", tune=False)


def saved(target, path, classes, **conditions):
    """Saves a random model whose BatchNorm statistics are not the initial ones."""
    scale = protocols.protocol("quick", **conditions).conditions
    model = instantiate(Network.of(catalogue.variant(target), scale, classes), CPU)
    model.train()(torch.randn(8, 3, 32, 32))
    torch.save(model.state_dict(), path)
    return model.state_dict()


@pytest.fixture
def start():
    Path("net.py").write_text(NET)
    Path("study.toml").write_text(STUDY)
    saved("net.py:build", "other.pt", 7)
    return saved("net.py:build", "start.pt", 1000)


@pytest.mark.slow
def test_scratch_fine_tuned_and_frozen_rows_share_a_table(brief, start, cli):
    run("study.toml:scratch", seeds=2)
    outcome = run("study.toml", seeds=2)
    assert [each.reused for each in outcome.runs] == [True] * 2 + [False] * 6
    table = harness.table().set_index("variant")
    assert table.setting.nunique() == 1
    assert dict(table.against.dropna()) == {"tuned": "scratch", "other": "tuned", "frozen": "tuned"}
    assert table.verdict.notna().sum() == 3
    assert table.difference["frozen"] == pytest.approx(table.top1["frozen"] - table.top1["tuned"])
    head, backbone = 32 * 10 + 10, 3 * 8 * 16 + 8 * 8 * 4 + 2 * 16
    assert list(table.trainable_params) == [head + backbone] * 3 + [head]
    assert list(table.saw_imagenet) == [False, True, False, True]  # by the head of 1,000

    ended = load_file(outcome.runs[-1].weights)
    assert all(torch.equal(ended[name], start[name]) for name in start if "head" not in name)
    printed = cli("compare", "study.toml")[1]
    assert 'weights: "scratch" → "start.pt"' in printed
    assert "‡" in next(line for line in printed.splitlines() if line.lstrip().startswith("frozen"))
    records = Path("results").rglob("*.json")
    assert not any(str(Path.cwd()) in path.read_text() for path in records)

    # An earlier run is a start too, and hands on what its own start saw.
    shutil.copy(outcome.runs[2].weights, "again.safetensors")
    run("net.py:build", settings=[f"weights={Path('again.safetensors').absolute()}"])
    last = harness.table().set_index("variant").loc["net.py:build[weights=again.safetensors]"]
    assert (last.finetuned_from, last.saw_imagenet) == ("again.safetensors", True)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "muon"])
def test_a_frozen_stage_keeps_its_weights_and_statistics(start, little_data, optimizer):
    variant, weights = catalogue.variant("study.toml:tuned"), local(Path("start.pt"))
    recipe = {"freeze": ["stem"], "optimizer": optimizer, "weight_decay": 0.1, "ema_decay": 0.5}
    variant = variant.model_copy(update={"recipe": variant.recipe | recipe})
    inputs = plan.training_inputs(variant, QUICK, little_data, "fp32", 0, weights.identity())
    _, state = train(inputs, little_data, choose_runtime("cpu", "fp32", "stock"), weights)
    for model in (state.model, state.ema):
        ended = model.state_dict()
        kept = {n for n in start if "head" not in n and torch.equal(ended[n], start[n])}
        assert kept - {"body.1.num_batches_tracked"} == {n for n in start if "stem" in n}


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [["stem", "stage1", "stage2.block1.branch.spatial"], "backbone"])
def test_tuned_kernels_train_a_frozen_model_as_stock_ones_do(little_data, frozen, monkeypatch):
    monkeypatch.setattr("harness.accelerate.cpu.dense.ONEDNN_FOR_FP32", True)  # for a lone head
    (variant,) = catalogue.select(["convnext-step4"], ["depths=[1,1,1,1]"])
    Path("s.toml").write_text('[variants.s]\nparent = "convnext-step4"\nmodel.depths = [1,1,1,1]')
    before, weights = saved("s.toml:s", "s.pt", 10), local(Path("s.pt"))
    variant = variant.model_copy(update={"recipe": variant.recipe | {"freeze": frozen}})
    inputs = plan.training_inputs(variant, QUICK, little_data, "fp32", 0, weights.identity())
    (stock, _), (tuned, state) = (
        train(inputs, little_data, choose_runtime("cpu", "fp32", kernels), weights)
        for kernels in ("stock", "tuned")
    )
    assert tuned.speedups == ("numba",)
    assert tuned.epochs[-1].test_loss == pytest.approx(stock.epochs[-1].test_loss, rel=1e-2)
    ended = state.model.state_dict()
    assert all(torch.equal(ended[n], before[n]) for n in before if n.startswith("stage1."))


def test_a_frozen_backbone_gives_the_gradient_of_a_probe_made_by_hand():
    theirs = timm.create_model("test_resnet", num_classes=5).train()
    theirs(torch.randn(8, 3, 32, 32))
    torch.save(theirs.state_dict(), "start.pt")
    network = Network.of(catalogue.variant("timm:test_resnet"), QUICK.conditions, 5)
    recipe = FINETUNE.model_copy(update={"freeze": "backbone", "drop_path": 0.5})
    ours = train_mode(instantiate(network, CPU, recipe, local(Path("start.pt"))))
    theirs.fc.load_state_dict(ours.fc.state_dict())
    images, labels = torch.randn(5, 3, 32, 32), torch.arange(5)
    for model in (ours, theirs.eval()):
        functional.cross_entropy(model(images), labels).backward()
    assert [n for n, p in ours.named_parameters() if p.grad is not None] == ["fc.weight", "fc.bias"]
    torch.testing.assert_close(ours.fc.weight.grad, theirs.fc.weight.grad)


def rates(model, groups):
    scales = {each: group["lr_scale"] for group in groups for each in group["params"]}
    return {name: scales[each] for name, each in model.named_parameters()}


DECAYED = FINETUNE.model_copy(update={"layer_decay": 0.5})


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext"])
def test_layer_decay_follows_timm_for_its_models(name):
    model = timm.create_model(name)
    expected = rates(model, param_groups_layer_decay(model, layer_decay=0.5))
    assert rates(model, make_optimizer(model, DECAYED).param_groups) == expected


def test_layer_decay_halves_the_rate_with_each_block_below_the_head():
    (variant,) = catalogue.select(["convnext-tiny"], ["depths=[1,1,2,1]"])
    model = instantiate(Network.of(variant, QUICK.conditions, 10), CPU)
    expected = {"head": 1, "stage4": 1 / 2, "stage3.block2": 1 / 4, "stage3.block1": 1 / 8}
    expected |= {"stage3.downsample": 1 / 8, "stage2": 1 / 16, "stage1": 1 / 32, "stem": 1 / 64}
    for name, rate in rates(model, make_optimizer(model, DECAYED).param_groups).items():
        assert [rate] == [value for part, value in expected.items() if name.startswith(part)]
    assert make_optimizer(nn.Linear(2, 2), DECAYED).param_groups[0]["lr_scale"] == 1


def test_pretrained_means_the_nearest_released_weights_and_children_inherit_it():
    Path("s.toml").write_text(
        '[variants.a]\nparent = "convnext-tiny"\nweights = "pretrained"\n'
        '[variants.b]\nparent = "a"\n[variants.c]\nparent = "b"\nweights = "scratch"'
    )
    _, b, c = catalogue.select(["s.toml"])
    assert (b.weights, b.released) == ("pretrained", "timm/convnext_tiny.fb_in1k")
    assert c.is_from_scratch
    grid = catalogue.select(["vit-tiny"], ["weights=scratch,pretrained,timm/a.in1k,some/where.pt"])
    grid += catalogue.select(["vit-tiny"], ["weights=/runs/scratch"])
    assert [variant.factors[0][1] for variant in grid] == [
        "scratch",
        "pretrained",
        "timm/a.in1k",
        "where.pt",
        "./scratch",
    ]


def test_all_rows_get_the_scale_that_the_weights_have(start):
    found = Starts().of(catalogue.variant("study.toml:tuned"))

    def needed(target, **given):
        return needed_scale([(catalogue.variant(target), found)], QUICK.conditions, given)

    assert needed("timm:resnet18") == {}
    assert needed("convnext-tiny") == {"width_multiplier": 1}
    assert needed("swin-tiny") == {"width_multiplier": 1, "window": 7}
    assert needed("convnext-tiny", width_multiplier=0.5) == {}


@pytest.mark.parametrize(
    ("source", "marked"),
    [
        ("timm/resnet18.a1_in1k", True),
        ("timm/vit_base_patch16_224.mae", True),
        ("dinov2_vits14.pth", True),
        ("twin1k", False),
        ("dinosaurs.pt", False),
    ],
)
def test_a_name_can_say_that_weights_saw_imagenet(source, marked):
    assert InitialWeights(source=source, digest="").saw_imagenet == marked


def test_a_hidden_layer_of_a_thousand_units_is_no_sign_of_imagenet(start):
    def marked():
        return Starts().of(catalogue.variant("study.toml:tuned")).identity.saw_imagenet

    assert marked()
    torch.save(nn.Sequential(nn.Linear(8, 1000), nn.Linear(1000, 5)).state_dict(), "start.pt")
    assert not marked()


@pytest.mark.parametrize("change", [partial(shutil.copy, "other.pt"), os.remove])
def test_weights_that_change_during_a_command_are_not_trained_under_their_old_key(start, change):
    variant = catalogue.variant("study.toml:tuned")
    found = Starts().of(variant)
    change("start.pt")
    with pytest.raises(ModelError, match="changed after the command began"):
        instantiate(Network.of(variant, QUICK.conditions, 10), CPU, FINETUNE, found.weights)


def test_runs_from_a_files_earlier_content_are_not_shown_as_the_variants(start):
    scratch, tuned = (made_up.training(f"study.toml:{name}", 80.0) for name in ("scratch", "tuned"))
    for part in ("record", "row"):
        old = getattr(tuned, part)
        inputs = old.inputs.model_copy(
            update={"initial_weights": local(Path("start.pt")).identity()}
        )
        setattr(tuned, part, old.model_copy(update={"inputs": inputs}))
    made_up.fill(Store(Path("results/local")), scratch, tuned)

    def names():
        return list(harness.table("study.toml").variant)

    assert names() == ["scratch", "tuned"]
    shutil.copy("other.pt", "start.pt")
    assert names() == ["scratch", "tuned~1"]
    Path("start.pt").unlink()  # as on a colleague's machine
    assert names() == ["scratch", "tuned"]


def test_the_command_to_reproduce_says_to_fill_in_a_file_of_weights(start):
    store, setting = Store(Path("results/local")), "weights=scratch,pretrained,start.pt"
    runs = [made_up.training(each, 80.0) for each in catalogue.select(["swin-tiny"], [setting])]
    made_up.fill(store, *runs)
    rows = [row for each in comparisons(store.contents()) for row in each.rows]
    assert paths_note(rows) == "Run it in the folder that holds start.pt, or fill in its path."


def test_a_studys_weights_are_beside_it_and_files_of_one_name_differ(start):
    Path("sub").mkdir()
    Path("sub/s.toml").write_text(
        '[variants.a]\nparent = "vit-tiny"\nweights = "start.pt"\n'
        '[variants.b]\nparent = "a"\nweights = "../start.pt"'
    )
    a, b = catalogue.select(["sub/s.toml"])
    with pytest.raises(HarnessError, match=r"no file .*sub.start\.pt"):
        Starts().of(a)
    assert b.changes() == [("weights", "start.pt", "another start.pt")]


def test_a_frozen_backbone_leaves_no_random_layer_of_the_head_untrained():
    Path("net.py").write_text(NET.replace("nn.Linear(32,", "nn.Linear(32, 6), nn.Linear(6,"))
    whole = saved("net.py:build", "whole.pt", 7)
    torch.save({name: each for name, each in whole.items() if "head" not in name}, "body.pt")
    network = Network.of(catalogue.variant("net.py:build"), QUICK.conditions, 10)
    recipe = FINETUNE.model_copy(update={"freeze": "backbone"})
    for file, layers in {"whole.pt": {"head.3"}, "body.pt": {"head.2", "head.3"}}.items():
        model = instantiate(network, CPU, recipe, local(Path(file)))
        assert {n[:6] for n, each in model.named_parameters() if each.requires_grad} == layers


def test_tuning_on_images_that_the_start_has_seen_is_warned_of(brief, start, caplog):
    (first,) = run("net.py:build").runs
    run("study.toml:tuned", tune=True)
    assert "favours low rates" not in caplog.text
    run("net.py:build", settings=[f"weights={first.weights}"], tune=True)
    assert "favours low rates" in caplog.text


def test_a_variant_that_only_names_released_weights_is_told_so(brief, start, cli):
    Path("s.toml").write_text('[variants.s]\nparent = "net.py:build"\npretrained = "start.pt"')
    _, out, err = cli("run", "s.toml", "--epochs", 1, "--no-wandb", "--json", "--kernels", "stock")
    assert 'weights = "pretrained"' in err
    assert "Trained from scratch" in " ".join(json.loads(out)[0]["notes"])


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("scratch", {"settings": ["freeze=backbone"]}, "trains from scratch"),
        ("scratch", {"settings": ["weights=absent.pt"]}, "no file absent.pt"),
        ("scratch", {"settings": ["weights=pretrained"]}, "no released weights"),
        ("scratch", {"settings": ["weights=3"]}, "weights: Input should be a valid string"),
        ("tuned", {"settings": ['weights=""']}, "weights: String should have at least 1"),
        ("tuned", {"settings": ["weights=false"]}, "weights: Input should be a valid string"),
        ("tuned", {"settings": ["freeze=stem"]}, "or a list of stages"),
        ("tuned", {"pretrained": True}, "Leave out --pretrained"),
        ("tuned", {"match": "flops"}, "Leave out --match"),
    ],
)
def test_mistakes_are_named(brief, start, target, options, message):
    with pytest.raises(HarnessError, match=message):
        run(f"study.toml:{target}", **options)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("freeze=[stam]", "Did you mean stem"), ("freeze=[head]", "covers the head")],
)
def test_a_wrong_stage_fails_before_any_training(brief, start, setting, message):
    (failed,) = run("study.toml:tuned", settings=[setting]).runs
    assert message in failed.error
    assert not list(Path("results").rglob("speed/*.json"))


def test_the_manuals_study_is_valid():
    text = (ROOT / "docs" / "transfer.md").read_text(encoding="utf-8")
    Path("transfer.toml").write_text(text.split("```toml\n")[1].split("```")[0])
    starts = [variant.weights for variant in catalogue.select(["transfer.toml"])]
    assert starts == [None, "pretrained", "pretrained"]

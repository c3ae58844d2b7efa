import json
import pickle
from pathlib import Path

import pytest
import torch
from timm.layers.grn import GlobalResponseNorm
from torch import nn
from torch.nn import functional

import harness
from ablations import catalogue, protocols
from ablations.models.user_layer import UserLayer
from ablations.specs.family import ACTIVATIONS
from harness.accelerate import accelerate, tally
from harness.core.network import Network
from harness.measure.probe import probe_network
from harness.model.build import build_network
from harness.model.networks import instantiate
from harness.reporting import commands, method
from tests.conftest import paint
from tests.test_docs import blocks

LAYERS = """
import torch
from torch import nn

def Maps(channels, stride=1):
    layer = nn.Conv2d(channels, channels, 3, stride, 1, bias=False)
    nn.init.constant_(layer.weight, 0.01)
    return layer

def Tokens(channels):
    return nn.Linear(channels, channels, bias=False)

class Star(nn.Module):
    def __init__(self, scale=1.0):
        super().__init__()
        self.scale = scale

    def forward(self, x):
        return self.scale * x.relu() ** 2

class Flat(nn.Module):
    def forward(self, x):
        return x.view(len(x), -1).view(x.shape)

class Swish(nn.Module):
    def __init__(self, beta=1):
        super().__init__()
        self.beta = beta

    def forward(self, x):
        return x * (self.beta * x).sigmoid()

class Viewing(nn.Conv2d):
    def __init__(self, channels=0):
        super().__init__(channels, channels, 3, 1, 1, bias=False)

    def forward(self, x):
        return super().forward(x) * x.view(len(x), -1).view(x.shape)

def Narrow(channels):
    return nn.Conv2d(channels, channels // 2, 1)

def Last(channels):
    return nn.LayerNorm(channels)

def Needy(channels, groups):
    return nn.GroupNorm(groups, channels)

def Number(channels):
    return channels
"""
SMALL = {
    "convnext-tiny": ["width=16", "depths=[1,1]"],
    "swin-tiny": ["width=16", "depths=[1,1]", "heads=[1,2]"],
    "cvt-13": ["widths=[16,32,48]", "depths=[1,1,1]", "heads=[1,2,3]"],
    "vit-tiny": ["width=16", "depth=2", "heads=2", "patch_size=8"],
}
AT_32 = {"protocol": "quick", "width": 1, "progress": False}


@pytest.fixture(autouse=True)
def _layers(_own_folder):
    Path("mine.py").write_text(LAYERS)


def cost(target, *settings):
    return harness.profile(target, settings=[*SMALL[target], *settings], **AT_32)[0]


def network_of(target, *settings):
    (variant,) = catalogue.select([target], [*SMALL.get(target, ()), *settings])
    return Network.of(variant, protocols.protocol("quick", width_multiplier=1).conditions, 3)


def recipe():
    return protocols.protocol("quick").recipes["modern"]


def test_a_layer_in_convnext_is_counted_in_each_field():
    base = cost("convnext-tiny")
    stages = [(8 * 8, 16), (4 * 4, 32)]  # positions and channels
    added = cost("convnext-tiny", "layers=[spatial,norm,to_hidden,act,mine.py:Maps,to_output]")
    assert added.macs - base.macs == sum(n * 9 * (4 * c) ** 2 for n, c in stages)
    assert added.params - base.params == sum(9 * (4 * c) ** 2 for _, c in stages)
    assert cost("convnext-tiny", "activation=mine.py:Maps").macs == added.macs
    mixer = cost("convnext-tiny", "spatial=mine.py:Maps")
    assert mixer.macs - base.macs == sum(n * (9 * c * c - 49 * c) for n, c in stages)
    norms = [(64, 16)] * 3 + [(16, 32), (1, 32)]  # stem, block, downsampling, block, head
    normed = cost("convnext-tiny", "norm=mine.py:Maps")
    assert normed.macs - base.macs == sum(n * 9 * c * c for n, c in norms)


@pytest.mark.parametrize(
    ("target", "stages", "other_norms"),
    [  # tokens and channels of each block, and of each norm outside the blocks
        ("swin-tiny", [(64, 16), (16, 32)], [(64, 16), (16, 64), (16, 32)]),
        ("cvt-13", [(64, 16), (16, 32), (5, 48)], [(64, 16), (16, 32), (4, 48), (5, 48)]),
        ("vit-tiny", [(17, 16), (17, 16)], [(17, 16)]),
    ],
)
def test_a_layer_in_a_transformer_is_counted_in_each_field(target, stages, other_norms):
    def square(places):
        return sum(n * c * c for n, c in places)

    base = cost(target).macs
    added = cost(
        target, "layers=[mine.py:Tokens,to_hidden,act,to_output]", "activation=mine.py:Tokens"
    )
    assert added.macs - base == square(stages) + 16 * square(stages)
    assert cost(target, "norm=mine.py:Tokens").macs - base == square(2 * stages + other_norms)
    mixer = {part.name: part.macs for part in cost(target, "spatial=mine.py:Tokens").operators}
    merging = 16 * 64 * 32 if target == "swin-tiny" else 0
    assert mixer.keys() <= {"convolution", "linear", "norm", "other"}
    assert mixer["linear"] == (1 + 8) * square(stages) + merging + stages[-1][1] * 10


def test_the_manuals_layer_is_timms_and_starts_as_its_parent():
    Path("layers.py").write_text(blocks("own-ablations.md", "python")[1])
    Path("idea.toml").write_text(blocks("own-ablations.md", "toml")[2])
    models, images = [], torch.randn(2, 3, 32, 32)
    for target in ("convnext-tiny", "idea.toml:grn"):
        torch.manual_seed(0)
        network = network_of(target, *SMALL["convnext-tiny"])
        models.append(build_network(network, recipe()).eval())
    assert torch.equal(models[0](images), models[1](images))

    ours, timms = models[1].stage1.block1.branch.user4, GlobalResponseNorm(64, channels_last=False)
    timms.weight.data = nn.init.normal_(ours.layer.gamma).data
    timms.bias.data = nn.init.normal_(ours.layer.beta).data
    maps = torch.randn(2, 64, 5, 5)
    torch.testing.assert_close(ours(maps), timms(maps))


def test_it_keeps_its_own_weights_and_the_rest_get_the_recipes():
    model = build_network(network_of("convnext-tiny", "spatial=mine.py:Maps"), recipe())
    branch = model.stage2.block1.branch
    assert (branch.spatial.layer.weight == 0.01).all()
    assert not branch.to_hidden.bias.any()
    assert (model.stage2.block1.scale.gamma == recipe().layer_scale_init).all()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_torchs_activations_go_by_name(name):
    x = torch.linspace(-8, 8, 33)
    special = {"identity": lambda x: x, "prelu": lambda x: functional.leaky_relu(x, 0.25)}
    expected = (special.get(name) or getattr(functional, name))(x)
    convnet, vit = (build_network(network_of(t, f"activation={name}")) for t in list(SMALL)[::3])
    torch.testing.assert_close(convnet.stage1.block1.branch.act3(x), expected)
    torch.testing.assert_close(vit.stage1.block1.mlp.act(x), expected)


def test_an_edit_changes_the_identity_and_a_comment_or_a_new_name_does_not():
    first = network_of("vit-tiny", "activation=mine.py:Star")
    assert (first.built_in, network_of("vit-tiny").built_in) == (False, True)
    Path("sub").mkdir()
    Path("sub/other.py").write_text(f"# A comment.\n{LAYERS}")
    assert network_of("vit-tiny", "activation=sub/other.py:Star").key == first.key
    assert network_of("vit-tiny", "activation=mine.py:Flat").key != first.key
    Path("mine.py").write_text(LAYERS.replace("** 2", "** 3"))
    assert network_of("vit-tiny", "activation=mine.py:Star").key != first.key


def test_an_edit_to_a_module_that_it_imports_moves_the_probe():
    Path("mine.py").write_text("from power import N\n" + LAYERS.replace("** 2", "** N"))
    probes = []
    for power in ("2", "2", "2.00001"):
        Path("power.py").write_text(f"N = {power}")
        probes.append(probe_network(network_of("vit-tiny", "activation=mine.py:Star")))
    assert [probes[0].agrees(probe) for probe in probes] == [True, True, False]


def test_a_pickle_knows_the_folder_and_a_record_does_not(tmp_path):
    setting = f"activation={tmp_path}/mine.py:Star"
    network = network_of("swin-tiny", setting)
    model = build_network(pickle.loads(pickle.dumps(network)))
    assert model.stage1.block1.mlp.act(torch.tensor([[[3.0]]])) == 9  # channels are not its scale
    assert str(tmp_path) not in catalogue.select(["swin-tiny"], [setting])[0].model_dump_json()
    stored = Network.model_validate_json(network.model_dump_json())
    assert (stored, stored.key) == (network, network.key)
    with pytest.raises(harness.HarnessError, match=r"where mine\.py is"):
        build_network(stored)


def test_a_child_inherits_the_layer_from_the_studys_folder_or_drops_it(cli):
    Path("sub").mkdir()
    Path("sub/own.py").write_text(f"raise SystemExit('never run')\n{LAYERS}")
    Path("sub/idea.toml").write_text(
        '[variants.star]\nparent = "vit-tiny"\nmodel.activation = "own.py:Star"\n'
        '[variants.back]\nparent = "star"\nmodel.activation = "gelu"\n'
    )
    (shown,) = json.loads(cli("show", "sub/idea.toml:star", "--json")[1])
    assert shown["changes"] == [
        {"field": "model.activation", "before": "gelu", "after": "own.py:Star"}
    ]
    assert catalogue.variant("sub/idea.toml:back").model == catalogue.variant("vit-tiny").model
    assert network_of("sub/idea.toml:star", "depth=1").model.folder == Path("sub").resolve()
    with pytest.raises(harness.HarnessError, match="from one folder"):
        network_of("sub/idea.toml:star", "norm=mine.py:Last")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["activation=mine.py:Narrow"], r"Narrow .* returned \[1, 32, 8, 8\].*\[1, 64, 8, 8\]"),
        (["norm=mine.py:Last"], r"mine.py:Last was given maps \(batch, channel"),
        (["norm=mine.py:Needy"], "groups.*is called with the number of channels"),
        (["norm=mine.py:Number"], "returned int"),
        (["norm=mine.py:Stra"], "Unknown layer 'Stra'"),
        (["norm=gone.py:Star"], "Cannot read gone.py"),
        (["activation=swish"], "must be relu, gelu, silu"),
        (["model.code=1"], "sets this itself"),
        (["spatial=mine.py:Star", "downsampling=in_block"], "argument `stride`"),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(harness.HarnessError, match=message):
        cost("convnext-tiny", *settings)


def test_a_mixer_that_takes_a_stride_can_be_the_built_in_convolution():
    dense = ("downsampling=in_block", "kernel_size=3", "depthwise=false")
    own = cost("convnext-tiny", *dense, "spatial=mine.py:Maps")
    assert own.macs == cost("convnext-tiny", *dense).macs
    assert "The change of kernel_size does not reach mine.py:Maps." in own.notes


@pytest.mark.slow
def test_the_other_layers_stay_on_the_tuned_kernels_even_beside_a_view():
    network = network_of("convnext-tiny", "activation=mine.py:Flat")
    model = instantiate(network, torch.device("cpu"), recipe()).train()
    images = torch.randn(4, 3, 32, 32).contiguous(memory_format=torch.channels_last)
    expected, made_by, calls = model(images), [], tally.calls()
    for layer in (module for module in model.modules() if isinstance(module, UserLayer)):
        layer.register_forward_pre_hook(lambda _, x: made_by.append(x[0].grad_fn.name()))
    accelerate(model, ["numba"])
    torch.testing.assert_close(model(images), expected, atol=1e-4, rtol=1e-4)
    assert tally.calls() > calls
    assert len(made_by) == 2
    assert not any("Convolution" in name for name in made_by)


@pytest.mark.slow
def test_it_trains_in_a_worker_is_reused_and_trains_again_after_an_edit(brief):
    def run(**options):
        settings = [*SMALL["vit-tiny"], "activation=mine.py:Star"]
        options |= {"epochs": 1, "batch_size": 8, "kernels": "stock", "wandb": False}
        return harness.run("vit-tiny", settings=settings, data="photos", **options, **AT_32).runs[0]

    paint("photos", {"red": 12, "green": 12})
    first = run(device="cpu,cpu")
    assert (first.status, first.reused, run().reused) == ("ok", False, True)
    Path("mine.py").write_text(LAYERS.replace("** 2", "** 3"))
    assert not run().reused


def test_a_layer_that_fails_in_channels_last_is_counted_once():
    layers = "layers=[spatial,norm,mine.py:{},to_hidden,act,to_output]"
    viewing, plain = (cost("convnext-tiny", layers.format(name)) for name in ("Viewing", "Maps"))
    assert viewing.macs == plain.macs


def test_an_argument_with_a_default_keeps_it():
    model = harness.build("convnext-tiny", settings=["activation=mine.py:Swish"], protocol="quick")
    assert {each.layer.beta for each in model.modules() if isinstance(each, UserLayer)} == {1}


def test_the_method_counts_a_row_with_a_layer_as_its_family(brief):
    settings = [*SMALL["convnext-tiny"], "activation=gelu,mine.py:Star"]
    (sheet,) = harness.run(
        "convnext-tiny", settings=settings, epochs=1, kernels="stock", wandb=False
    ).sheets
    assert "(only" not in " ".join(method.facts(sheet).values())
    assert "mine.py" in commands.paths_note(sheet.rows)

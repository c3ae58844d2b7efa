"""Checkpoints as their authors and training scripts leave them, and those that do not fit."""

import argparse
import re
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from torch import nn

from ablations import catalogue, protocols
from harness import HarnessError
from harness.core.network import Network
from harness.model.loading import build_with_weights, head_size
from harness.model.weights import local, released

FINETUNE = protocols.protocol("quick").recipes["finetune"]


def network_of(target, *settings, size=32, classes=3):
    (variant,) = catalogue.select([target], settings)
    return Network(model=variant.model.scaled(1), image_size=size, classes=classes)


def saved(content, **options):
    torch.save(content, "saved.pth", **options)
    return local(Path("saved.pth"))


def prefixed(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def random_timm(name, **options):
    model = timm.create_model(name, **{"num_classes": 3} | options).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    return model


def convnext_as_released(model):
    """Laid out with modules, as the authors' class is."""

    def block(old):
        layers = {"dwconv": old.conv_dw, "norm": old.norm}
        new = nn.ModuleDict(layers | {"pwconv1": old.mlp.fc1, "pwconv2": old.mlp.fc2})
        new.gamma = old.gamma
        return new

    between = [stage.downsample for stage in model.stages[1:]]
    stages = nn.ModuleList(nn.Sequential(*map(block, stage.blocks)) for stage in model.stages)
    parts = {"downsample_layers": nn.ModuleList([model.stem, *between]), "stages": stages}
    return nn.ModuleDict(parts | {"norm": model.head.norm, "head": model.head.fc}).state_dict()


def swin_as_released(model):
    merges = [*(stage.downsample for stage in model.layers[1:]), None]
    layers = nn.ModuleList(
        nn.ModuleDict({"blocks": stage.blocks, "downsample": merge})
        for stage, merge in zip(model.layers, merges, strict=True)
    )
    parts = {"patch_embed": model.patch_embed, "layers": layers, "norm": model.norm}
    tensors = nn.ModuleDict(parts | {"head": model.head.fc}).state_dict()
    derived = {
        "attn_mask": torch.zeros(64, 49, 49),
        "attn.relative_position_index": torch.zeros(49),
    }
    return tensors | prefixed("layers.0.blocks.1.", derived)


CONVNEXT = "convnext_tiny", {"dims": [8, 16, 32, 64], "depths": [1, 1, 2, 1]}, convnext_as_released
SWIN_SHAPE = {"embed_dim": 8, "depths": [2, 2, 2, 1], "num_heads": [1, 1, 2, 2]}
SWIN = "swin_tiny_patch4_window7_224", SWIN_SHAPE, swin_as_released


@pytest.mark.parametrize(
    ("name", "shape", "as_released", "ours"),
    [
        (*CONVNEXT, ["convnext-tiny", "width=8", "depths=[1,1,2,1]"]),
        (*SWIN, ["swin-tiny", "width=8", "depths=[2,2,2,1]", "heads=[1,1,2,2]"]),
    ],
)
def test_the_authors_files_give_timms_outputs(name, shape, as_released, ours):
    oracle, images = random_timm(name, **shape), torch.randn(2, 3, 224, 224)
    found = saved({"model": as_released(oracle)})
    for target in (ours, [f"timm:{name}", *(f"{key}={value}" for key, value in shape.items())]):
        assert head_size(found, network_of(*target, size=224, classes=1000)) == 3
        model = build_with_weights(network_of(*target, size=224), found, None)
        torch.testing.assert_close(model.eval()(images), oracle(images), atol=1e-4, rtol=1e-4)
        tuned = build_with_weights(network_of(*target, size=64, classes=5), found, FINETUNE)
        assert tuned(images[..., :64, :64]).shape == (2, 5)


def test_the_authors_isotropic_convnext_loads():
    block = {"dwconv": nn.Conv2d(8, 8, 7, groups=8), "norm": nn.LayerNorm(8)}
    block |= {"pwconv1": nn.Linear(8, 32), "pwconv2": nn.Linear(32, 8)}
    parts = {"stem": nn.Conv2d(3, 8, 16), "blocks": nn.Sequential(nn.ModuleDict(block))}
    theirs = nn.ModuleDict(parts | {"norm": nn.LayerNorm(8), "head": nn.Linear(8, 3)})
    network = network_of("convnext-iso-small", "width=8", "depths=[1]")
    model = build_with_weights(network, saved({"model": theirs.state_dict()}), None)
    for one, other in zip(model.parameters(), theirs.parameters(), strict=True):
        assert torch.equal(one.flatten(), other.flatten())


class Settings(dict):
    """As yacs and Lightning keep theirs. A reader that built one would leave a trace."""

    def __setstate__(self, state):
        Path("ran").touch()


def extras():
    settings = Settings(rate=0.1, folder=Path("runs"), best=np.float64(0.5), curve=np.ones(2))
    settings.frozen = True
    return {"config": settings, "args": argparse.Namespace(model="x"), "epoch": 3}


def zeroed(tensors):
    return {name: torch.zeros_like(tensor) for name, tensor in tensors.items()}


LAYOUTS = {
    "ddp": lambda t: prefixed("module.", t),
    "compile of ddp": lambda t: {"state_dict": prefixed("_orig_mod.module.", t)},
    "ddp of compile": lambda t: {"net": prefixed("module._orig_mod.", t)},
    "compiled blocks": lambda t: {n.replace("layer1.", "layer1._orig_mod."): t[n] for n in t},
    "tutorial": lambda t: {"model_state_dict": t, "optimizer_state_dict": {"state": {}}},
    "unusual key": lambda t: {"model": "resnet", "student": t},
    "timm": lambda t: {"state_dict_ema": zeroed(t), "state_dict": t} | extras(),
    "average alone": lambda t: {"model_ema": t},
    "no batch counts": lambda t: {n: t[n] for n in t if "tracked" not in n},
    "lightning": lambda t: {
        "state_dict": prefixed("backbone.model.", t)
        | prefixed("model_ema.", zeroed(t))
        | {"criterion.weight": torch.ones(3)},
        "hyper_parameters": extras(),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_training_checkpoints_give_the_same_model(layout):
    tensors = random_timm("test_resnet").state_dict()
    model = build_with_weights(network_of("timm:test_resnet"), saved(layout(tensors)), None)
    torch.testing.assert_close(model.state_dict(), tensors, rtol=0, atol=0)
    assert not Path("ran").exists()


def test_a_file_from_an_old_torch_says_so():
    found = saved({"weight": torch.ones(2)}, _use_new_zipfile_serialization=False)
    with pytest.raises(HarnessError, match=r"format of torch 1\.5"):
        found.tensors()


@pytest.mark.parametrize("recipe", [None, FINETUNE])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: random_timm("test_vit").state_dict(), "does not fit"),
        (lambda t: {n: t[n] for n in t if n != "bn1.bias"}, "it lacks bn1.bias."),
        (lambda t: t | {"extra.weight": torch.ones(1)}, "the network has no extra.weight."),
        (lambda t: t | {"bn1.bias": torch.ones(1)}, "bn1.bias is [1], not"),
        (lambda t: prefixed("body.", t) | {"probe.weight": torch.ones(3, 3)}, "does not fit"),
        (lambda t: {"student": t, "teacher": t}, "several state dicts: student, teacher"),
        (lambda t: nn.Linear(2, 2), "a whole pickled model"),
    ],
)
def test_weights_that_do_not_fit_a_timm_model_are_refused(change, message, recipe):
    found = saved(change(random_timm("test_resnet").state_dict()))
    with pytest.raises(HarnessError, match=re.escape(message)):
        build_with_weights(network_of("timm:test_resnet"), found, recipe)


def test_other_patches_or_windows_do_not_fit():
    found = saved(random_timm("test_vit", patch_size=8).state_dict())
    with pytest.raises(HarnessError, match=r"patch_embed\.proj\.weight is"):
        build_with_weights(network_of("timm:test_vit"), found, FINETUNE)
    wide = random_timm(SWIN[0], **SWIN_SHAPE, window_size=12, img_size=384)
    ours = network_of("swin-tiny", "width=8", "depths=[2,2,2,1]", "heads=[1,1,2,2]", size=224)
    with pytest.raises(HarnessError, match="bias_table is"):
        build_with_weights(ours, saved(wide.state_dict()), None)


def test_weights_without_a_head_can_be_tuned_and_not_scored():
    tensors = random_timm("test_convnext").state_dict()
    found = saved({name: t for name, t in tensors.items() if not name.startswith("head.")})
    network = network_of("timm:test_convnext")
    model = build_with_weights(network, found, FINETUNE)
    assert torch.equal(model.stem[0].weight, tensors["stem.0.weight"])
    with pytest.raises(HarnessError, match="has no head"):
        head_size(found, network)


@pytest.mark.parametrize("content", [b"", b"not weights", b"PK\x03\x04", b"\x80\x02}q"])
def test_a_damaged_file_gives_a_message(content):
    Path("bad.pth").write_bytes(content)
    with pytest.raises(HarnessError, match="is damaged"):
        local(Path("bad.pth")).tensors()


def test_an_unknown_users_home_gives_a_message():
    variant = catalogue.variant("vit-tiny").model_copy(update={"pretrained": "~no-such-user/x"})
    with pytest.raises(HarnessError, match="There is no file ~no-such-user/x"):
        released(variant)

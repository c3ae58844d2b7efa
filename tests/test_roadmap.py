"""The roadmap against the paper's counts and against timm's models."""

import json

import pytest
import timm
import torch
from torch import nn

from ablations import catalogue, protocols, reach
from ablations.models import build
from ablations.models.convnet import Block
from ablations.models.layers import ChannelNorm, LayerScale

# Step: the small regime's MACs, the large regime's, and the fields that the step changes.
STEPS = {
    "step0": (4089184256, 15007481856, {"model.layer_scale", "recipe.base"}),
    "step1": (4525916160, 14518404096, {"model.depths"}),
    "step2": (4417536000, 14376155136, {"model.stem", "model.stem_norm"}),
    "step3a": (2349507072, 7234368288, {"model.depthwise"}),
    "step3b": (5267976960, 16763933696, {"model.width"}),
    "step4": (4644406272, 15679418368, {"model.hidden_ratio", "model.output_ratio"}),
    "step5a": (4065080448, 14627001856, {"model.layers"}),
    "step5b": (4145612928, 14806631936, {"model.kernel_size"}),
    "step6": (4145612928, 14806631936, {"model.activation"}),
    "step7a": (4145612928, 14806631936, {"model.layers", "model.act_after_sum"}),
    "step7b": (4145612928, 14806631936, {"model.layers"}),
    "step7c": (4145612928, 14806631936, {"model.norm"}),
    "step8": (
        4455531264,
        15354729472,
        {"model.downsampling", "model.stem_norm", "model.head_norm"},
    ),
    "kernel5": (4097293440, 14698853888, {"model.kernel_size"}),
    "kernel9": (4210038912, 14950336000, {"model.kernel_size"}),
    "kernel11": (4290571392, 15129966080, {"model.kernel_size"}),
}


@pytest.mark.slow
def test_profile_gives_the_macs_of_every_row(cli):
    status, out, _ = cli("profile", "convnext", "convnext-base", "--json")
    rows = {row["variant"]: row for row in json.loads(out)}
    expected = {"resnet50": 4089184256, "resnet200": 15007481856}
    for step, (small, large, _) in STEPS.items():
        expected |= {f"convnext-{step}": small, f"convnext-base-{step}": large}
    assert status == 0
    assert {name: rows[name]["macs"] for name in expected} == expected
    params = {"resnet50": 25557032, "resnet200": 64673832}
    params |= {"convnext-step8": 28589128, "convnext-base-step8": 88591464}
    assert {name: rows[name]["params"] for name in params} == params

    papers = {name: rows[name]["published"] for name in expected}
    off = [n for n, paper in papers.items() if round(expected[n] / 1e9, 2) != paper["gflops"]]
    assert off == [n for n, paper in papers.items() if paper["note"]]
    assert off == ["convnext-step7c", "convnext-step8"]
    for row in rows.values():
        assert row["uncounted"] == []
        for parts in (row["stages"], row["operators"]):
            assert sum(part["macs"] for part in parts if part["name"] != "other") == row["macs"]


@pytest.mark.parametrize("prefix", ["convnext-", "convnext-base-"])
@pytest.mark.parametrize("step", STEPS)
def test_a_step_changes_only_its_own_fields(prefix, step):
    variant = catalogue.variant(prefix + step)
    large_only = {"step0": {"recipe.paper"}, "step1": {"model.width"}}
    wider = large_only.get(step, set()) if prefix == "convnext-base-" else set()
    changed = {change.field for change in variant.changes()}
    assert changed == STEPS[step][2] | wider


def _traits(name):
    """What a built network is made of, read from its modules and not from its spec."""
    with torch.device("meta"):
        model = build(catalogue.variant(name).model)
    stages = [[m for m in stage if isinstance(m, Block)] for stage in list(model)[1:5]]
    block = stages[1][1]
    branch, spatial = block.branch, block.branch.spatial
    norms, acts = (nn.BatchNorm2d, ChannelNorm), (nn.ReLU, nn.GELU)

    def kinds(modules, among):
        return {type(module).__name__ for module in modules if isinstance(module, among)}

    return {
        "layer scale": isinstance(block.scale, LayerScale),
        "depths": [len(blocks) for blocks in stages],
        "stem": (model.stem[0].kernel_size, model.stem[0].stride, len(model.stem)),
        "width": model.stem[0].out_channels,
        "depthwise": spatial.groups > 1,
        "expansion": branch.to_hidden.out_channels / branch.to_hidden.in_channels,
        "order": [n for n, m in branch.named_children() if isinstance(m, nn.Conv2d)],
        "kernel": spatial.kernel_size,
        "activation": kinds(model.modules(), acts),
        "activations": sum(isinstance(module, acts) for module in block.modules()),
        "norms": sum(isinstance(module, norms) for module in block.modules()),
        "norm": kinds(model.modules(), norms),
        "strided blocks": stages[1][0].branch.spatial.stride,
        "head": len(model.head),
    }


@pytest.mark.parametrize(
    ("step", "expected"),
    {
        "step0": {"layer scale": True},
        "step1": {"depths": [3, 3, 9, 3]},
        "step2": {"stem": ((4, 4), (4, 4), 1)},
        "step3a": {"depthwise": True},
        "step3b": {"width": 96},
        "step4": {"expansion": 4},
        "step5a": {"order": ["spatial", "to_hidden", "to_output"]},
        "step5b": {"kernel": (7, 7)},
        "step6": {"activation": {"GELU"}},
        "step7a": {"activations": 1},
        "step7b": {"norms": 1},
        "step7c": {"norm": {"ChannelNorm"}},
        "step8": {"strided blocks": (1, 1), "stem": ((4, 4), (4, 4), 2), "head": 4},
    }.items(),
)
def test_a_built_step_differs_from_its_parent_only_as_stated(step, expected):
    variant = catalogue.variant(f"convnext-{step}")
    before, after = _traits(variant.parent.name), _traits(variant.name)
    assert {trait: value for trait, value in after.items() if before[trait] != value} == expected


def _copy_in_call_order(source, target, image):
    """Pairs layers by when they run, so that neither model's names are trusted."""

    def layers(model):
        called = []
        hooks = [
            module.register_forward_hook(lambda module, *_: called.append(module))
            for module in model.modules()
            if list(module.parameters(recurse=False))
        ]
        model(image)
        for hook in hooks:
            hook.remove()
        return called

    def own_tensors(module):
        return [value for name, value in module.state_dict().items() if "." not in name]

    def shortcuts_last(model):
        names = {module: name for name, module in model.named_modules()}
        side = ("shortcut", "downsample")
        return sorted(layers(model), key=lambda m: any(word in names[m] for word in side))

    for theirs, ours in zip(shortcuts_last(source), shortcuts_last(target), strict=True):
        for value, slot in zip(own_tensors(theirs), own_tensors(ours), strict=True):
            slot.copy_(value.reshape(slot.shape))


@pytest.mark.parametrize(
    ("ours", "theirs"), [("resnet50", "resnet50"), ("convnext-step8", "convnext_tiny")]
)
@torch.no_grad()
def test_timms_weights_give_timms_logits(ours, theirs):
    torch.manual_seed(0)
    oracle = timm.create_model(theirs).eval()
    # Zero-initialised norms and a layer scale of 1e-6 would hide the branches altogether.
    for name, tensor in oracle.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*((-0.1, 0.1) if name.endswith(("bias", "mean")) else (0.5, 1.0)))
    model, images = build(catalogue.variant(ours).model).eval(), torch.randn(2, 3, 97, 97)
    _copy_in_call_order(oracle, model, images)
    expected = oracle(images)
    torch.testing.assert_close(model(images), expected, rtol=0, atol=1e-5 * expected.abs().max())


def test_aliases_name_the_last_part_of_a_step():
    aliases = ["convnext-step3", "convnext-step5", "convnext-base-step7", "convnext-tiny"]
    names = ["convnext-step3b", "convnext-step5b", "convnext-base-step7c", "convnext-step8"]
    assert [catalogue.variant(alias).name for alias in aliases] == names
    assert len(catalogue.select(["convnext-tiny", "convnext-step8"])) == 1


@pytest.mark.parametrize("name", ["convnext-step1", "convnext-step5b", "convnext-step8"])
@pytest.mark.parametrize("size", [32, 45, 67])
def test_map_sizes_are_those_that_the_layers_see(name, size):
    spec = catalogue.variant(name).model.scaled(0.05)
    model, seen = build(spec).eval(), []
    for block in (module for module in model.modules() if isinstance(module, Block)):
        block.branch.spatial.register_forward_pre_hook(lambda _, x: seen.append(x[0].shape[-1]))
    model(torch.zeros(1, 3, size, size))
    assert spec.map_sizes(size) == seen


def test_the_reach_of_a_larger_kernel_is_where_its_outer_taps_get_a_gradient():
    torch.manual_seed(0)
    variant = catalogue.variant("convnext-step5b")
    model = build(variant.model.scaled(0.1))
    model(torch.randn(4, 3, 32, 32)).square().sum().backward()
    grads = [m.branch.spatial.weight.grad for m in model.modules() if isinstance(m, Block)]
    acting = sum(g.count_nonzero() > g[..., 2:5, 2:5].count_nonzero() for g in grads)
    assert acting == 7
    assert "in 7 of 18 blocks" in reach.limits(variant, protocols.protocol("quick").conditions)[0]
    assert reach.limits(variant, protocols.protocol("paper").conditions) == []
